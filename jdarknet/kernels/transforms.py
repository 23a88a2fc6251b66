"""Winograd's transforms, which turn a convolution over a tile into one product for each of a few points."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jdarknet.kernels.geometry import starts
from jdarknet.kernels.host import LINE
from jdarknet.kernels.kernel import Task, how_many, rounded_up
from jdarknet.kernels.language import Index, Pointer, integer, select, when
from jdarknet.kernels.maps import Piece, Source
from jdarknet.kernels.vectors import Floats, fill

# By their number, besides infinity. The usual ±1 and ±2 round several times worse.
_POINTS = {3: [0, 1, -1], 4: [0, 1, -1, 0.5], 5: [0, 0.625, -0.625, 1.5, -1.5]}


class Transforms(NamedTuple):
    """y = A[(G·w) ⊙ (B·x)], along each axis."""

    outputs: np.ndarray  # A
    weights: np.ndarray  # G
    inputs: np.ndarray  # B


@functools.cache
def transforms(tile: int, taps: int) -> Transforms:
    """Toom and Cook's construction: evaluate two polynomials at the points, multiply, and interpolate."""
    points = np.array(_POINTS[tile + taps - 2], float)

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    scales = np.append((points[:, None] - points + np.eye(len(points))).prod(1), 1)[:, None]
    inputs = np.linalg.inv(powers(len(points) + 1)).T * scales
    return Transforms(powers(tile).T, powers(taps) / scales, inputs.round(12))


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
        total = total + value if factor == 1 else total - value if factor == -1 else value.fma(factor, total)
    return total


def transformed(matrix: np.ndarray, rows: Iterator[Sequence[Floats]]) -> Iterator[tuple[int, int, Floats]]:
    """Each row, column and value of matrix @ rows @ matrixᵀ, column by column, so that few are alive at once."""
    half = [_mixed(matrix, row) for row in rows]
    for j, column in enumerate(zip(*half)):
        for i, value in enumerate(_mixed(matrix, column)):
            yield i, j, value


class Tiling(NamedTuple):
    """Square tiles over the outputs of a batch, in reading order."""

    batch: int
    height: int
    width: int
    side: int

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.batch * how_many(self.height, self.side) * how_many(self.width, self.side)

    def locate(self, tile: Index) -> tuple[Index, Index, Index]:
        """Its image, and its first row and column."""
        down, across = how_many(self.height, self.side), how_many(self.width, self.side)
        return tile // (down * across), tile // across % down * self.side, tile % across * self.side


def _staggered(words: int) -> int:
    """An odd number of cache lines, so that places this far apart fall in different sets of a cache."""
    return (how_many(words, LINE) | 1) * LINE


class Points(NamedTuple):
    """Scratch memory as [points, tiles, channels]."""

    start: Pointer
    point_pitch: int
    pitch: int

    @classmethod
    def of(cls, task: Task, points: int, tiles: int, channels: int) -> "Points":
        pitch = _staggered(channels) if channels > 8 * LINE else rounded_up(channels, LINE)
        return cls(task.scratch(points * _staggered(tiles * pitch)), _staggered(tiles * pitch), pitch)

    def at(self, point: Index, tile: Index) -> Pointer:
        return self.start + (point * self.point_pitch + tile * self.pitch)


def zeros(task: Task, words: int, lanes: int) -> Pointer:
    place = task.scratch(words)
    with when(task.previous < 0):
        fill(place, words, 0, lanes)
    return place


class Reader(NamedTuple):
    """Transforms squares of some of a map's channels. What lies off the map is read from `blank`."""

    source: Source
    piece: Piece
    array: Pointer
    blank: Pointer
    matrix: np.ndarray
    lanes: int

    def write(self, image: Index, top: Index, left: Index, to: Pointer, point_pitch: int) -> None:
        (points, side), piece = self.matrix.shape, self.piece
        rows, columns = ([integer(first + step) for step in range(side)] for first in (top, left))
        lines = [self.array + self.source.row_offset(piece, image, row) for row in rows]
        offsets = [column // piece.repeat * piece.pitch for column in columns]
        has_column = [column.is_within(self.source.width) for column in columns]
        places = [
            [select(row.is_within(self.source.height) & has, line + at, self.blank) for at, has in zip(offsets, has_column)]
            for row, line in zip(rows, lines)
        ]
        for channel in starts(piece.count, self.lanes):
            square = ([Floats.load(place + channel, self.lanes) for place in line] for line in places)
            corner = to + channel
            for i, j, value in transformed(self.matrix, square):
                value.store(corner + (i * points + j) * point_pitch)
