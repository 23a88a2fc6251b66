"""Sliding windows over NHWC maps."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.kernels.nests.geometry import Axis
from jdarknet.ops.arrays import Map

Pair = tuple[int, int]  # vertical, horizontal


def pair(value: int | Sequence[int]) -> Pair:
    vertical, horizontal = (value, value) if isinstance(value, int) else value
    return vertical, horizontal


class Window(NamedTuple):
    size: Pair
    stride: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))  # before and after, for each axis
    dilation: Pair = (1, 1)

    @classmethod
    def of(cls, size: Sequence[int], stride: int | Pair, padding: int | Pair, dilation: int | Pair = 1) -> Window:
        """A convolution's window, with `padding` on each side."""
        above, left = pair(padding)
        return cls(pair(size), pair(stride), ((above, above), (left, left)), pair(dilation))

    @property
    def taps(self) -> list[Pair]:
        return list(itertools.product(range(self.size[0]), range(self.size[1])))

    def output_size(self, size: Sequence[int]) -> Pair:
        counts = []
        for length, taps, stride, padding, dilation in zip(size, *self):
            reach = dilation * (taps - 1) + 1
            counts.append((length + sum(padding) - reach) // stride + 1)
        return pair(counts)

    def axes(self, size: Sequence[int]) -> tuple[Axis, Axis]:
        """As kernels describe it, over a map of this height and width."""
        befores = [before for before, _ in self.padding]
        rows, columns = map(Axis, size, self.output_size(size), self.size, self.stride, befores, self.dilation)
        return rows, columns

    def inside(self, size: Sequence[int]) -> np.ndarray:
        """[output height, output width, taps]: whether the tap lies on the map, not on its padding."""
        rows, columns = map(_on_map, self.axes(size))
        return (rows[:, None, :, None] & columns[None, :, None, :]).reshape(len(rows), len(columns), -1)


def _on_map(axis: Axis) -> np.ndarray:
    """[outputs, taps], along one axis."""
    starts = np.arange(axis.outputs) * axis.stride - axis.before
    positions = starts[:, None] + np.arange(axis.taps) * axis.dilation
    return (positions >= 0) & (positions < axis.size)


def tap_views(x: Map, window: Window) -> list[Map]:
    """For each tap in reading order, what it sees at every output position. Padding is 0."""
    padded = jnp.pad(x, [(0, 0), *window.padding, (0, 0)])
    rows, columns = window.axes(x.shape[1:3])

    def seen(x: Map, tap: int, axis: Axis, dimension: int) -> Map:
        first = tap * axis.dilation
        last = first + (axis.outputs - 1) * axis.stride
        return lax.slice_in_dim(x, first, last + 1, axis.stride, dimension)

    return [seen(seen(padded, i, rows, 1), j, columns, 2) for i, j in window.taps]


def patches(x: Map, window: Window) -> Map:
    """[B, output height, output width, taps·C]: all that each output position sees."""
    return jnp.concatenate(tap_views(x, window), axis=3)
