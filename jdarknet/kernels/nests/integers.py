"""Convolution of 8-bit levels, with exact sums in 32 bits.

A *grid* is three floats: the levels in a unit, and the lowest and the highest level. Of the channels that a filter
reads, each part of the words takes one run, so that packing them moves nothing between lanes.
"""

import dataclasses
import functools
import operator
from collections.abc import Sequence

import jax

from jdarknet.kernels.kernel import Kernel, Stage, Task, how_many, packed_words
from jdarknet.kernels.language.dots import Packing
from jdarknet.kernels.language.elementary import ROUNDER
from jdarknet.kernels.language.scalars import Index, Pointer, Variable, integer, loop, select
from jdarknet.kernels.language.vectors import Floats, Words
from jdarknet.kernels.nests.direct import Direct, Panels
from jdarknet.kernels.nests.geometry import start_of, starts
from jdarknet.kernels.nests.links import Link, Range
from jdarknet.kernels.nests.maps import Band, Sink
from jdarknet.kernels.nests.tiles import Prefetcher, Strided, Sums, Tile, accumulate
from jdarknet.kernels.nests.winograd import Winograd


def _joined(packing: Packing, parts: Sequence[Words]) -> Words:
    return functools.reduce(operator.add, (part << index * packing.bits for index, part in enumerate(parts)))


def _stored(packing: Packing, unsigned: Words) -> Words:
    """Parts that count from 0, as the instruction takes them."""
    return unsigned ^ (packing.ones << packing.bits - 1) if packing.has_signed_inputs else unsigned


def _zeros(packing: Packing, grid: Pointer, lanes: int) -> Words:
    """Words with level 0 in each part, counting from 0. Pairs have room to put it in the middle of their range."""
    offset = Words.full(lanes, 1 << 15) if packing.parts == 2 else (-Floats.repeat(grid + 1, lanes)).to_words()
    return offset * packing.ones


@dataclasses.dataclass(frozen=True)
class Rounding(Link):
    """Takes floats to their nearest levels. Its weights are the grid, and its filters are words."""

    gives_words = True

    groups: int
    packing: Packing

    @property
    def weights(self) -> int:
        return 3

    @property
    def cycles(self) -> float:
        return self.rows.outputs * self.columns.outputs * self.channels / self.host.lanes * 2.5

    def compute(self, band: Band, rows: Range, parts: Range, weights: Pointer, sink: Sink) -> None:
        packing, depth, words = self.packing, self.channels // self.groups, self.filters // self.groups
        lanes = min(self.host.lanes, 1 << (words - 1).bit_length())
        count = min(words, lanes)
        scale, lowest, highest = (Floats.repeat(weights + index, lanes) for index in range(3))
        offset = _zeros(packing, weights, lanes) - Floats.full(lanes, ROUNDER).as_words() * packing.ones

        def level(x: Pointer) -> Words:
            """Plus the bits of the rounder."""
            scaled = Floats.load(x, lanes, count) * scale
            scaled = select(scaled > lowest, scaled, lowest)
            return (select(scaled < highest, scaled, highest) + ROUNDER).as_words()

        for row in loop(*rows):
            for index in loop(self.columns.outputs * self.groups):
                column, group = index // self.groups, index % self.groups
                x, to = band.at(row, column) + group * depth, sink.band.at(row, column) + group * words
                for word in starts(words, lanes):
                    levels = [level(x + (start_of(part, words, depth) + word)) for part in range(packing.parts)]
                    _stored(packing, _joined(packing, levels) + offset).store(to + word, count)


@dataclasses.dataclass(frozen=True)
class PackedLevels(Kernel):
    """HWIO weights, which are whole numbers, with words for channels. A channel that two parts cover counts once."""

    shape: tuple[int, ...]
    packing: Packing

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        rows, columns, depth, filters = self.shape
        return [packed_words(rows, columns, how_many(depth, self.packing.parts), filters)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.shape[0] * self.shape[1], self._body)]

    def _body(self, task: Task, weights: Pointer, packed: Pointer) -> None:
        (depth, filters), words, lanes = self.shape[2:], self.results()[0].shape[2], self.host.lanes
        count = min(filters, lanes)

        def level(part: int, word: Index, filter: Index) -> Words:
            channel = integer(start_of(part, words, depth) + word)
            weight = Floats.load(weights + ((task.index * depth + channel) * filters + filter), lanes, count)
            return select(channel >= part * words, weight, weight.lift(0)).to_words() & (1 << self.packing.bits) - 1

        for word in loop(words):
            for filter in starts(filters, lanes):
                levels = [level(part, word, filter) for part in range(self.packing.parts)]
                _joined(self.packing, levels).store(packed + ((task.index * words + word) * filters + filter), count)


@dataclasses.dataclass(frozen=True)
class IntegerDirect(Direct):
    """Follows `Rounding`, so its channels are words.

    Level 0 need not be stored as 0. So each panel of weights ends with the sums to start from, which take off what
    an input of zeros would give, and then with a vector of such zeros, for the padding.
    """

    packing: Packing

    @property
    def inputs(self) -> int:
        return self.channels * self.packing.parts

    @property
    def product_words(self) -> int:
        return self.rows.taps * self.row_words

    @property
    def panel_words(self) -> int:
        return self.product_words + self.tile.pitch + self.host.lanes

    def packer(self) -> Kernel:
        return IntegerPanels(self.host, self)

    def blank(self, weights: Pointer) -> Floats:
        return Floats.load(weights + (self.product_words + self.tile.pitch), self.host.lanes)

    def first_sums(self, tile: Tile, weights: Pointer) -> Sums:
        return tile.load(weights + self.product_words, 0, Words)

    def multiply(self, sums: Sums, a: Strided, b: Strided, terms: int, prefetcher: Prefetcher | None) -> None:
        accumulate(sums, a, b, terms, prefetcher, self.packing.dot)

    def put(self, sums: Sums, sink: Sink, row: Index, column: Index, filter: Index, weights: Pointer) -> None:
        results = [[Variable(total.value.to_floats()) for total in line] for line in sums]
        super().put(results, sink, row, column, filter, weights)


@dataclasses.dataclass(frozen=True)
class IntegerPanels(Panels):
    """Takes the weights of `PackedLevels`, and the grid."""

    link: IntegerDirect

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        return [packed_words(self.link.weights)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.link.parts, self._with_zeros)]

    def _with_zeros(self, task: Task, weights: Pointer, grid: Pointer, packed: Pointer) -> None:
        link, tile, lanes = self.link, self.link.tile._replace(rows=1), self.host.lanes
        panel = packed + task.index * link.panel_words
        first_sums, blank = panel + link.product_words, panel + (link.product_words + tile.pitch)
        self.copy_panel(task.index, weights, panel)
        _stored(link.packing, _zeros(link.packing, grid, lanes)).store(blank)
        sums, zeros = tile.sums(Words), Strided(blank, 0, 0)
        link.multiply(sums, zeros, Strided(panel, lanes, tile.pitch), link.terms, None)
        tile.store([[Variable(total.value * -1) for total in sums[0]]], first_sums, 0)


@dataclasses.dataclass(frozen=True)
class IntegerWinograd(Winograd):
    """On pairs, whose transforms fit in 16 bits. The sums wrap round, and come out as a multiple of the true ones."""

    sums_kind = Words

    def add_product(self, a: Words, b: Words, total: Words) -> Words:
        return Packing(self.host, 2).dot(a, b, total)

    def output(self, place: Pointer) -> Floats:
        """An odd factor has an inverse modulo 2³², and the rest is a shift."""
        multiple = self.tiling.transforms.multiple**2
        twos = multiple & -multiple
        total = Words.load(place, self.host.lanes) * pow(multiple // twos, -1, 1 << 32)
        return (total >> twos.bit_length() - 1).to_floats()
