"""Windows that keep channels, or small groups of them, apart: a run of positions by one vector at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import ClassVar

from jdarknet.kernels.kernel import how_many
from jdarknet.kernels.language.elementary import maximum
from jdarknet.kernels.language.scalars import Index, Pointer, Variable, loop
from jdarknet.kernels.language.vectors import Floats
from jdarknet.kernels.nests.geometry import Phase, starts
from jdarknet.kernels.nests.links import Link, Range
from jdarknet.kernels.nests.maps import Band, Sink
from jdarknet.kernels.nests.tiles import best_tile

_UNROLLED_TAPS = 5


def side_by_side(link: Link, pitch: int) -> int:
    """How many positions one vector can hold."""
    lanes, columns = link.host.lanes, link.columns
    is_dense = pitch == link.channels and columns.stride == columns.spread == 1
    fits = lanes % link.channels == 0 and columns.outputs * link.channels >= lanes
    return lanes // link.channels if is_dense and fits else 1


def member(vector: Floats, index: int, depth: int) -> Floats:
    """One channel of each group of `depth`, in all of that group's lanes."""
    return vector.shuffled(lane // depth * depth + index for lane in range(vector.lanes))


@dataclasses.dataclass(frozen=True)
class _Channelwise(Link):
    depth: int = 1  # the channels that each result reads

    @property
    def terms(self) -> int:
        return self.rows.taps * self.columns.taps * self.depth

    @property
    def cycles(self) -> float:
        vectors = self.rows.outputs * self.columns.outputs * how_many(self.channels, self.host.lanes)
        return vectors * (self.terms / (self.rows.spread * self.columns.spread) + 3) * 0.7

    def combiner(self, weights: Pointer, count: int) -> Callable[[Floats, Floats], Floats]:
        """The function that takes in one term, and the result so far."""
        raise NotImplementedError

    def compute(self, band: Band, rows: Range, parts: Range, weights: Pointer, sink: Sink) -> None:
        for channel in starts(self.channels, self.host.lanes):
            for row in loop(*rows):
                for phase in self.columns.phases():
                    self._compute_row(band, row, phase, channel, weights, sink)

    def _compute_row(self, band: Band, row: Index, phase: Phase, channel: Index, weights: Pointer, sink: Sink) -> None:
        lanes, positions, outputs = self.host.lanes, side_by_side(self, band.pitch), len(phase.outputs)
        tile = best_tile(self.host, how_many(outputs, positions), lanes, self.host.registers // 3 + 1)
        run, count = min(tile.rows, outputs // positions), min(positions * self.channels, lanes)
        for start in starts(outputs, run * positions):
            results = [Variable(Floats.full(lanes, self.padding)) for _ in range(run)]
            for tap, line in self.rows.reads(row):
                x = band.at(line, start * self.columns.stride + phase.inputs.start) + channel
                own = weights + (tap * (self.columns.taps * self.depth * self.channels) + channel)
                self._take_row(results, phase, x, band.pitch, own, count)
            column, values = phase.outputs.start + start * phase.outputs.step, [result.value for result in results]
            sink.put(row, column, channel, values, phase.outputs.step * positions, count)

    def _take_row(self, results: list[Variable], phase: Phase, x: Pointer, pitch: int, w: Pointer, count: int) -> None:
        """One row of the window."""
        taps, advance = len(phase.taps), side_by_side(self, pitch) * self.columns.stride

        @functools.cache  # neighbouring outputs read the same inputs
        def read(column: Index, index: int) -> Floats:
            return member(Floats.load(x + column * pitch, self.host.lanes, count), index, self.depth)

        for index in range(self.depth):
            for step in range(taps) if taps <= _UNROLLED_TAPS else loop(taps):
                term = (step * phase.taps.step + phase.taps.start) * self.depth + index
                combine = self.combiner(w + term * self.channels, count)
                for position, result in enumerate(results):
                    result.value = combine(read(step * phase.inputs.step + position * advance, index), result.value)


@dataclasses.dataclass(frozen=True)
class Depthwise(_Channelwise):
    """Convolution in groups that are smaller than a vector, and keep their size. It takes HWIO weights as they are."""

    @property
    def weights(self) -> int:
        return self.terms * self.channels

    def combiner(self, weights: Pointer, count: int) -> Callable[[Floats, Floats], Floats]:
        if count > self.channels:
            return Floats.repeat(weights, self.host.lanes, self.channels).fma
        return Floats.load(weights, self.host.lanes, count).fma


@dataclasses.dataclass(frozen=True)
class Maxpool(_Channelwise):
    padding: ClassVar[float] = -math.inf

    def combiner(self, weights: Pointer, count: int) -> Callable[[Floats, Floats], Floats]:
        return lambda value, most: maximum(most, value)
