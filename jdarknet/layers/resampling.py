"""Layers that move values between positions and channels."""

import math
from collections.abc import Mapping
from typing import ClassVar

import jax.numpy as jnp

from jdarknet import ops
from jdarknet.formats import limits
from jdarknet.layers.base import Layer, Scope, Shape, SizeMismatch, window_key
from jdarknet.layers.dialect import ALEXEYAB, PJREDDIE, Dialect
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Floats, Map
from jdarknet.ops.resampling import depth_to_space, reinterpret, space_to_depth


class Upsample(Layer):
    """Nearest-neighbour enlargement, times `scale`. A negative stride sums blocks.

    Attributes:
        stride: the factor of enlargement, or if negative the side of the blocks.
        scale: multiplies the output.
    """

    sections = ("upsample",)

    stride: int = window_key(2, low=-limits.WINDOW)
    scale: float = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        if self.stride == 0:
            raise self.fault("stride must not be 0", "stride")
        height, width = (n * self.stride if self.stride > 0 else n // -self.stride for n in inputs[0][:2])
        if min(height, width) < 1:
            raise SizeMismatch("its input is smaller than one block")
        return height, width, inputs[0][2]

    def __call__(self, scope: Scope, x: Map) -> Map:
        return ops.upsample(x if self.scale == 1 else x * self.scale, self.stride)


class Reorg3d(Layer):
    """Space to depth; with `reverse`, depth to space.

    Attributes:
        stride: the side of the blocks that move between space and channels.
        reverse: goes from channels to space.
    """

    sections: ClassVar[tuple[str, ...]] = ("reorg3d",)
    only: ClassVar[Dialect | None] = ALEXEYAB

    stride: int = window_key(1)
    reverse: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        (height, width, channels), stride = inputs[0], self.stride
        if self.reverse:
            self.require_whole_blocks(channels)
            return height * stride, width * stride, channels // stride**2
        if height % stride or width % stride:
            raise SizeMismatch(f"stride={stride} does not divide its {width}x{height} input")
        return height // stride, width // stride, channels * stride**2

    def require_whole_blocks(self, channels: int) -> None:
        if channels % self.stride**2:
            raise self.fault(f"the square of the stride must divide the {channels} input channels", "stride")

    def __call__(self, scope: Scope, x: Map) -> Map:
        return (depth_to_space if self.reverse else space_to_depth)(x, self.stride)


class Reorg(Reorg3d):
    """YOLOv2's shuffle, which is not space to depth, though `reverse` is depth to space.

    Attributes:
        extra: flattens the input and appends this many zeros, in place of the shuffle.
    """

    sections = ("reorg",)
    only = None
    refused: ClassVar[Mapping[str, str]] = {**Layer.refused, "flatten": "0"}

    extra: int = key(default=0, low=0, only=PJREDDIE)

    def shape(self, *inputs: Shape) -> Shape:
        if self.extra:
            return (math.prod(inputs[0]) + self.extra,)
        self.require_whole_blocks(inputs[0][2])
        return super().shape(*inputs)

    def __call__(self, scope: Scope, x: Map) -> Floats:
        (height, width, channels), stride = x.shape[1:], self.stride
        if self.extra:
            return jnp.pad(reinterpret(x, (height * width * channels,)), ((0, 0), (0, self.extra)))
        if self.reverse:
            return depth_to_space(x, stride)
        enlarged = reinterpret(x, (height * stride, width * stride, channels // stride**2))
        return reinterpret(space_to_depth(enlarged, stride), self.shape(x.shape[1:]))
