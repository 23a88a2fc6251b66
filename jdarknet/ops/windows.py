"""Sliding windows over NHWC maps."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.kernels.nests.geometry import Axis
from jdarknet.ops.arrays import Array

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
    def of(cls, size: Sequence[int], stride: int | Pair, padding: int | Pair, dilation: int | Pair = 1) -> "Window":
        """A convolution's window, with `padding` on each side."""
        above, left = pair(padding)
        return cls(pair(size), pair(stride), ((above, above), (left, left)), pair(dilation))

    @property
    def taps(self) -> list[Pair]:
        return list(itertools.product(range(self.size[0]), range(self.size[1])))

    def output_size(self, size: Sequence[int]) -> Pair:
        return pair([(n + sum(p) - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in zip(size, *self)])

    def axes(self, size: Sequence[int]) -> tuple[Axis, Axis]:
        """As kernels describe it, over a map of this height and width."""
        befores = [before for before, _ in self.padding]
        rows, columns = map(Axis, size, self.output_size(size), self.size, self.stride, befores, self.dilation)
        return rows, columns

    def inside(self, size: Sequence[int]) -> np.ndarray:
        """[output height, output width, taps]: whether the tap lies on the map, not on its padding."""
        rows, columns = (
            np.isin(np.arange(count)[:, None] * s + np.arange(k) * d - p[0], range(n))
            for count, n, k, s, p, d in zip(self.output_size(size), size, *self)
        )
        return (rows[:, None, :, None] & columns[None, :, None, :]).reshape(len(rows), len(columns), -1)


def tap_views(x: Array, window: Window) -> list[Array]:
    """For each tap in reading order, what it sees at every output position. Padding is 0."""
    padded = lax.pad(x, x.dtype.type(0), [(0, 0, 0), *((*sides, 0) for sides in window.padding), (0, 0, 0)])
    height, width = ((n - 1) * stride + 1 for n, stride in zip(window.output_size(x.shape[1:3]), window.stride))
    corners = [(i * window.dilation[0], j * window.dilation[1]) for i, j in window.taps]
    return [
        lax.slice(
            padded, (0, top, left, 0), (x.shape[0], top + height, left + width, x.shape[3]), (1, *window.stride, 1)
        )
        for top, left in corners
    ]


def patches(x: Array, window: Window) -> Array:
    """[B, output height, output width, taps·C]: all that each output position sees."""
    return jnp.concatenate(tap_views(x, window), axis=3)
