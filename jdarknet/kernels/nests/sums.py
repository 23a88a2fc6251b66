"""Sums over a batch. Tasks are fixed by the shapes, and their partial sums are added in one order."""

import dataclasses
import math
from collections.abc import Sequence

import jax

from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, how_many
from jdarknet.kernels.language.scalars import Index, Pointer, Variable, loop
from jdarknet.kernels.language.vectors import Floats
from jdarknet.kernels.nests.geometry import share, start_of

_WORDS_A_TASK = 1 << 16


def add_rows(total: Pointer, rows: Pointer, count: int, size: int, lanes: int, vectors: tuple[Index, Index]) -> None:
    """total = the sum of `count` rows of `size` words, for a range of the vectors that cover a row."""
    for vector in loop(*vectors):
        start, value = start_of(vector, lanes, size), Variable(Floats.full(lanes, 0))
        for row in loop(count):
            value.value += Floats.load(rows + (row * size + start), lanes, min(size, lanes))
        value.value.store(total + start, min(size, lanes))


@dataclasses.dataclass(frozen=True)
class WeightGradient(Kernel):
    """Takes the pieces of a convolution's input, and its output's cotangent. Its first result is HWIO."""

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def parts(self) -> int:
        """Of the weights."""
        raise NotImplementedError

    @property
    def chunks(self) -> int:
        """Of the batch."""
        raise NotImplementedError

    def sum_chunk(self, task: Task, arrays: Sequence[Pointer], chunk: Index, part: Index, result: Pointer) -> None:
        raise NotImplementedError

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        partial = [floats(self.chunks, *self.shape)] if self.chunks > 1 else []
        return [floats(*self.shape), *partial]

    def stages(self) -> Sequence[Stage]:
        size, lanes, results = math.prod(self.shape), self.host.lanes, len(self.results())
        adders = how_many(self.chunks * size, _WORDS_A_TASK)

        def sum_chunk(task: Task, *pointers: Pointer) -> None:
            chunk, part = task.index // self.parts, task.index % self.parts
            self.sum_chunk(task, pointers[:-results], chunk, part, pointers[-1] + chunk * size)

        def add_chunks(task: Task, *pointers: Pointer) -> None:
            *_, total, partial = pointers
            add_rows(total, partial, self.chunks, size, lanes, share(task.index, adders, how_many(size, lanes)))

        return [Stage(self.chunks * self.parts, sum_chunk), Stage(adders, add_chunks)][:results]
