"""Pooling layers."""

import math
from collections.abc import Mapping
from typing import ClassVar

from jdarknet import ops
from jdarknet.layers.antialiasing import Antialiased, Strided, slide
from jdarknet.layers.base import Layer, Scope, Shape, window_key
from jdarknet.layers.dialect import ALEXEYAB, Dialect
from jdarknet.layers.keys import key
from jdarknet.ops import pooling
from jdarknet.ops.arrays import Map, Rows


class Pool(Strided):
    """A layer that reduces each window to one value.

    Attributes:
        size: the side of the window; by default `stride`.
        padding: that of both sides together; by default size - 1.
    """

    size: int | None = window_key(None)
    padding: int | None = window_key(None, low=0)

    @property
    def side(self) -> int:
        return self.size or self.stride

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.padding or 0) > 2 * (self.side - 1):
            raise self.fault(f"padding={self.padding} leaves windows that see nothing but padding", "padding")

    def flops(self, dialect: Dialect, *inputs: Shape) -> int:
        return self.side**2 * math.prod(self.shape(*inputs))


class Maxpool(Pool, Antialiased):
    """The maximum of each window.

    Attributes:
        maxpool_depth: takes the maximum over channels, in place of positions.
        out_channels: with `maxpool_depth`, output i pools every channel that is i modulo this.
    """

    sections = ("maxpool", "max")
    refused: ClassVar[Mapping[str, str]] = {**Layer.refused, "maxpool_zero_nonmax": "0"}

    maxpool_depth: bool = key(default=False, only=ALEXEYAB)
    out_channels: int = key(default=1, low=1, only=ALEXEYAB)

    def shape(self, *inputs: Shape) -> Shape:
        height, width, channels = inputs[0]
        if not self.maxpool_depth:
            window = pooling.pool_window(self.side, self.own_strides, self.padding)
            return *self.blurred_size(slide(window, inputs[0])), channels
        if channels % self.out_channels:
            raise self.fault(f"out_channels must divide the {channels} input channels", "out_channels")
        return *self.blurred_size((height, width)), self.out_channels

    def __call__(self, scope: Scope, x: Map) -> Map:
        if self.maxpool_depth:
            stacked = x.reshape(x.shape[0], x.shape[1] * x.shape[2], -1, self.out_channels)
            return self.blur(pooling.column_maximum(stacked).reshape(*x.shape[:3], self.out_channels))
        return self.blur(ops.maxpool(x, self.side, self.own_strides, self.padding))


class LocalAvgpool(Pool):
    """The mean of each window of a maxpool, leaving the padding out."""

    sections = ("local_avgpool", "local_avg")
    only = ALEXEYAB

    def shape(self, *inputs: Shape) -> Shape:
        return *slide(pooling.pool_window(self.side, self.strides, self.padding), inputs[0]), inputs[0][2]

    def __call__(self, scope: Scope, x: Map) -> Map:
        return pooling.local_avgpool(x, self.side, self.strides, self.padding)


class Avgpool(Layer):
    """The mean of each channel."""

    sections = ("avgpool", "avg")

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0][2:]

    def __call__(self, scope: Scope, x: Map) -> Rows:
        return ops.avgpool(x)
