"""Winograd's transforms, which turn a convolution over a tile into one product for each of a few points."""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jdarknet.kernels.kernel import how_many
from jdarknet.kernels.language.scalars import Pointer
from jdarknet.kernels.language.vectors import Floats, Kind
from jdarknet.kernels.nests.geometry import Axis

LARGEST_PRODUCT = 255 * 127  # of 8-bit levels
# By their number, besides infinity. The usual ±1 and ±2 round several times worse.
_POINTS = {2: [0, 1], 3: [0, 1, -1], 4: [0, 1, -1, 0.5], 5: [0, 0.625, -0.625, 1.5, -1.5]}
# For integers. At most two are alike modulo 2, so that scaling the fractions away costs a sum only two of its bits.
_WHOLE_POINTS = _POINTS | {5: [0, 1, -1, 2, -0.5]}


class Transforms(NamedTuple):
    """y = A[(G·w) ⊙ (B·x)], along each axis."""

    outputs: np.ndarray  # A
    weights: np.ndarray  # G
    inputs: np.ndarray  # B
    multiple: int = 1  # of y that they give


def _toom_cook(outputs: int, taps: int, is_whole: bool) -> Transforms:
    """For stride 1: evaluate two polynomials at the points, multiply, and interpolate."""
    if taps == 1:
        return Transforms(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    points = np.array((_WHOLE_POINTS if is_whole else _POINTS)[outputs + taps - 2], float)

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
def transforms(axis: Axis, side: int, is_whole: bool = False) -> Transforms:
    """A stride, or its transpose, makes a sum of convolutions of stride 1, each with some of the taps."""
    window = axis.read_by(side)
    inputs, outputs, taps = np.eye(len(window)), np.eye(side), np.eye(axis.taps)
    parts = []
    for phase, start in itertools.product(axis._replace(outputs=side).phases(), range(axis.stride)):
        own = phase.taps[start :: axis.stride]
        a, g, b, _ = _toom_cook(len(phase.outputs), len(own), is_whole)
        read = phase.inputs[start] - window.start + axis.stride * np.arange(len(b))
        parts.append((a.T @ outputs[phase.outputs], g @ taps[own], b @ inputs[read]))
    a, g, b = map(np.vstack, zip(*parts))
    return _in_whole_numbers(a, g, b) if is_whole else Transforms(a.T, g, b)


def _denominator(numbers: np.ndarray) -> int:
    return math.lcm(*(Fraction(number).limit_denominator(1000).denominator for number in numbers.flat))


def _in_whole_numbers(a: np.ndarray, g: np.ndarray, b: np.ndarray) -> Transforms:
    """Each point's fractions move to the weights, which are then scaled as a whole."""
    a_scales, b_scales = (np.array([[_denominator(row)] for row in matrix]) for matrix in (a, b))
    g = g / (a_scales * b_scales)
    multiple = _denominator(g)
    a, g, b = (matrix.round().astype(int) for matrix in (a * a_scales, g * multiple, b * b_scales))
    return Transforms(a.T, g, b, multiple)


def is_exact(whole: Transforms, terms: int) -> bool:
    """Whether they keep 8-bit levels within 16 bits, and a sum of so many products within 32."""
    gain = max(abs(whole.weights).sum(1)) ** 2
    # The inputs lie in some range of 255 that holds 0.
    pairs = np.einsum("ai,bj->abij", whole.inputs, whole.inputs)
    spread = max(np.maximum(sign * pairs, 0).sum((2, 3)).max() for sign in (1, -1))
    twos = (whole.multiple & -whole.multiple) ** 2
    return max(127 * gain, 255 * spread) < 1 << 15 and twos * terms * LARGEST_PRODUCT < 1 << 31


def _mixed(matrix: np.ndarray, values: Sequence[Any]) -> list[Any]:
    """matrix @ values. Points come in pairs ±p, so two rows often hold the same pair of terms, which is added once."""
    rows = [{index: factor for index, factor in enumerate(row) if factor} for row in matrix]
    values = list(values)
    while True:
        pairs = [(i, j, round(row[i] / row[j], 9)) for row in rows for i, j in itertools.combinations(row, 2)]
        if matrix.dtype == int:
            pairs = [(i, j, ratio) if ratio % 1 == 0 else (j, i, round(1 / ratio, 6)) for i, j, ratio in pairs]
            pairs = [pair for pair in pairs if pair[2] % 1 == 0]
        (i, j, ratio), uses = max(collections.Counter(pairs).items(), key=lambda item: item[1], default=((0, 0, 0), 0))
        if uses < 2:
            return [_sum([(values[index], factor) for index, factor in row.items()]) for row in rows]
        for row in rows:
            if i in row and j in row and round(row[i] / row[j], 9) == ratio:
                row[len(values)] = row.pop(j)
                del row[i]
        values.append(_sum([(values[i], ratio), (values[j], 1)]))


def _sum(terms: list[tuple[Any, float]]) -> Any:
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


def transform(
    matrix: np.ndarray, rows: Iterator[Sequence[Floats]], to: Pointer, pitch: int, kind: Kind = Floats
) -> None:
    """Stores matrix @ rows @ matrixᵀ as `square` reads it. It goes column by column, so that few values are alive."""
    half = [_mixed(matrix, [value.viewed_as(kind) for value in row]) for row in rows]
    for j, column in enumerate(zip(*half)):
        for i, value in enumerate(_mixed(matrix, column)):
            value.store(to + (i * len(matrix) + j) * pitch)
