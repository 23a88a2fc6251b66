"""Convolution of signs with signs, packed 32 to a word: XOR and popcount in place of multiply and add."""

import dataclasses
from collections.abc import Sequence

import jax

from jdarknet.kernels.kernel import Kernel, Stage, Task, packed_words
from jdarknet.kernels.language.scalars import Index, Pointer, Variable, loop, minimum, select, when
from jdarknet.kernels.language.vectors import Floats, Words
from jdarknet.kernels.nests.direct import Direct
from jdarknet.kernels.nests.links import Link, Range
from jdarknet.kernels.nests.maps import Band, Sink
from jdarknet.kernels.nests.tiles import Prefetcher, Strided, Sums, Tile, accumulate

WORD = 32


@dataclasses.dataclass(frozen=True)
class Signs(Link):
    """Sets a bit for each value that is not negative. Its filters are words, and each group starts a new one."""

    gives_words = True

    groups: int

    @property
    def cycles(self) -> float:
        return self.rows.outputs * self.columns.outputs * self.channels / self.host.lanes * 2

    def compute(self, band: Band, rows: Range, parts: Range, weights: Pointer, sink: Sink) -> None:
        depth, words = self.channels // self.groups, self.filters // self.groups
        for row in loop(*rows):
            for index in loop(self.columns.outputs * self.groups):
                column, group = index // self.groups, index % self.groups
                x, to = band.at(row, column) + group * depth, sink.band.at(row, column) + group * words
                for word in loop(depth // WORD):
                    self._word(x + word * WORD, WORD).store(to + word)
                if depth % WORD:
                    self._word(x + depth // WORD * WORD, depth % WORD).store(to + depth // WORD)

    def _word(self, x: Pointer, count: int) -> Words:
        lanes, word = self.host.lanes, Words.full(1, 0)
        for first in range(0, count, lanes):
            word |= (Floats.load(x + first, lanes, min(count - first, lanes)) >= 0).word() << first
        return word & (1 << count) - 1 if count < WORD else word


@dataclasses.dataclass(frozen=True)
class Xnor(Direct):
    """Follows `Signs`, so its channels are words.

    Padding is words of zeros, which read as -1 but must count as 0. So each panel of weights ends with what every tap
    gives for such an input, to be taken off again.
    """

    bits: int  # the channels that a filter reads

    @property
    def taps(self) -> int:
        return self.rows.taps * self.columns.taps

    @property
    def panel_words(self) -> int:
        return super().panel_words + self.taps * self.tile.pitch

    @property
    def cycles(self) -> float:
        return 2 * super().cycles

    def packer(self) -> Kernel:
        return PackedSigns(self.host, self)

    def first_sums(self, tile: Tile, weights: Pointer) -> Sums:
        return tile.sums(Words)

    def multiply(self, sums: Sums, a: Strided, b: Strided, terms: int, prefetcher: Prefetcher | None) -> None:
        for term in loop(terms):  # unrolled, the sums would be reordered and spill
            each = a._replace(start=a.start + term), b._replace(start=b.start + term * b.along)
            accumulate(sums, *each, 1, prefetcher, lambda x, w, mismatches: (x ^ w).popcount() + mismatches)

    def put(self, sums: Sums, sink: Sink, row: Index, column: Index, filter: Index, weights: Pointer) -> None:
        rows, columns, tile = self.rows, self.columns, self.tile
        results = [
            [Variable(total.value.to_floats().fma(-2, self.taps * self.bits)) for total in line] for line in sums
        ]
        (top, bottom), (left, right) = rows.inputs(row, row + 1), columns.inputs(column, column + len(sums))
        with when((top < 0) | (bottom > rows.size) | (left < 0) | (right > columns.size)):
            for tap in loop(self.taps):
                has_row = (top + tap // columns.taps * rows.dilation).is_within(rows.size)
                first = left + tap % columns.taps * columns.dilation
                table = weights + (tap * tile.pitch + rows.taps * self.row_words)
                extras = [Floats.load(table + lane, tile.lanes) for lane in tile.counts]
                for position, line in enumerate(results):
                    with when(~(has_row & (first + position * columns.stride).is_within(columns.size))):
                        for result, extra in zip(line, extras):
                            result.value -= extra
        super().put(results, sink, row, column, filter, weights)


@dataclasses.dataclass(frozen=True)
class PackedSigns(Kernel):
    """HWIO weights as `Xnor` reads them, with a bit set for each that is positive."""

    link: Xnor

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        return [packed_words(self.link.weights)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.link.parts, self._body)]

    def _body(self, task: Task, weights: Pointer, packed: Pointer) -> None:
        link, tile, lanes = self.link, self.link.tile, self.host.lanes
        source, panel = weights + link.locate(task.index)[1], packed + task.index * link.panel_words
        for tap in loop(link.taps):
            for lane, count in tile.counts.items():
                ones = Variable(Words.full(lanes, 0))
                for index in loop(link.depth):
                    word, end = Variable(Words.full(lanes, 0)), minimum((index + 1) * WORD, link.bits)
                    for step in loop(end - index * WORD):
                        channel = tap * link.bits + end - 1 - step
                        is_positive = Floats.load(source + (channel * link.filters + lane), lanes, count) > 0
                        word.value = word.value << 1 | select(is_positive, Words.full(lanes, 1), Words.full(lanes, 0))
                    word.value.store(panel + ((tap * link.depth + index) * tile.pitch + lane))
                    ones.value += word.value.popcount()
                table = panel + (link.taps * link.depth + tap) * tile.pitch
                ones.value.to_floats().fma(-2, link.bits).store(table + lane)
