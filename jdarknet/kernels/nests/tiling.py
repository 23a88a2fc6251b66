"""Cutting maps into the tiles of a Winograd convolution."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jdarknet.kernels.host import LINE
from jdarknet.kernels.kernel import Task, how_many, rounded_up
from jdarknet.kernels.language.scalars import Bool, Index, Pointer, integer, loop, select, when
from jdarknet.kernels.language.vectors import Floats, Kind, Words, fill
from jdarknet.kernels.nests.geometry import Axis, starts
from jdarknet.kernels.nests.maps import Piece, Source, Stored
from jdarknet.kernels.nests.transforms import Transforms, transform, transforms

Corner = tuple[Index, Index, Index]  # image, row and column


class Tiling(NamedTuple):
    """Square tiles over the outputs of a batch, in reading order."""

    batch: int
    rows: Axis
    columns: Axis
    side: int
    kind: Kind = Floats  # of the inputs and the weights

    @property
    def tiles(self) -> int:
        return self.batch * how_many(self.rows.outputs, self.side) * how_many(self.columns.outputs, self.side)

    @property
    def transforms(self) -> Transforms:
        return transforms(self.rows, self.side, self.kind is not Floats)

    @property
    def points(self) -> int:
        return len(self.transforms.inputs) ** 2

    def outputs(self, tile: Index) -> Corner:
        down, across = how_many(self.rows.outputs, self.side), how_many(self.columns.outputs, self.side)
        return tile // (down * across), tile // across % down * self.side, tile % across * self.side

    def inputs(self, tile: Index) -> Corner:
        image, row, column = self.outputs(tile)
        return image, self.rows.inputs(row, row)[0], self.columns.inputs(column, column)[0]

    def of_inputs(self, source: Source, stored: Stored) -> Squares:
        advance = self.side * self.rows.stride // self.rows.spread
        return Squares(source, stored, self.inputs, self.transforms.inputs, advance, self.kind)

    def of_outputs(self, piece: Piece, array: Pointer) -> Squares:
        source = Source.whole((self.batch, self.rows.outputs, self.columns.outputs, piece.pitch))
        return Squares(source, Stored(piece, 0, array, ()), self.outputs, self.transforms.outputs.T, self.side)


class Squares(NamedTuple):
    """What each tile covers of some of a map's channels."""

    source: Source
    stored: Stored
    corner: Callable[[Index], Corner]
    matrix: np.ndarray  # that takes a square to the points
    advance: int  # from one square to the next
    kind: Kind = Floats

    def transform(self, tile: Index, blank: Pointer, to: Pointer, pitch: int, lanes: int) -> None:
        """What lies off the map is read from `blank`."""
        (image, top, left), piece, side = self.corner(tile), self.stored.piece, self.matrix.shape[1]
        rows, columns = ([integer(first + step) for step in range(side)] for first in (top, left))
        has_rows = [row.is_within(self.source.height) for row in rows]
        has_columns = [column.is_within(self.source.width) for column in columns]
        offsets = [column // piece.repeat * piece.pitch for column in columns]
        places = []
        for row, has_row in zip(rows, has_rows):
            line = self.stored.array + self.source.row_offset(piece, image, row)
            places.append([select(has_row & has, line + offset, blank) for offset, has in zip(offsets, has_columns)])
        for channel in starts(piece.channels, lanes):
            read = self.stored.reader(channel, lanes)
            values: Iterator[list[Floats]] = (list(map(read, line)) for line in places)
            if piece.is_computed:  # its formula has made something of the zeros
                values = (_blanked(line, has_row, has_columns) for line, has_row in zip(values, has_rows))
            transform(self.matrix, values, to + channel, pitch, self.kind)

    def prefetch(self, tile: Index) -> None:
        """Asks for the part of a square that those above it and to its left do not cover."""
        piece = self.stored.piece
        if piece.repeat > 1 or not self.source.is_large:
            return
        (image, top, left), seen = self.corner(tile), self.matrix.shape[1] - self.advance
        band = self.source._replace(pieces=(piece,)).in_place(self.stored.array, image)
        for index in loop(self.advance**2):
            position = band.at(top + seen + index // self.advance, left + seen + index % self.advance)
            for line in range(0, piece.channels, LINE):
                (position + line).prefetch()


def _blanked(line: Sequence[Floats], has_row: Bool, has_columns: Sequence[Bool]) -> list[Floats]:
    """Zeros for what is off the map. A choice between vectors would compile to a branch for each."""
    row, *columns = (
        Words.repeated(select(has, integer(-1), integer(0)), line[0].lanes) for has in (has_row, *has_columns)
    )
    return [(value.as_words() & row & column).as_floats() for value, column in zip(line, columns)]


class Points(NamedTuple):
    """Scratch memory as [points, rows, columns]."""

    start: Pointer
    point_pitch: int
    pitch: int

    @classmethod
    def of(cls, task: Task, points: int, rows: int, columns: int) -> Points:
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
