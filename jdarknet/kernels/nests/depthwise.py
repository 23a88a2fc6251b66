"""Windows that keep channels apart: a run of positions by one vector of channels at a time."""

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


@dataclasses.dataclass(frozen=True)
class _Channelwise(Link):
    @property
    def cycles(self) -> float:
        vectors = self.rows.outputs * self.columns.outputs * how_many(self.channels, self.host.lanes)
        return vectors * (self.rows.taps * self.columns.taps / (self.rows.spread * self.columns.spread) + 3) * 0.7

    def combiner(self, weights: Pointer, tap: Index, channel: Index, count: int) -> Callable[[Floats, Floats], Floats]:
        """The function that takes in what one tap reads, and the result so far."""
        raise NotImplementedError

    def compute(self, band: Band, rows: Range, parts: Range, weights: Pointer, sink: Sink) -> None:
        lanes, positions = self.host.lanes, side_by_side(self, band.pitch)
        count = min(positions * self.channels, lanes)
        for row in loop(*rows):
            for phase in self.columns.phases():
                vectors = how_many(len(phase.outputs), positions)
                run = min(
                    best_tile(self.host, vectors, lanes, self.host.registers // 3 + 1).rows,
                    len(phase.outputs) // positions,
                )
                for start in starts(len(phase.outputs), run * positions):
                    for channel in starts(self.channels, lanes):
                        results = [Variable(Floats.full(lanes, self.padding)) for _ in range(run)]
                        for tap, line in self.rows.reads(row):
                            x = band.at(line, start * self.columns.stride + phase.inputs.start) + channel
                            combiner = functools.partial(self.combiner, weights, channel=channel, count=count)
                            self._take_row(results, phase, x, band.pitch, tap * self.columns.taps, combiner)
                        column, values = phase.outputs.start + start * phase.outputs.step, [r.value for r in results]
                        sink.put(row, column, channel, values, phase.outputs.step * positions, count)

    def _take_row(
        self, results: list[Variable], phase: Phase, x: Pointer, pitch: int, first_tap: Index, combiner: Callable
    ) -> None:
        lanes, positions, taps = self.host.lanes, side_by_side(self, pitch), len(phase.taps)

        @functools.cache  # neighbouring outputs read the same inputs
        def read(column: Index) -> Floats:
            return Floats.load(x + column * pitch, lanes, min(positions * self.channels, lanes))

        for step in range(taps) if taps <= _UNROLLED_TAPS else loop(taps):
            combine = combiner(first_tap + step * phase.taps.step + phase.taps.start)
            for index, result in enumerate(results):
                column = step * phase.inputs.step + index * positions * self.columns.stride
                result.value = combine(read(column), result.value)


@dataclasses.dataclass(frozen=True)
class Depthwise(_Channelwise):
    """Convolution with one filter for each channel. It takes HWIO weights as they are."""

    @property
    def weights(self) -> int:
        return self.rows.taps * self.columns.taps * self.channels

    def combiner(self, weights: Pointer, tap: Index, channel: Index, count: int) -> Callable[[Floats, Floats], Floats]:
        place, lanes = weights + (tap * self.channels + channel), self.host.lanes
        weight = (
            Floats.repeat(place, lanes, self.channels) if count > self.channels else Floats.load(place, lanes, count)
        )
        return weight.fma


@dataclasses.dataclass(frozen=True)
class Maxpool(_Channelwise):
    padding: ClassVar[float] = -math.inf

    def combiner(self, weights: Pointer, tap: Index, channel: Index, count: int) -> Callable[[Floats, Floats], Floats]:
        return lambda value, most: maximum(most, value)
