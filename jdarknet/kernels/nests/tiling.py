"""Cutting maps into the tiles of a Winograd convolution."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jdarknet.kernels.host import LINE
from jdarknet.kernels.kernel import Task, how_many, rounded_up
from jdarknet.kernels.language.scalars import Index, Pointer, integer, loop, select, when
from jdarknet.kernels.language.vectors import Floats, fill
from jdarknet.kernels.nests.geometry import Axis, starts
from jdarknet.kernels.nests.maps import Piece, Source
from jdarknet.kernels.nests.transforms import Transforms, transform, transforms

Corner = tuple[Index, Index, Index]  # image, row and column


class Tiling(NamedTuple):
    """Square tiles over the outputs of a batch, in reading order."""

    batch: int
    rows: Axis
    columns: Axis
    side: int

    @property
    def tiles(self) -> int:
        return self.batch * how_many(self.rows.outputs, self.side) * how_many(self.columns.outputs, self.side)

    @property
    def transforms(self) -> Transforms:
        return transforms(self.rows, self.side)

    @property
    def points(self) -> int:
        return len(self.transforms.inputs) ** 2

    def outputs(self, tile: Index) -> Corner:
        down, across = how_many(self.rows.outputs, self.side), how_many(self.columns.outputs, self.side)
        return tile // (down * across), tile // across % down * self.side, tile % across * self.side

    def inputs(self, tile: Index) -> Corner:
        image, row, column = self.outputs(tile)
        return image, self.rows.inputs(row, row)[0], self.columns.inputs(column, column)[0]

    def of_inputs(self, source: Source, piece: Piece, array: Pointer) -> "Squares":
        advance = self.side * self.rows.stride // self.rows.spread
        return Squares(source, piece, array, self.inputs, self.transforms.inputs, advance)

    def of_outputs(self, piece: Piece, array: Pointer) -> "Squares":
        source = Source.whole((self.batch, self.rows.outputs, self.columns.outputs, piece.pitch))
        return Squares(source, piece, array, self.outputs, self.transforms.outputs.T, self.side)


class Squares(NamedTuple):
    """What each tile covers of some of a map's channels."""

    source: Source
    piece: Piece
    array: Pointer
    corner: Callable[[Index], Corner]
    matrix: np.ndarray  # that takes a square to the points
    advance: int  # from one square to the next

    def transform(self, tile: Index, blank: Pointer, to: Pointer, pitch: int, lanes: int) -> None:
        """What lies off the map is read from `blank`."""
        (image, top, left), piece, side = self.corner(tile), self.piece, self.matrix.shape[1]
        columns = [integer(left + step) for step in range(side)]
        offsets = [(column // piece.repeat * piece.pitch, column.is_within(self.source.width)) for column in columns]
        places = []
        for row in (integer(top + step) for step in range(side)):
            line, has_row = self.array + self.source.row_offset(piece, image, row), row.is_within(self.source.height)
            places.append([select(has_row & has_column, line + offset, blank) for offset, has_column in offsets])
        for channel in starts(piece.channels, lanes):
            rows = ([Floats.load(place + channel, lanes) for place in line] for line in places)
            transform(self.matrix, rows, to + channel, pitch)

    def prefetch(self, tile: Index) -> None:
        """Asks for the part of a square that those above it and to its left do not cover."""
        if self.piece.repeat > 1 or not self.source.is_large:
            return
        (image, top, left), seen = self.corner(tile), self.matrix.shape[1] - self.advance
        band = self.source._replace(pieces=(self.piece,)).in_place(self.array, image)
        for index in loop(self.advance**2):
            position = band.at(top + seen + index // self.advance, left + seen + index % self.advance)
            for line in range(0, self.piece.channels, LINE):
                (position + line).prefetch()


class Points(NamedTuple):
    """Scratch memory as [points, rows, columns]."""

    start: Pointer
    point_pitch: int
    pitch: int

    @classmethod
    def of(cls, task: Task, points: int, rows: int, columns: int) -> "Points":
        pitch = _staggered(columns) if columns > 8 * LINE else rounded_up(columns, LINE)
        point_pitch = _staggered(rows * pitch)
        return cls(task.scratch(points * point_pitch), point_pitch, pitch)

    def at(self, point: Index, row: Index) -> Pointer:
        return self.start + (point * self.point_pitch + row * self.pitch)


def _staggered(words: int) -> int:
    """An odd number of cache lines, so that places this far apart fall in different sets of a cache."""
    return (how_many(words, LINE) | 1) * LINE


def zeros(task: Task, words: int, lanes: int) -> Pointer:
    place = task.scratch(words)
    with when(task.previous < 0):
        fill(place, words, 0, lanes)
    return place
