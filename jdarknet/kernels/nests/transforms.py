"""Winograd's transforms, which turn a convolution over a tile into one product for each of a few points."""

import collections
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jdarknet.kernels.kernel import how_many
from jdarknet.kernels.language.scalars import Pointer
from jdarknet.kernels.language.vectors import Floats
from jdarknet.kernels.nests.geometry import Axis

# By their number, besides infinity. The usual ±1 and ±2 round several times worse.
_POINTS = {2: [0, 1], 3: [0, 1, -1], 4: [0, 1, -1, 0.5], 5: [0, 0.625, -0.625, 1.5, -1.5]}


class Transforms(NamedTuple):
    """y = A[(G·w) ⊙ (B·x)], along each axis."""

    outputs: np.ndarray  # A
    weights: np.ndarray  # G
    inputs: np.ndarray  # B


def _toom_cook(outputs: int, taps: int) -> Transforms:
    """For stride 1: evaluate two polynomials at the points, multiply, and interpolate."""
    if taps == 1:
        return Transforms(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    points = np.array(_POINTS[outputs + taps - 2], float)

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    scales = np.append((points[:, None] - points + np.eye(len(points))).prod(1), 1)[:, None]
    inputs = np.linalg.inv(powers(len(points) + 1)).T * scales
    return Transforms(powers(outputs).T, powers(taps) / scales, inputs.round(12))


def tile_sides(rows: Axis, columns: Axis) -> list[int]:
    """The numbers of outputs along a tile's side that there are transforms for."""
    step = rows.stride * rows.spread
    window = operator.attrgetter("taps", "stride", "dilation", "spread", *["before"] * (rows.spread > 1))
    if window(rows) != window(columns) or rows.dilation > 1 or step > 2 or rows.taps <= step:
        return []
    counts = (2, 3, 4) if step == 1 else (2, 3)  # of a phase's outputs. With a stride, 4 would overflow the cache
    return [count * rows.spread for count in counts if count + how_many(rows.taps, step) - 2 in _POINTS]


@functools.cache
def transforms(axis: Axis, side: int) -> Transforms:
    """A stride, or its transpose, makes a sum of convolutions of stride 1, each with some of the taps."""
    window = axis.read_by(side)
    inputs, outputs, taps = np.eye(len(window)), np.eye(side), np.eye(axis.taps)
    parts = []
    for phase, start in itertools.product(axis._replace(outputs=side).phases(), range(axis.stride)):
        own = phase.taps[start :: axis.stride]
        a, g, b = _toom_cook(len(phase.outputs), len(own))
        read = phase.inputs[start] - window.start + axis.stride * np.arange(len(b))
        parts.append((a.T @ outputs[phase.outputs], g @ taps[own], b @ inputs[read]))
    a, g, b = map(np.vstack, zip(*parts))
    return Transforms(a.T, g, b)


def _mixed(matrix: np.ndarray, values: Sequence[Floats]) -> list[Floats]:
    """matrix @ values. Points come in pairs ±p, so two rows often hold the same pair of terms, which is added once."""
    rows = [{index: factor for index, factor in enumerate(row) if factor} for row in matrix]
    values = list(values)
    while True:
        pairs = [(i, j, round(row[i] / row[j], 9)) for row in rows for i, j in itertools.combinations(row, 2)]
        (i, j, ratio), uses = max(collections.Counter(pairs).items(), key=lambda item: item[1], default=((0, 0, 0), 0))
        if uses < 2:
            return [_sum([(values[index], factor) for index, factor in row.items()]) for row in rows]
        for row in rows:
            if i in row and j in row and round(row[i] / row[j], 9) == ratio:
                row[len(values)] = row.pop(j)
                del row[i]
        values.append(_sum([(values[i], ratio), (values[j], 1)]))


def _sum(terms: list[tuple[Floats, float]]) -> Floats:
    (total, factor), *rest = sorted(terms, key=lambda term: term[1] != 1)
    total = total if factor == 1 else total * factor
    for value, factor in rest:
        if factor == 1:
            total = total + value
        elif factor == -1:
            total = total - value
        else:
            total = value.fma(factor, total)
    return total


def square(corner: Pointer, side: int, pitch: int, lanes: int) -> Iterator[list[Floats]]:
    """Loads vectors that lie `pitch` apart in reading order, a row at a time."""
    for i in range(side):
        yield [Floats.load(corner + (i * side + j) * pitch, lanes) for j in range(side)]


def transform(matrix: np.ndarray, rows: Iterator[Sequence[Floats]], to: Pointer, pitch: int) -> None:
    """Stores matrix @ rows @ matrixᵀ as `square` reads it. It goes column by column, so that few values are alive."""
    half = [_mixed(matrix, row) for row in rows]
    for j, column in enumerate(zip(*half)):
        for i, value in enumerate(_mixed(matrix, column)):
            value.store(to + (i * len(matrix) + j) * pitch)
