"""Turning the hue, and scaling saturation and exposure."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jdarknet.augment.sources import Picture, random_scale, require_pictures
from jdarknet.ops.arrays import Array, Key, numpy_promotion
from jdarknet.ops.painting import to_bytes

COLOUR_DRAWS = 5
_TINY = 1e-6


class Colouring(NamedTuple):
    """With `saturates`, the rule of AlexeyAB's detector loader, whose hue, saturation and value are bytes."""

    hue: float
    saturation: float
    exposure: float
    saturates: bool

    def terms(self, draws: Array) -> Array:
        turn = self.hue * (2 * draws[0] - 1)
        return jnp.stack([turn, random_scale(draws[1:3], self.saturation), random_scale(draws[3:5], self.exposure)])

    def applied(self, colours: Sequence[Array], terms: Sequence[Array]) -> Sequence[Array]:
        """A grey image has only its exposure. Channels after the third are kept."""
        if (self.hue, self.saturation, self.exposure) == (0, 1, 1):
            return colours
        turn, saturating, exposing = terms
        if len(colours) < 3:
            return [colour * exposing for colour in colours]
        hue, saturation, value = _to_hsv(*colours[:3])
        saturation, value = saturation * saturating, value * exposing
        if self.saturates:  # the circle has 180 steps, of a byte's 255
            hue = jnp.clip(hue + turn * (179 / 30), 0, 255 / 30)
            saturation, value = jnp.minimum(saturation, 1), jnp.minimum(value, 255)
        else:
            hue = hue + turn * 6
        return [*_to_rgb(hue, saturation, value), *colours[3:]]


def _around(sixths: Array) -> Array:
    return sixths - 6 * jnp.floor(sixths * (1 / 6))


def _to_hsv(red: Array, green: Array, blue: Array) -> tuple[Array, Array, Array]:
    """The hue is in sixths of the circle."""
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    past_green_or_blue = jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = jnp.where(value == red, green - blue, past_green_or_blue) / jnp.maximum(chroma, _TINY)
    return _around(hue), chroma / jnp.maximum(value, _TINY), value


def _to_rgb(hue: Array, saturation: Array, value: Array) -> list[Array]:
    distances = [abs(_around(hue + (3 - own)) - 3) for own in (0, 2, 4)]  # from each channel's own hue
    return [value - value * saturation * jnp.clip(distance - 1, 0, 1) for distance in distances]


@numpy_promotion()
def recolour(
    key: Key,
    image: Picture,
    *,
    hue: float = 0.1,
    saturation: float = 1.5,
    exposure: float = 1.5,
    saturates: bool = False,
) -> Array:
    """Changes the colours at random, in HSV. A grey image has only its exposure changed, and alpha is kept.

    Args:
        key: for the draws.
        image: [H, W, C] of uint8.
        hue: turns it by up to this share of the circle.
        saturation: multiplies or divides it by up to this.
        exposure: multiplies or divides the brightness by up to this.
        saturates: the rule of AlexeyAB's detectors, in which a hue that is turned back past red stays red, and
            saturation and brightness stop at their most. Otherwise the hue wraps, and the result is clipped.

    Returns:
        The new image.

    Example:
        >>> jd.augment.recolour(key, image, hue=0.1).shape
        (48, 64, 3)
    """
    require_pictures(image)
    colouring = Colouring(hue, saturation, exposure, saturates)
    terms = colouring.terms(jax.random.uniform(key, (COLOUR_DRAWS,), jnp.float32))
    colours = colouring.applied(jnp.unstack(jnp.asarray(image, jnp.float32), axis=2), list(terms))
    return to_bytes(jnp.stack(colours, 2))
