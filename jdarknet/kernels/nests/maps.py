"""Reading and writing maps, which are NHWC, through a formula."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from jdarknet.kernels.graphs.formulas import Formula
from jdarknet.kernels.kernel import Task
from jdarknet.kernels.language.scalars import Index, Int, Pointer, clamp, copy, loop, on_stack, when
from jdarknet.kernels.language.vectors import Floats, fill
from jdarknet.kernels.nests.geometry import Axis, starts

_FAR_WORDS = 1 << 18


class Piece(NamedTuple):
    """Some of the channels of an array, with each position repeated along both axes."""

    pitch: int  # all of its channels
    start: int
    channels: int
    repeat: int = 1
    formula: Formula = Formula()  # done to each value as it is read. Its later inputs have one value for each channel

    @property
    def is_computed(self) -> bool:
        return self.formula != Formula()


class Stored(NamedTuple):
    """A piece, and the operands that hold it."""

    piece: Piece
    place: int  # of its first channel, in the map
    array: Pointer
    by_channel: Sequence[Pointer]

    def narrowed(self, first: Index, channels: int) -> Stored:
        by_channel = [values + first for values in self.by_channel]
        return Stored(self.piece._replace(channels=channels), 0, self.array + first, by_channel)

    def reader(self, channel: Index, lanes: int, count: int | None = None) -> Callable[[Pointer], Floats]:
        """The function that gives one vector of channels of a position."""
        constants = [Floats.load(values + (self.piece.start + channel), lanes, count) for values in self.by_channel]
        return lambda position: self.piece.formula(Floats.load(position + channel, lanes, count), *constants)[0]

    def copy(self, to: Pointer, position: Pointer, lanes: int) -> None:
        channels = self.piece.channels
        if not self.piece.is_computed:
            copy(to, position, channels)
            return
        count = min(channels, lanes)
        for channel in starts(channels, lanes):
            self.reader(channel, lanes, count)(position).store(to + channel, count)


class Source(NamedTuple):
    """A map that is the concatenation of pieces, which a kernel reads where they lie."""

    batch: int
    height: int
    width: int
    pieces: tuple[Piece, ...]

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Source:
        batch, height, width, channels = shape
        return cls(batch, height, width, (Piece(channels, 0, channels),))

    @property
    def channels(self) -> int:
        return sum(piece.channels for piece in self.pieces)

    @property
    def is_whole(self) -> bool:
        return self == Source.whole((*self[:3], self.channels))

    @property
    def is_enlarged(self) -> bool:
        return any(piece.repeat > 1 for piece in self.pieces)

    @property
    def is_in_place(self) -> bool:
        """Whether its values lie in one array, just as they are."""
        return len(self.pieces) == 1 and not (self.is_enlarged or self.pieces[0].is_computed)

    @property
    def operands(self) -> int:
        """How many of a kernel's it takes: for each piece, the inputs of its formula."""
        return sum(piece.formula.inputs for piece in self.pieces)

    def by_piece[T](self, operands: Sequence[T]) -> Iterator[tuple[Piece, list[T]]]:
        remaining = iter(operands)
        for piece in self.pieces:
            yield piece, list(itertools.islice(remaining, piece.formula.inputs))

    def stored(self, operands: Sequence[Pointer]) -> Iterator[Stored]:
        place = 0
        for piece, (array, *by_channel) in self.by_piece(operands):
            yield Stored(piece, place, array, by_channel)
            place += piece.channels

    @property
    def is_large(self) -> bool:
        """Whether it is unlikely to be in a nearby cache, so that kernels had better ask for it ahead."""
        return self.batch * self.height * self.width * self.channels >= _FAR_WORDS

    def row_offset(self, piece: Piece, image: Index, row: Index) -> Index:
        rows, columns = self.height // piece.repeat, self.width // piece.repeat
        return (image * rows + row // piece.repeat) * (columns * piece.pitch) + piece.start

    def in_place(self, array: Pointer, image: Index) -> Band:
        """An image of a map that is one piece."""
        (piece,) = self.pieces
        return Band(array + self.row_offset(piece, image, 0), self.width * piece.pitch, piece.pitch)

    def copy_to(self, band: Band, operands: Sequence[Pointer], image: Index, row: Index, lanes: int) -> None:
        if self.is_whole and band.pitch == self.channels:
            copy(band.at(row), self.in_place(operands[0], image).at(row), self.width * self.channels)
            return
        for stored in self.stored(operands):
            piece = stored.piece
            line = stored.array + self.row_offset(piece, image, row)
            for column in loop(self.width):
                stored.copy(band.at(row, column) + stored.place, line + column // piece.repeat * piece.pitch, lanes)


class Upcoming(NamedTuple):
    """What the next band will be made from, if that is far away, and how many rows of results there are until then."""

    start: Pointer
    words: int
    rows: int


class Band(NamedTuple):
    """Some rows of one image in memory, addressed by their place in the map."""

    origin: Pointer  # where row 0 and column 0 are, or would be
    row_pitch: int
    pitch: int
    upcoming: Upcoming | None = None

    @classmethod
    def in_scratch(cls, task: Task, top: Index, most_rows: int, columns: Axis, channels: int) -> Band:
        """Room for the whole of some rows, and for the padding that a window reads beside them."""
        left, right = padded_columns(columns)
        row_pitch = (right - left) * channels
        return cls(task.scratch(most_rows * row_pitch) + (-left * channels - top * row_pitch), row_pitch, channels)

    def at(self, row: Index, column: Index = 0) -> Pointer:
        return self.origin + (row * self.row_pitch + column * self.pitch)

    def pad(self, first: Index, end: Index, rows: Axis, columns: Axis, value: Floats, lanes: int) -> None:
        """Fills all that is off the map, in a range of rows."""
        left, right = padded_columns(columns)
        for row in loop(first, end):
            with when(~row.is_within(rows.size)):
                fill(self.at(row, left), self.row_pitch, value, lanes)
            with when(row.is_within(rows.size)):
                fill(self.at(row, left), -left * self.pitch, value, lanes)
                fill(self.at(row, columns.size), (right - columns.size) * self.pitch, value, lanes)


def padded_columns(columns: Axis) -> tuple[int, int]:
    read = columns.read_by(columns.outputs)
    return min(read.start, 0), max(read.stop, columns.size)


def on_map(first: Index, end: Index, axis: Axis) -> tuple[Index, Index]:
    """A range of inputs without its padding."""
    return clamp(first, 0, axis.size), clamp(end, 0, axis.size)


class Tail(NamedTuple):
    """What a kernel does to each result before it stores it. The formula's later inputs are operands of the kernel."""

    formula: Formula = Formula()
    operands: tuple[Literal["map", "channel"], ...] = ()  # shaped like the result, or one value for each channel


@dataclasses.dataclass
class Cursor:
    """Gives vectors of results for the same channels their tail, at distances in positions from a first one."""

    formula: Formula
    operands: list[Pointer | Floats]
    filters: int
    count: int  # of the lanes that matter

    def finished(self, value: Floats, distance: Index) -> Floats:
        others = (
            Floats.load(operand + distance * self.filters, value.lanes, self.count)
            if isinstance(operand, Pointer)
            else operand
            for operand in self.operands
        )
        return self.formula(value, *others)[0]


class Sink(NamedTuple):
    """Where the results for one image go."""

    band: Band
    tail: Tail
    operands: Sequence[Pointer]
    image: Index
    shape: tuple[int, int, int]

    def cursor(self, row: Index, column: Index, channel: Index, lanes: int, count: int) -> Cursor:
        """A `count` above the number of filters means that each vector holds several positions."""
        height, width, filters = self.shape
        corner = ((self.image * height + row) * width + column) * filters + channel

        def operand(array: Pointer, kind: str) -> Pointer | Floats:
            if kind == "map":
                return array + corner
            return (
                Floats.repeat(array, lanes, filters) if count > filters else Floats.load(array + channel, lanes, count)
            )

        return Cursor(self.tail.formula, list(map(operand, self.operands, self.tail.operands)), filters, count)

    def put(self, row: Index, column: Index, channel: Index, values: Sequence[Floats], step: int, count: int) -> None:
        """Stores vectors that lie `step` positions apart along a row."""
        cursor, start = self.cursor(row, column, channel, values[0].lanes, count), self.band.at(row, column) + channel
        for index, value in _one_by_one(values) if self.tail.formula.is_long else enumerate(values):
            cursor.finished(value, index * step).store(start + index * (step * self.band.pitch), count)


def _one_by_one(values: Sequence[Floats]) -> Iterator[tuple[Int, Floats]]:
    """A loop over values, which frees their registers and has its body written once."""
    lanes, stack = values[0].lanes, on_stack(f"[{len(values)} x {values[0].type}]")
    for index, value in enumerate(values):
        value.store(stack + index * lanes)
    for at in loop(len(values)):
        yield at, Floats.load(stack + at * lanes, lanes)
