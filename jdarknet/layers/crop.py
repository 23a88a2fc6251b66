"""Augmentation inside the network, as the oldest classifiers have it."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates

from jdarknet.layers.base import Layer, Scope, Shape, SizeMismatch
from jdarknet.layers.keys import key
from jdarknet.ops import sharing
from jdarknet.ops.arrays import Array, Map


class Crop(Layer):
    """The centre of the input, as 2x-1 unless `noadjust`. Training crops, flips, turns and recolours at random.

    Attributes:
        crop_height: the height of the output.
        crop_width: the width of the output.
        noadjust: keeps the range of the values.
        flip: training mirrors half of the images.
        angle: training turns by up to this many degrees.
        saturation: training multiplies or divides the saturation by up to this.
        exposure: training multiplies or divides the brightness by up to this.
        shift: training adds up to ± half of this to each channel.
    """

    sections = ("crop",)

    crop_height: int = key(default=1, low=1)
    crop_width: int = key(default=1, low=1)
    noadjust: bool = False
    flip: bool = False
    angle: float = 0.0
    saturation: float = key(default=1.0, low=0.01, training=True)
    exposure: float = key(default=1.0, low=0.01, training=True)
    shift: float = 0.0

    def shape(self, *inputs: Shape) -> Shape:
        height, width, channels = inputs[0]
        if self.crop_height > height or self.crop_width > width:
            raise SizeMismatch(f"the crop is larger than its {width}x{height} input")
        return self.crop_height, self.crop_width, channels

    def __call__(self, scope: Scope, x: Map) -> Map:
        if not scope.train:
            top, left = (x.shape[1] - self.crop_height) // 2, (x.shape[2] - self.crop_width) // 2
            return self._adjusted(x[:, top : top + self.crop_height, left : left + self.crop_width])
        return sharing.by_sequence(functools.partial(self._at_random, scope), x, scope.steps)

    def _at_random(self, scope: Scope, x: Map) -> Map:
        image_key, shift_key = jax.random.split(scope.random_key())
        draws = sharing.for_whole_batch(functools.partial(jax.random.uniform, image_key), (x.shape[0], 8), x)
        y = jax.vmap(self._augmented)(x.astype(jnp.float32), draws)
        shifts = self.shift * (jax.random.uniform(shift_key, x.shape[3:]) - 0.5)
        return (self._adjusted(y) + shifts).astype(x.dtype)

    def _adjusted(self, x: Array) -> Array:
        return x if self.noadjust else 2 * x - 1

    def _augmented(self, image: Array, draws: Array) -> Array:
        def factor(limit: float, amount: Array, invert: Array) -> Array:
            return (1 + amount * (limit - 1)) ** jnp.where(invert > 0.5, -1, 1)

        value = image.max(-1, keepdims=True)  # scaling S and V of HSV, with the hue left alone
        image = factor(self.exposure, *draws[2:4]) * (value - factor(self.saturation, *draws[:2]) * (value - image))
        height, width = image.shape[:2]
        x = jnp.arange(self.crop_width) + (width - self.crop_width) * draws[4]
        x = jnp.where(self.flip & (draws[6] > 0.5), width - 1 - x, x)[None] - width / 2
        y = (jnp.arange(self.crop_height) + (height - self.crop_height) * draws[5])[:, None] - height / 2
        angle = math.radians(self.angle) * (2 * draws[7] - 1)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        places = [sin * x + cos * y + height / 2, cos * x - sin * y + width / 2]
        return jax.vmap(functools.partial(map_coordinates, coordinates=places, order=1, mode="nearest"), 2, 2)(image)
