"""The gradient of a maxpool."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import jax

from jdarknet.kernels.geometry import Axis, share
from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, how_many
from jdarknet.kernels.language import Index, Int, Pointer, Variable, clamp, integer, loop, select
from jdarknet.kernels.maps import Source, on_map
from jdarknet.kernels.vectors import Floats, Words, fill

_WORDS_A_TASK = 1 << 15


@dataclasses.dataclass(frozen=True)
class Unpool(Kernel):
    """Takes the pool's input and its output's cotangent, which it adds to the first maximum of each window."""

    shape: tuple[int, ...]
    rows: Axis
    columns: Axis

    @property
    def bands(self) -> int:
        """For each image. A task owns the rows that it adds to, so windows that overlap make one band."""
        wanted = how_many(math.prod(self.shape[1:]), _WORDS_A_TASK)
        return min(wanted, self.rows.outputs) if self.rows.taps <= self.rows.stride else 1

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        return [floats(*self.shape)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.shape[0] * self.bands, self._body)]

    def _body(self, task: Task, inputs: Pointer, cotangents: Pointer, result: Pointer) -> None:
        (batch, height, _, channels), lanes = self.shape, self.host.lanes
        image, (first, end) = task.index // self.bands, share(task.index % self.bands, self.bands, self.rows.outputs)
        x, dx = (Source.whole(self.shape).in_place(array, image) for array in (inputs, result))
        g = Source.whole((batch, self.rows.outputs, self.columns.outputs, channels)).in_place(cotangents, image)

        def boundary(row: Index) -> Int:
            """Where the inputs that belong to a row of outputs begin."""
            inner = integer(clamp(row * self.rows.stride - self.rows.before, 0, height))
            return select(integer(row) <= 0, integer(0), select(integer(row) < self.rows.outputs, inner, integer(height)))

        for row in loop(first, end):
            top = boundary(row) if self.rows.taps <= self.rows.stride else select(row > 0, integer(height), integer(0))
            bottom = boundary(row + 1) if self.rows.taps <= self.rows.stride else height
            fill(dx.at(top), (bottom - top) * dx.row_pitch, 0, lanes)
            for column in loop(self.columns.outputs):
                # The last vector is short rather than overlapping, as each is added to what is there.
                for vectors, count in ((0, channels // lanes), lanes), ((channels // lanes, how_many(channels, lanes)), channels % lanes):
                    for vector in loop(*vectors):
                        cotangent = Floats.load(g.at(row, column) + vector * lanes, lanes, count)
                        self._route(x.origin + vector * lanes, dx.origin + vector * lanes, row, column, cotangent, count)

    def _window(self, row: Index, column: Index) -> Iterator[Index]:
        """A loop over the offsets of the inputs under a window."""
        _, _, width, channels = self.shape

        def inputs(axis: Axis, output: Index) -> Iterator[Index]:
            if axis.is_padded or axis.taps > 3:
                return loop(*on_map(*axis.inputs(output, output + 1), axis))
            return (output * axis.stride + tap for tap in range(axis.taps))

        for line in inputs(self.rows, row):
            for place in inputs(self.columns, column):
                yield (line * width + place) * channels

    def _route(self, x: Pointer, dx: Pointer, row: Index, column: Index, cotangent: Floats, count: int) -> None:
        lanes = cotangent.lanes
        most, winner, tap = Variable(cotangent.lift(-math.inf)), Variable(Words.full(lanes, 0)), Variable(Words.full(lanes, 0))
        for offset in self._window(row, column):
            value = Floats.load(x + offset, lanes, count)
            wins = value > most.value
            most.value, winner.value = select(wins, value, most.value), select(wins, tap.value, winner.value)
            tap.value += 1
        tap.value = Words.full(lanes, 0)
        for offset in self._window(row, column):
            so_far = Floats.load(dx + offset, lanes, count)
            select(winner.value.equals(tap.value), so_far + cotangent, so_far).store(dx + offset, count)
            tap.value += 1
