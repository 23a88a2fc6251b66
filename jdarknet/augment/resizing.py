"""Darknet's resize for inference: bilinear, with the centres of the corner pixels aligned."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from jdarknet.augment.sources import Size, Sources, unchanged
from jdarknet.ops.arrays import AnyArray, Array, require_shape
from jdarknet.ops.painting import Tiles, paint

Fit = Literal["stretch", "letterbox", "crop"]
_GREY = 0.5  # of a letterbox's bars


class Fitting(NamedTuple):
    places: np.ndarray  # with the next, the tables of one tile whose source starts at 0
    floats: np.ndarray
    share: tuple[float, float]  # of the width and the height that the image takes, about the centre
    rows: np.ndarray | None  # of the image that are read, if those are few


def scaled_size(have: Size, want: Size, mode: Fit) -> Size:
    (have_height, have_width), (height, width) = have, want
    if mode == "stretch":
        return want
    if (width / have_width < height / have_height) == (mode == "letterbox"):
        return max(have_height * width // have_width, 1), width
    return height, max(have_width * height // have_height, 1)


def _rows_read(positions: np.ndarray, height: int) -> np.ndarray | None:
    doubt = 1e-6 * np.abs(positions).max() + 1e-3  # a device computes the positions in float32
    rows = np.unique(np.floor([positions - doubt, positions, positions + 1, positions + 1 + doubt]).clip(0, height - 1))
    return rows.astype(int) if len(rows) < height // 2 else None


@functools.lru_cache(1024)
def fitting(shape: tuple[int, ...], dtype: np.dtype, size: Size, mode: Fit) -> Fitting:
    """How an image of a shape is brought to a size."""
    if mode not in get_args(Fit):
        raise ValueError(f"`fit` is one of {', '.join(get_args(Fit))}, not {mode!r}")
    have, want = np.array(shape[1::-1]), np.array(size[::-1])
    scaled = np.array(scaled_size((shape[0], shape[1]), size, mode)[::-1])
    corner, step = np.trunc((want - scaled) / 2), (have - 1) / np.maximum(scaled - 1, 1)
    part = np.concatenate([corner.clip(0), (corner + scaled).clip(0, want)]).astype(int)
    to_source = np.column_stack([np.diag(step), -corner * step])
    fill = np.full(shape[2], _GREY * (255 if dtype == np.uint8 else 1))
    places, floats = Tiles(np.array(0), have, part, to_source, fill, np.zeros(0)).tables()
    rows = _rows_read(to_source[1, 1] * np.arange(size[0]) + to_source[1, 2], shape[0])
    return Fitting(np.asarray(places), np.asarray(floats), tuple(scaled / want), rows)


def _out_of_one(colours: Sequence[Array], terms: Sequence[Array]) -> Sequence[Array]:
    return [colour * (1 / 255) for colour in colours]


@functools.partial(jax.jit, static_argnums=3)
def fitted(pixels: AnyArray, places: AnyArray, floats: AnyArray, size: Size) -> Array:
    """A batch of floats in [0, 1], from the stacked tables of each image's `Fitting`."""
    finish = _out_of_one if pixels.dtype == np.uint8 else unchanged
    return paint(pixels, (places[:, None], floats[:, None]), size, finish, np.float32)


def resize(
    image: Real[AnyArray, "height width channels"], size: Size, *, fit: Fit = "stretch"
) -> Float[Array, "rows columns channels"]:
    """Brings an image to a network's size exactly as Darknet does, with no smoothing and no rounding.

    Args:
        image: [H, W, C], of uint8 or of floats in [0, 1].
        size: the new height and width.
        fit: "stretch"; "letterbox", which pads with 0.5; or "crop", which keeps the centre.

    Returns:
        Floats in [0, 1].

    Example:
        >>> print(jd.augment.resize(np.uint8([[[0], [255]]]), (1, 3))[0, :, 0])
        [0.  0.5 1. ]
    """
    image, size = jnp.asarray(image), (size[0], size[1])
    require_shape("an image", image, [None] * 3, "[H, W, C]")
    if image.dtype != np.uint8 and not jnp.issubdtype(image.dtype, jnp.floating):
        raise ValueError(f"an image is uint8, or floats in [0, 1], not {image.dtype}")
    places, floats, *_ = fitting(image.shape, image.dtype, size, fit)
    return fitted(Sources.of([image]).pixels, places[None], floats[None], size)[0]
