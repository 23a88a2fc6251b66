"""The gradient of a maxpool."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import jax

from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, how_many
from jdarknet.kernels.language.scalars import Index, Int, Pointer, Variable, clamp, integer, loop, select
from jdarknet.kernels.language.vectors import Floats, Words, fill
from jdarknet.kernels.nests.geometry import Axis, share
from jdarknet.kernels.nests.maps import Band, Source, on_map

_WORDS_A_TASK = 1 << 15


@dataclasses.dataclass(frozen=True)
class Unpool(Kernel):
    """Takes the pieces of a pool's input, and its output's cotangent, which goes to each window's first maximum."""

    source: Source
    rows: Axis
    columns: Axis

    @property
    def overlaps(self) -> bool:
        return self.rows.taps > self.rows.stride

    @property
    def bands(self) -> int:
        """For each image. A task owns the rows that it adds to, so windows that overlap make one band."""
        wanted = how_many(math.prod(self.results()[0].shape[1:]), _WORDS_A_TASK)
        return 1 if self.overlaps else min(wanted, self.rows.outputs)

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        return [floats(*self.source[:3], self.source.channels)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.source.batch * self.bands, self._body)]

    def _body(self, task: Task, *pointers: Pointer) -> None:
        *arrays, cotangents, result = pointers
        source, lanes, image = self.source, self.host.lanes, task.index // self.bands
        outputs = Source.whole((source.batch, self.rows.outputs, self.columns.outputs, source.channels))
        g, dx = outputs.in_place(cotangents, image), Source.whole(self.results()[0].shape).in_place(result, image)
        for row in loop(*share(task.index % self.bands, self.bands, self.rows.outputs)):
            top, bottom = self._first_seen(row), self._first_seen(row + 1)
            fill(dx.at(top), (bottom - top) * dx.row_pitch, 0, lanes)
            for column in loop(self.columns.outputs):
                for stored in source.stored(arrays):
                    x = source._replace(pieces=(stored.piece,)).in_place(stored.array, image)
                    for channel, count in _vectors(stored.piece.channels, lanes):
                        winner = self._winner(x, stored.reader(channel, lanes, count), row, column)
                        cotangent = Floats.load(g.at(row, column) + (stored.place + channel), lanes, count)
                        own = dx._replace(origin=dx.origin + (stored.place + channel))
                        self._route(cotangent, winner, own, row, column, count)

    def _first_seen(self, row: Int) -> Int:
        """The first input row that no earlier row of outputs has cleared."""
        height = integer(self.source.height)
        inner = integer(
            clamp(self.rows.inputs(row - 1, row)[1] if self.overlaps else self.rows.inputs(row, row)[0], 0, height)
        )
        return select(row <= 0, integer(0), select(row < self.rows.outputs, inner, height))

    def _window(self, row: Index, column: Index) -> Iterator[tuple[Index, Index]]:
        """A loop over the inputs under a window."""

        def inputs(axis: Axis, output: Index) -> Iterator[Index]:
            if axis.is_padded or axis.taps > 3:
                return loop(*on_map(*axis.inputs(output, output + 1), axis))
            return (output * axis.stride + tap for tap in range(axis.taps))

        return ((line, place) for line in inputs(self.rows, row) for place in inputs(self.columns, column))

    def _winner(self, x: Band, read: Callable[[Pointer], Floats], row: Index, column: Index) -> Words:
        """The number of the first tap that holds the maximum."""
        zero = Words.full(self.host.lanes, 0)
        most, winner, tap = Variable(Floats.full(zero.lanes, -math.inf)), Variable(zero), Variable(zero)
        for position in self._window(row, column):
            value = read(x.at(*position))
            wins = value > most.value
            most.value, winner.value = select(wins, value, most.value), select(wins, tap.value, winner.value)
            tap.value += 1
        return winner.value

    def _route(self, cotangent: Floats, winner: Words, dx: Band, row: Index, column: Index, count: int) -> None:
        tap = Variable(winner.lift(0))
        for position in self._window(row, column):
            so_far = Floats.load(dx.at(*position), winner.lanes, count)
            select(winner.equals(tap.value), so_far + cotangent, so_far).store(dx.at(*position), count)
            tap.value += 1


def _vectors(channels: int, lanes: int) -> Iterator[tuple[Index, int]]:
    """The first channel and the count of each. The last is short rather than overlapping, as each is added to."""
    for vector in loop(channels // lanes):
        yield vector * lanes, lanes
    if channels % lanes:
        yield channels - channels % lanes, channels % lanes
