"""Convolution with the plain number of products: a run of positions by a panel of filters at a time."""

import dataclasses
import functools
from collections.abc import Sequence

import jax

from jdarknet.kernels.host import LINE
from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, how_many
from jdarknet.kernels.language.scalars import Index, Pointer, loop
from jdarknet.kernels.nests.geometry import Phase, starts
from jdarknet.kernels.nests.links import Link, Range
from jdarknet.kernels.nests.maps import Band, Sink
from jdarknet.kernels.nests.tiles import Prefetcher, Strided, Sums, Tile, accumulate, best_tile


@dataclasses.dataclass(frozen=True)
class Direct(Link):
    """Its weights come from `packer`, as [panels, rows of taps, columns of taps, channels, filters in a panel]."""

    groups: int

    @functools.cached_property
    def tile(self) -> Tile:
        return best_tile(self.host, how_many(self.columns.outputs, self.columns.spread), self.filters // self.groups)

    @property
    def pitch(self) -> int:
        """Positions that lie a multiple of 4 KB apart would compete for one set of the first-level cache."""
        collides = self.channels * self.columns.stride % 1024 == 0 and self.tile.rows > 7
        return self.channels + LINE * collides

    @property
    def depth(self) -> int:
        """The channels that a filter reads."""
        return self.channels // self.groups

    @property
    def terms(self) -> int:
        return self.rows.taps * self.columns.taps * self.depth

    @property
    def is_contiguous(self) -> bool:
        """Whether a row of the window is one stretch of memory."""
        is_dense = self.columns.dilation == 1 and self.pitch == self.channels
        return self.groups == self.columns.spread == 1 and (is_dense or self.columns.taps == 1)

    @property
    def row_words(self) -> int:
        """In a panel's weights, for one row of the window."""
        return self.columns.taps * self.depth * self.tile.pitch

    @property
    def panel_words(self) -> int:
        return self.rows.taps * self.row_words

    @property
    def parts(self) -> int:
        return self.tile.panels(self.filters, self.groups)

    @property
    def weights(self) -> int:
        return self.parts * self.panel_words

    @property
    def cycles(self) -> float:
        terms = self.terms / (self.rows.spread * self.columns.spread)
        row = self.groups * self.tile.cycles(self.columns.outputs, self.filters // self.groups)
        return self.rows.outputs * row * (terms + 4)

    def packer(self) -> Kernel | None:
        return None if self.filters == self.tile.pitch and self.parts == 1 else Panels(self.host, self)

    def locate(self, panel: Index) -> tuple[Index, Index]:
        """A panel's first channel and its first filter."""
        group, filter = self.tile.locate(panel, self.filters, self.groups)
        return group * self.depth, filter

    def compute(self, band: Band, rows: Range, parts: Range, weights: Pointer, sink: Sink) -> None:
        is_heavy, prefetcher = self.weights >= self.host.cache // 8, None
        if band.upcoming and not is_heavy:
            prefetcher = self._prefetcher(band.upcoming.start, band.upcoming.words, band.upcoming.rows * self.parts)
        for panel in loop(*parts):
            (channel, filter), own = self.locate(panel), weights + panel * self.panel_words
            if is_heavy:
                prefetcher = self._prefetcher(own + self.panel_words, self.panel_words, min(self.rows.outputs, 6))
            for row in loop(*rows):
                for phase in self.columns.phases():
                    tile = self.tile._replace(rows=min(self.tile.rows, len(phase.outputs)))
                    for start in starts(len(phase.outputs), tile.rows):
                        sums = self.first_sums(tile, own)
                        for tap, line in self.rows.reads(row):
                            a = band.at(line, start * self.columns.stride + phase.inputs.start) + channel
                            self.add_row(sums, phase, a, band.pitch, own + tap * self.row_words, prefetcher)
                        self.put(sums, sink, row, phase.outputs.start + start * phase.outputs.step, filter, own)

    def _prefetcher(self, start: Pointer, words: int, rows: int) -> Prefetcher:
        """Fetches so many words in the time that so many rows of one panel take."""
        tiles = rows * how_many(self.columns.outputs, self.tile.rows)
        terms = self.panel_words // (self.tile.pitch * self.rows.spread * self.columns.spread)
        return Prefetcher(start, words, tiles * max(terms, 1))

    def first_sums(self, tile: Tile, weights: Pointer) -> Sums:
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
        self.copy_panel(task.index, weights, packed + task.index * self.link.panel_words)

    def copy_panel(self, panel: Index, weights: Pointer, to: Pointer) -> None:
        link, (_, filter) = self.link, self.link.locate(panel)
        link.tile.compact(weights + filter, link.filters, link.terms, to)
