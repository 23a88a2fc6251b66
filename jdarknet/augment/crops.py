"""A classifier's view of an image: scaled, turned and cropped."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet.augment.sources import Picture, Size, Sources, frame_of, painted, random_scale, require_pictures, whole
from jdarknet.ops.arrays import AnyArray, Array, Key, numpy_promotion

CROP_DRAWS = 7


class Cropping(NamedTuple):
    size: Size
    short_sides: tuple[int, int]  # the least and the most that an image's is scaled to
    aspect: float
    angle: float
    flips: bool

    @classmethod
    def of(
        cls, size: Size, least: float | None, most: float | None, aspect: float, angle: float, flips: bool
    ) -> Cropping:
        """By default the short side is scaled to between once and twice the width."""
        return cls(size, (round(least or size[1]), round(most or 2 * size[1])), aspect, angle, flips)

    def to_source(self, draws: Array, extent: AnyArray) -> Array:
        (least, most), output = sorted(self.short_sides), np.array(self.size[::-1], np.float32)
        aspect = random_scale(draws[:2], self.aspect)
        short_side = jnp.minimum(jnp.floor(least + draws[2] * (most - least + 1)), most)
        step = jnp.minimum(extent[1], extent[0] * aspect) / short_side * jnp.stack([aspect, 1])  # in source pixels
        shift = (draws[3:5] - 0.5) * jnp.abs(extent - output * step)
        step *= jnp.stack([jnp.where(self.flips & (draws[5] < 0.5), -1, 1), 1])
        angle = math.radians(self.angle) * (2 * draws[6] - 1)
        turn = jnp.array([[jnp.cos(angle), -jnp.sin(angle)], [jnp.sin(angle), jnp.cos(angle)]])
        first = (turn * (shift - step * (output - 1) / 2)).sum(1) + (extent - 1) / 2
        return jnp.column_stack([turn * step, first])


@numpy_promotion()
def random_crop(
    key: Key,
    image: Picture,
    size: Size,
    *,
    min_crop: int | None = None,
    max_crop: int | None = None,
    aspect: float = 1.0,
    angle: float = 0.0,
    flip: bool = True,
) -> Array:
    """A classifier's augmentation: scales the image, turns it and cuts a piece out. Beyond the image it is black.

    Args:
        key: for the draws.
        image: [H, W, C] of uint8.
        size: the height and width of the piece.
        min_crop: the least that the short side is scaled to; by default that width.
        max_crop: the most; by default twice that width.
        aspect: stretches by up to this factor.
        angle: turns by up to this many degrees.
        flip: mirrors half of the images.

    Returns:
        The piece.

    Example:
        >>> jd.augment.random_crop(key, image, (32, 32), angle=7).shape
        (32, 32, 3)
    """
    require_pictures(image)
    sources = Sources.of([image])
    cropping = Cropping.of(size, min_crop, max_crop, aspect, angle, flip)
    to_source = cropping.to_source(jax.random.uniform(key, (CROP_DRAWS,), jnp.float32), sources.extent[0])
    return painted(sources, sources.tiles(whole(frame_of(size))[None], to_source[None]), size)
