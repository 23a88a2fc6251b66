"""One pass over maps with a formula, whose results are stored, or summed for each channel."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax

from jdarknet.kernels.graphs.formulas import Formula
from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, how_many, power_of_two
from jdarknet.kernels.language.scalars import Pointer, Variable, copy, loop, minimum, when
from jdarknet.kernels.language.vectors import Floats, fill
from jdarknet.kernels.nests.geometry import share, start_of
from jdarknet.kernels.nests.maps import Piece
from jdarknet.kernels.nests.sums import add_rows

_WORDS_A_TASK = 1 << 14
_MOST_TASKS = 64
_BLOCK_WORDS = 1 << 10  # of each map, that go by while one vector of channels is in registers


@dataclasses.dataclass(frozen=True)
class Sweep(Kernel):
    """Takes the formula's inputs: maps, and then arrays with one value for each channel."""

    shape: tuple[int, ...]
    maps: tuple[Piece, ...]
    formula: Formula
    is_summed: bool
    stretches: int = 1  # equal runs of positions, each with sums of its own

    @functools.cached_property
    def side_by_side(self) -> int:
        """How many positions make one row here, so that few channels fill whole vectors."""
        channels, lanes = self.shape[-1], self.host.lanes
        if channels >= 4 * lanes or any(piece.pitch != channels for piece in self.maps):
            return 1
        return math.gcd(lanes // math.gcd(channels, lanes), math.prod(self.shape[:-1]) // self.stretches)

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1]) // self.side_by_side

    @property
    def width(self) -> int:
        return self.shape[-1] * self.side_by_side

    @property
    def tasks(self) -> int:
        words = math.prod(self.shape) // self.stretches
        return self.stretches * min(power_of_two(words // _WORDS_A_TASK), _MOST_TASKS, self.rows // self.stretches)

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        outputs = len(self.formula.outputs)
        if self.is_summed:
            return [*[floats(self.stretches * self.shape[-1])] * outputs, floats(outputs, self.tasks, self.width)]
        return [floats(*self.shape)] * outputs

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(self.tasks, self._body, backwards=self.is_summed),
            *[Stage(1, self._add_tasks)] * self.is_summed,
        ]

    def _repeated(self, task: Task, values: Pointer) -> Pointer:
        if self.side_by_side == 1:
            return values
        room, channels = task.scratch(self.width), self.shape[-1]
        with when(task.previous < 0):
            for position in loop(self.side_by_side):
                copy(room + position * channels, values, channels)
        return room

    def _body(self, task: Task, *pointers: Pointer) -> None:
        lanes, width, outputs = self.host.lanes, self.width, len(self.formula.outputs)
        count, vectors = min(width, lanes), how_many(width, lanes)
        maps, results = pointers[: len(self.maps)], pointers[self.formula.inputs :]
        by_channel = [self._repeated(task, values) for values in pointers[len(self.maps) : self.formula.inputs]]
        totals = task.scratch(vectors * outputs * lanes)
        fill(totals, vectors * outputs * lanes * self.is_summed, 0, lanes)
        first, end = share(task.index, self.tasks, self.rows)
        height = max(_BLOCK_WORDS // width, 4)
        for block in loop((end - first + height - 1) // height):
            top = first + block * height
            for vector in loop(vectors):
                channel = start_of(vector, lanes, width)
                constants = [Floats.load(values + channel, lanes, count) for values in by_channel]
                sums = [Variable(Floats.full(lanes, 0)) for _ in range(outputs)]
                for row in loop(top, minimum(top + height, end)):
                    offsets = [row * (piece.pitch * self.side_by_side) + (channel + piece.start) for piece in self.maps]
                    inputs = [Floats.load(array + offset, lanes, count) for array, offset in zip(maps, offsets)]
                    for value, total, result in zip(self.formula(*inputs, *constants), sums, results):
                        if self.is_summed:
                            total.value += value
                        else:
                            value.store(result + (row * width + channel), count)
                for output, total in enumerate(sums if self.is_summed else []):
                    place = totals + (vector * outputs + output) * lanes
                    (Floats.load(place, lanes) + total.value).store(place)
        for index in loop(vectors * outputs * self.is_summed):
            row, channel = index % outputs * self.tasks + task.index, start_of(index // outputs, lanes, width)
            Floats.load(totals + index * lanes, lanes).store(results[-1] + (row * width + channel), count)

    def _add_tasks(self, task: Task, *pointers: Pointer) -> None:
        *sums, partial = pointers[self.formula.inputs :]
        channels, lanes = self.shape[-1], self.host.lanes
        rows, vectors = self.tasks // self.stretches * self.side_by_side, (0, how_many(channels, lanes))
        for output, total in enumerate(sums):
            for stretch in loop(self.stretches):
                terms = partial + (output * self.stretches + stretch) * (rows * channels)
                add_rows(total + stretch * channels, terms, rows, channels, lanes, vectors)
