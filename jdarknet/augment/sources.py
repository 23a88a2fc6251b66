"""Decoded images of any sizes in one array, and what the functions on them share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Real, UInt8

from jdarknet.ops.arrays import AnyArray, Array, require_shape
from jdarknet.ops.painting import SLACK, Tiles, paint

type Picture = UInt8[AnyArray, "height width channels"]
type Labels = Float[AnyArray, "boxes 5"]  # rows of (class, cx, cy, w, h) in shares of the image, or of zeros
type Size = tuple[int, int]  # height and width
type Frame = Int[AnyArray, " 2"]  # an output's width and height. As data, they need no new compilation

_MEAN_SIDE = 16  # of the grid whose colours stand for an image's mean


class Sources(NamedTuple):
    pixels: Real[Array, "pixels channels"]
    start: Int[AnyArray, " tiles"]
    extent: Int[AnyArray, "tiles 2"]  # width and height

    @classmethod
    def of(cls, images: Sequence[AnyArray]) -> Sources:
        rows = [jnp.reshape(image, (-1, image.shape[2])) for image in images]
        starts = np.cumsum([0, *map(len, rows[:-1])], dtype=np.int32)
        pixels = jnp.pad(jnp.concatenate(rows), [(0, SLACK), (0, 0)])
        return cls(pixels, starts, np.array([image.shape[1::-1] for image in images], np.int32))

    def mean_colours(self) -> Float[Array, "tiles channels"]:
        grid = (2 * np.arange(_MEAN_SIDE, dtype=np.int32) + 1) * self.extent[..., None] // (2 * _MEAN_SIDE)
        places = self.start[:, None, None] + grid[:, 1, :, None] * self.extent[:, :1, None] + grid[:, 0, None]
        return self.pixels.at[places].get(mode="clip").mean((1, 2), jnp.float32)

    def tiles(self, parts: AnyArray, to_source: AnyArray, fill: AnyArray | None = None) -> Tiles:
        """One for each source. Beyond it they are black, unless they have a fill."""
        count, channels = len(self.start), self.pixels.shape[1]
        fill = jnp.zeros((count, channels)) if fill is None else fill
        return Tiles(self.start, self.extent, parts, to_source, fill, jnp.zeros((count, 0)))


def unchanged(colours: Sequence[Array], terms: Sequence[Array]) -> Sequence[Array]:
    return colours


def painted(sources: Sources, tiles: Tiles, size: Size) -> Array:
    """One image."""
    places, floats = tiles.tables()
    return paint(sources.pixels, (places[None], floats[None]), size, unchanged, np.uint8)[0]


def frame_of(size: tuple[int, ...]) -> np.ndarray:
    return np.array([size[1], size[0]], np.int32)


def whole(frame: Frame) -> Array:
    """The edges of a part that covers all."""
    return jnp.pad(frame, (2, 0))


def random_scale(draws: AnyArray, limit: float) -> Any:
    """From two uniform draws, a factor between 1 and `limit`, or its inverse."""
    amount, inverts = draws
    return (1 + amount * (limit - 1)) ** (1.0 - 2 * (inverts < 0.5))


def require_pictures(*images: AnyArray) -> None:
    for image in images:
        require_shape("an image", image, [None] * 3, "[H, W, C]")
        if image.dtype != np.uint8:
            raise ValueError(f"an image to augment must be uint8, not {image.dtype}")


def checked_labels(boxes: Labels) -> Array:
    boxes = jnp.asarray(boxes, jnp.float32)
    require_shape("the boxes", boxes, [None, 5], "[M, 5], rows of (class, cx, cy, w, h)")
    return boxes
