"""Sliding windows over NHWC maps, written as shifted slices, which XLA fuses and vectorises well on a CPU."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.ops.arrays import Array
from jdarknet.ops.channels import is_narrow

Pair = tuple[int, int]  # vertical, horizontal


def pair(value: int | Sequence[int]) -> Pair:
    vertical, horizontal = (value, value) if isinstance(value, int) else value
    return vertical, horizontal


def total(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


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

    def inside(self, size: Sequence[int]) -> np.ndarray:
        """[output height, output width, taps]: whether the tap lies on the map, not on its padding."""
        rows, columns = (
            np.isin(np.arange(count)[:, None] * s + np.arange(k) * d - p[0], range(n))
            for count, n, k, s, p, d in zip(self.output_size(size), size, *self)
        )
        return (rows[:, None, :, None] & columns[None, :, None, :]).reshape(len(rows), len(columns), -1)


def pad_map(x: Array, padding: Sequence[Pair], value: float = 0) -> Array:
    """Pads height and width (a negative amount crops), into memory: fused, it would put a branch in every read."""
    if not any(itertools.chain(*padding)):
        return x
    if not is_narrow(x.shape[3]):
        config = [(0, 0, 0), *((*sides, 0) for sides in padding), (0, 0, 0)]
        return lax.optimization_barrier(lax.pad(x, x.dtype.type(value), config))
    for axis in 2, 1:  # XLA would pad these a value at a time; it concatenates them a row at a time
        before, after = padding[axis - 1]
        x = lax.slice_in_dim(x, max(-before, 0), x.shape[axis] - max(-after, 0), axis=axis)
        border = (jnp.full((*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]), value, x.dtype) for n in (before, after))
        parts = [part for part in (next(border), x, next(border)) if part.size]
        x = lax.concatenate(lax.optimization_barrier(parts), axis)
    return lax.optimization_barrier(x)


def _shifted(x: Array, start: Sequence[int], count: Sequence[int], stride: Pair = (1, 1), part: Pair = (0, 1)) -> Array:
    """One slice: XLA copies a slice that is sliced again. `part` is which of how many equal runs of channels."""
    stop, width = [first + (n - 1) * step + 1 for first, n, step in zip(start, count, stride)], x.shape[3] // part[1]
    return lax.slice(x, (0, *start, part[0] * width), (x.shape[0], *stop, (part[0] + 1) * width), (1, *stride, 1))


def tap_views(x: Array, window: Window, fill: float = 0, parts: int = 1) -> list[Array]:
    """For each tap in reading order, and each of `parts` runs of channels, what it sees at every output position."""
    count, padded = window.output_size(x.shape[1:3]), pad_map(x, window.padding, fill)
    starts = [(i * window.dilation[0], j * window.dilation[1]) for i, j in window.taps]
    return [_shifted(padded, start, count, window.stride, (part, parts)) for start in starts for part in range(parts)]


def gather_back(
    term: Callable[..., Array],
    arrays: Sequence[Array],
    window: Window,
    size: Sequence[int],
    widen: Callable[[Array], Array] = lambda array: array,
) -> Array:
    """The transpose of `tap_views`: sums `term(tap index, *arrays)` onto the input positions that each tap read.

    Each input position gathers from the outputs that saw it. Positions are taken one phase of the stride at a time,
    so nothing is scattered and no inserted zeros are multiplied. `widen` is a linear map of each position's channels,
    applied once the arrays are padded.
    """
    count = [-(-n // stride) for n, stride in zip(size, window.stride)]
    # For each axis and phase: the taps that land on it, and how far away their outputs lie.
    shifts = [
        [{t: (phase + p[0] - t * d) // s for t in range(k) if (phase + p[0] - t * d) % s == 0} for phase in range(s)]
        for k, s, p, d in zip(*window)
    ]
    reach = [[shift for phase in axis for shift in phase.values()] for axis in shifts]
    padding = [(-min(r), max(r) + n - have) for r, n, have in zip(reach, count, arrays[0].shape[1:3])]
    padded = [widen(pad_map(array, padding)) for array in arrays]

    def phase(rows: dict[int, int], columns: dict[int, int]) -> list[Array]:
        return [
            term(
                i * window.size[1] + j, *(_shifted(a, (dy + padding[0][0], dx + padding[1][0]), count) for a in padded)
            )
            for (i, dy), (j, dx) in itertools.product(rows.items(), columns.items())
        ]

    terms = [[phase(rows, columns) for columns in shifts[1]] for rows in shifts[0]]
    like = next(t[0] for row in terms for t in row if t)
    rows = [jnp.stack([total(t) if t else jnp.zeros_like(like) for t in row], axis=3) for row in terms]
    shape = like.shape[0], count[0] * window.stride[0], count[1] * window.stride[1], like.shape[3]
    return jnp.stack(rows, axis=2).reshape(shape)[:, : size[0], : size[1]]
