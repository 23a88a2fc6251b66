"""Strides, and antialiasing: the layer runs at stride 1, and a blur then takes the stride."""

import numpy as np

from jdarknet import ops
from jdarknet.layers.base import Layer, Shape, SizeMismatch, window_key
from jdarknet.layers.dialect import ALEXEYAB
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Map
from jdarknet.ops.windows import Pair, Window

_BLURS = {1: ([0.25, 0.5, 0.25], 1), 2: ([0.5, 0.5], 0)}  # the taps along one axis, and the padding


def slide(window: Window, size: Shape) -> Pair:
    """The output's height and width."""
    output = window.output_size(size[:2])
    if min(output) < 1:
        raise SizeMismatch(f"a {window.size[0]}x{window.size[1]} window does not fit its {size[1]}x{size[0]} input")
    return output


class Strided(Layer):
    """A layer whose window moves in steps.

    Attributes:
        stride: the step of the window.
        stride_x: the step across, in place of `stride`.
        stride_y: the step down, in place of `stride`.
    """

    stride: int = window_key(1)
    stride_x: int | None = window_key(None, only=ALEXEYAB)
    stride_y: int | None = window_key(None, only=ALEXEYAB)

    @property
    def strides(self) -> Pair:
        return self.stride_y or self.stride, self.stride_x or self.stride


class Antialiased(Strided):
    """A layer that can blur before it takes its stride.

    Attributes:
        antialiasing: runs at stride 1, and a blur takes the stride: 3×3 for 1, and 2×2 for 2.
    """

    antialiasing: int = key(default=0, low=0, high=2, only=ALEXEYAB)

    @property
    def own_strides(self) -> Pair:
        return (1, 1) if self.antialiasing else self.strides

    def blurred_size(self, size: Pair) -> Pair:
        if not self.antialiasing:
            return size
        taps, padding = _BLURS[self.antialiasing]
        return slide(Window.of((len(taps),) * 2, self.strides, padding), size)

    def blur(self, y: Map) -> Map:
        if not self.antialiasing:
            return y
        taps, padding = _BLURS[self.antialiasing]
        weights = np.tile(np.outer(taps, taps).astype(np.float32)[:, :, None, None], y.shape[3])
        return ops.conv(y, weights, self.strides, padding, groups=y.shape[3])
