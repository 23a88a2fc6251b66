"""Convolution with the plain number of products: a run of positions by a panel of filters at a time."""

import dataclasses
import functools
from collections.abc import Sequence

import jax

from jdarknet.kernels.bands import Link, Range
from jdarknet.kernels.geometry import Phase, start_of, starts
from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, how_many
from jdarknet.kernels.language import Index, Pointer, Variable, loop, select
from jdarknet.kernels.maps import Band, Sink
from jdarknet.kernels.tiles import Prefetcher, Strided, Tile, accumulate, best_tile
from jdarknet.kernels.vectors import Floats

Sums = list[list[Variable]]


@dataclasses.dataclass(frozen=True)
class Direct(Link):
    """Its weights come from `packer`, as [panels, rows of taps, columns of taps, channels, filters in a panel]."""

    groups: int

    @functools.cached_property
    def tile(self) -> Tile:
        # Rows that lie a multiple of 4 KB apart compete for one set of the first-level cache.
        collides = self.channels * self.columns.stride % 1024 == 0
        positions = how_many(self.columns.outputs, self.columns.spread)
        return best_tile(self.host, positions, self.filters // self.groups, *[7] * collides)

    @property
    def depth(self) -> int:
        """The channels that a filter reads."""
        return self.channels // self.groups

    @property
    def is_contiguous(self) -> bool:
        """Whether a row of the window is one stretch of memory."""
        return self.groups == self.columns.spread == 1 and (self.columns.dilation == 1 or self.columns.taps == 1)

    @property
    def row_words(self) -> int:
        """In a panel's weights, for one row of the window."""
        return self.columns.taps * self.depth * self.tile.pitch

    @property
    def panel_words(self) -> int:
        return self.rows.taps * self.row_words

    @property
    def parts(self) -> int:
        return self.groups * how_many(self.filters // self.groups, self.tile.width)

    @property
    def weights(self) -> int:
        return self.parts * self.panel_words

    @property
    def cycles(self) -> float:
        terms = self.rows.taps * self.columns.taps * self.depth / (self.rows.spread * self.columns.spread)
        row = self.groups * self.tile.cycles(self.columns.outputs, self.filters // self.groups)
        return self.rows.outputs * row * (terms + 4)

    def packer(self) -> Kernel | None:
        """What turns HWIO weights into those that it takes; None if they are the same."""
        return None if self.filters == self.tile.pitch and self.parts == 1 else Panels(self.host, self)

    def locate(self, panel: Index) -> tuple[Index, Index]:
        """A panel's first channel and its first filter."""
        each, filters = self.parts // self.groups, self.filters // self.groups
        group = panel // each
        return group * self.depth, group * filters + start_of(panel % each, self.tile.width, filters)

    def compute(self, band: Band, rows: Range, parts: Range, weights: Pointer, sink: Sink) -> None:
        for panel in loop(*parts):
            (channel, filter), own = self.locate(panel), weights + panel * self.panel_words
            prefetcher = self._prefetcher(own + self.panel_words, rows)
            for row in loop(*rows):
                for phase in self.columns.phases():
                    tile = self.tile._replace(rows=min(self.tile.rows, len(phase.outputs)))
                    for start in starts(len(phase.outputs), tile.rows):
                        sums = self.zeros(tile)
                        for tap, line in self.rows.reads(row):
                            a = band.at(line, start * self.columns.stride + phase.inputs.start) + channel
                            self.add_row(sums, phase, a, band.pitch, own + tap * self.row_words, prefetcher)
                        self.put(sums, sink, row, phase.outputs.start + start * phase.outputs.step, filter, own)

    def _prefetcher(self, following: Pointer, rows: Range) -> Prefetcher | None:
        """Fetches the next panel in the time that a few rows take."""
        if self.weights < self.host.cache // 8:
            return None
        tiles = min(self.rows.outputs, 6) * how_many(self.columns.outputs, self.tile.rows)
        return Prefetcher(following, self.panel_words, tiles * self.panel_words // self.tile.pitch)

    def zeros(self, tile: Tile) -> Sums:
        return tile.sums()

    def multiply(self, sums: Sums, a: Strided, b: Strided, terms: int, prefetcher: Prefetcher | None) -> None:
        accumulate(sums, a, b, terms, prefetcher)

    def add_row(self, sums: Sums, phase: Phase, x: Pointer, pitch: int, w: Pointer, ahead: Prefetcher | None) -> None:
        """Adds the products for one row of the window."""
        taps = len(phase.taps)
        runs, terms = (1, taps * self.depth) if self.is_contiguous else (taps, self.depth)
        for run in loop(runs):
            tap = run * phase.taps.step + phase.taps.start
            a = Strided(x + run * (phase.inputs.step * pitch), self.columns.stride * pitch, 1)
            b = Strided(w + tap * (self.depth * self.tile.pitch), self.host.lanes, self.tile.pitch)
            self.multiply(sums, a, b, terms, ahead)

    def put(self, sums: Sums, sink: Sink, row: Index, column: Index, filter: Index, weights: Pointer) -> None:
        for vector, (first, count) in enumerate(self.tile.counts.items()):
            sink.put(row, column, filter + first, [line[vector].value for line in sums], self.columns.spread, count)


@dataclasses.dataclass(frozen=True)
class Panels(Kernel):
    """HWIO weights in the order in which a direct convolution reads them."""

    link: Direct

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        return [floats(self.link.weights)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.link.parts, self._body)]

    def _body(self, task: Task, weights: Pointer, packed: Pointer) -> None:
        link, tile = self.link, self.link.tile
        source, destination = weights + link.locate(task.index)[1], packed + task.index * link.panel_words
        for term in loop(link.panel_words // tile.pitch):
            for first, count in tile.counts.items():
                vector = Floats.load(source + (term * link.filters + first), tile.lanes, count)
                vector.store(destination + (term * tile.pitch + first))


@dataclasses.dataclass(frozen=True)
class Narrow(Direct):
    """For filters that would fill half or a quarter of a vector: each takes that many lanes, and as many terms at once.

    Adding the lanes up at the end also brings neighbouring positions into one vector.
    """

    @staticmethod
    def suits(link: Direct) -> bool:
        together = link.host.lanes / link.filters
        terms = link.columns.taps * link.depth
        return together in (2, 4) and link.is_contiguous and min(terms, link.columns.outputs) >= together

    @property
    def together(self) -> int:
        return self.host.lanes // self.filters

    @functools.cached_property
    def tile(self) -> Tile:
        lanes, width = self.host.lanes, self.columns.outputs
        heights = range(self.together, min(width, self.host.registers // 2 + 4) + 1, self.together)
        return min((Tile(rows, lanes, lanes) for rows in heights), key=lambda tile: tile.cycles(width, lanes))

    @property
    def row_words(self) -> int:
        return how_many(self.columns.taps * self.depth, self.together) * self.host.lanes

    @property
    def cycles(self) -> float:
        return super().cycles / self.together

    def packer(self) -> Kernel:
        return Interleaved(self.host, self)

    def add_row(self, sums: Sums, phase: Phase, x: Pointer, pitch: int, w: Pointer, ahead: Prefetcher | None) -> None:
        terms, lanes, together = self.columns.taps * self.depth, self.host.lanes, self.together
        a, b = Strided(x, self.columns.stride * pitch, together), Strided(w, lanes, lanes)
        accumulate(sums, a, b, terms // together, together=together)
        if terms % together:  # the last step overlaps the one before it
            a, b = a._replace(start=x + (terms - together)), b._replace(start=w + terms // together * lanes)
            accumulate(sums, a, b, 1, together=together)

    def put(self, sums: Sums, sink: Sink, row: Index, column: Index, filter: Index, weights: Pointer) -> None:
        values, lanes = [line[0].value for line in sums], self.host.lanes
        while len(values) * self.together > len(sums):
            pairs = zip(values[::2], values[1::2])
            values = [a.shuffled(range(0, 2 * lanes, 2), b) + a.shuffled(range(1, 2 * lanes, 2), b) for a, b in pairs]
        sink.put(row, column, 0, values, self.together, lanes)


@dataclasses.dataclass(frozen=True)
class Interleaved(Kernel):
    """HWIO weights as [rows of taps, steps, filters, terms in a step]. A term that two steps cover counts once."""

    link: Narrow

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        return [floats(self.link.weights)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(1, self._body)]

    def _body(self, task: Task, weights: Pointer, packed: Pointer) -> None:
        link, together = self.link, self.link.together
        terms, steps = link.columns.taps * link.depth, link.row_words // self.host.lanes
        for word in loop(link.weights):
            row, step, lane = word // link.row_words, word // self.host.lanes % steps, word % self.host.lanes
            term = start_of(step, together, terms) + lane % together
            weight = Floats.load(weights + ((row * terms + term) * link.filters + lane // together), 1)
            select(term >= step * together, weight, weight.lift(0)).store(packed + word)
