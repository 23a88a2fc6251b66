"""The weights' gradient of a direct or a depthwise convolution, summed a band of rows at a time."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from jdarknet.kernels.kernel import Task, divisor_from, how_many
from jdarknet.kernels.language.scalars import Index, Pointer, Variable, loop
from jdarknet.kernels.language.vectors import Floats, fill
from jdarknet.kernels.nests.depthwise import Depthwise, member, side_by_side
from jdarknet.kernels.nests.direct import Direct
from jdarknet.kernels.nests.geometry import share, start_of
from jdarknet.kernels.nests.links import Link, Range, needs_copy, read_band
from jdarknet.kernels.nests.maps import Band, Source
from jdarknet.kernels.nests.sums import WeightGradient
from jdarknet.kernels.nests.tiles import Strided, Tile, accumulate, best_tile

_POSITIONS = 128  # in a band, at least, for each load and store of the sums
_TASKS = 16


@dataclasses.dataclass(frozen=True)
class _InBands(WeightGradient):
    source: Source
    link: Link  # the convolution

    @property
    def bands(self) -> int:
        """For each image."""
        return how_many(self.link.rows.outputs, max(how_many(_POSITIONS, self.link.columns.outputs), self.least_rows))

    @property
    def least_rows(self) -> int:
        """Enough that few rows are copied twice, if the cache has room."""
        rows, row_words = self.link.rows, self.source.width * self.source.channels
        return max(min(4 * (rows.span(1) - rows.stride), self.host.cache // (4 * rows.stride * row_words)), 1)

    @property
    def most_rows(self) -> int:
        return how_many(self.link.rows.outputs, self.bands)

    @property
    def chunks(self) -> int:
        return min(max(_TASKS // self.parts, 1), self.source.batch * self.bands)

    def each_band(self, task: Task, arrays: Sequence[Pointer], chunk: Index) -> Iterator[tuple[Band, Band, Range]]:
        """A loop over the chunk's bands of the input and of the cotangent, with the cotangent's rows."""
        link = self.link
        cotangent = Source.whole((self.source.batch, link.rows.outputs, link.columns.outputs, link.filters))
        for index in loop(*share(chunk, self.chunks, self.source.batch * self.bands)):
            image, rows = index // self.bands, share(index % self.bands, self.bands, link.rows.outputs)
            band, load = read_band(task, self.source, arrays[:-1], image, rows, self.most_rows, link)
            load()
            yield band, cotangent.in_place(arrays[-1], image), rows


@dataclasses.dataclass(frozen=True)
class DirectGradient(_InBands):
    """A tile is a few channels of one tap by a panel of filters, and its terms are positions."""

    link: Direct

    @property
    def shape(self) -> tuple[int, ...]:
        return self.link.rows.taps, self.link.columns.taps, self.link.depth, self.link.filters

    @property
    def runs(self) -> tuple[int, int]:
        """How many stretches of memory a row of the window is, and their length."""
        taps, depth = self.link.columns.taps, self.link.depth
        return (1, taps * depth) if self.link.is_contiguous else (taps, depth)

    @functools.cached_property
    def tile(self) -> Tile:
        return best_tile(self.host, self.runs[1], self.link.filters // self.link.groups)

    @property
    def tiles(self) -> int:
        """For each panel."""
        return self.link.rows.taps * self.runs[0] * how_many(self.runs[1], self.tile.rows)

    @property
    def panels(self) -> int:
        return self.tile.panels(self.link.filters, self.link.groups)

    @property
    def parts(self) -> int:
        fitting = max(self.host.cache // (3 * self.tiles * self.tile.rows * self.tile.pitch), 1)
        return divisor_from(how_many(self.panels, fitting), self.panels)

    def _each_tile(self, sums: Pointer) -> Iterator[tuple[Index, Index, Index, Pointer]]:
        """A loop over a panel's tiles: the row of the window, the run in it, the place in that, and the sums."""
        (runs, length), tile = self.runs, self.tile
        each = how_many(length, tile.rows)
        for index in loop(self.tiles):
            start = start_of(index % each, tile.rows, length)
            yield index // (runs * each), index // each % runs, start, sums + index * (tile.rows * tile.pitch)

    def sum_chunk(self, task: Task, arrays: Sequence[Pointer], chunk: Index, part: Index, result: Pointer) -> None:
        link, tile, panels = self.link, self.tile, self.panels // self.parts
        panel_words, width = self.tiles * tile.rows * tile.pitch, link.columns.outputs
        totals, compact = task.scratch(panels * panel_words), task.scratch(self.most_rows * width * tile.pitch)
        fill(totals, panels * panel_words, 0, tile.lanes)
        for x, g, (first, end) in self.each_band(task, arrays, chunk):
            step = link.columns.stride * x.pitch
            is_flat = link.rows.stride * x.row_pitch == width * step
            for panel in loop(panels):
                group, filter = tile.locate(part * panels + panel, link.filters, link.groups)
                terms = g.at(first) + filter
                if link.filters != tile.pitch or self.panels > 1:
                    tile.compact(terms, link.filters, (end - first) * width, compact)
                    terms = compact
                for tap, run, start, total in self._each_tile(totals + panel * panel_words):
                    sums = tile.load(total, tile.pitch)
                    for row in [first] if is_flat else loop(first, end):
                        line = row * link.rows.stride + tap * link.rows.dilation - link.rows.before
                        position = x.at(line, run * link.columns.dilation - link.columns.before)
                        a = Strided(position + (group * link.depth + start), 1, step)
                        b = Strided(terms + (row - first) * (width * tile.pitch), tile.lanes, tile.pitch)
                        accumulate(sums, a, b, (end - first) * width if is_flat else width)
                    tile.store(sums, total, tile.pitch)
        for panel in loop(panels):
            _, filter = tile.locate(part * panels + panel, link.filters, link.groups)
            self._write(totals + panel * panel_words, result + filter)

    def _write(self, totals: Pointer, result: Pointer) -> None:
        (runs, length), tile = self.runs, self.tile
        for tap, run, start, total in self._each_tile(totals):
            for row in loop(tile.rows):
                line = result + ((tap * runs + run) * length + start + row) * self.link.filters
                for first, count in tile.counts.items():
                    Floats.load(total + (row * tile.pitch + first), tile.lanes).store(line + first, count)


@dataclasses.dataclass(frozen=True)
class DepthwiseGradient(_InBands):
    """The sums of as many taps as fit in registers, for one vector of channels and one filter of each group."""

    link: Depthwise

    @property
    def shape(self) -> tuple[int, ...]:
        return self.link.rows.taps, self.link.columns.taps, self.link.depth, self.link.channels

    @property
    def parts(self) -> int:
        return 1

    @functools.cached_property
    def positions(self) -> int:
        """In one vector."""
        link = self.link
        positions = side_by_side(link, link.pitch if needs_copy(self.source, link) else self.source.pieces[0].pitch)
        return 1 if link.columns.outputs % positions else positions

    def sum_chunk(self, task: Task, arrays: Sequence[Pointer], chunk: Index, part: Index, result: Pointer) -> None:
        lanes, (height, width, depth, channels) = self.host.lanes, self.shape
        vectors, at_once = how_many(channels, lanes), height if height * width <= self.host.registers - 3 else 1
        totals = task.scratch(vectors * height * width * depth * lanes)  # in that order
        fill(totals, vectors * height * width * depth * lanes, 0, lanes)
        for x, g, rows in self.each_band(task, arrays, chunk):
            for index in loop(vectors * height // at_once):
                channel, top = start_of(index * at_once // height, lanes, channels), index * at_once % height
                for filter in range(depth):
                    first = totals + (index * (at_once * width * depth) + filter) * lanes
                    places = [first + tap * depth * lanes for tap in range(at_once * width)]
                    sums = [Variable(Floats.load(place, lanes)) for place in places]
                    self._add(sums, x, g, rows, top, channel, filter)
                    for place, total in zip(places, sums):
                        total.value.store(place)
        for index in loop(vectors * height * width):
            channel, tap = start_of(index // (height * width), lanes, channels), index % (height * width)
            by_filter = [Floats.load(totals + (index * depth + filter) * lanes, lanes) for filter in range(depth)]
            for row, value in enumerate(_transposed_groups(by_filter)):
                self._folded(value).store(result + ((tap * depth + row) * channels + channel), min(channels, lanes))

    def _add(
        self, sums: list[Variable], x: Band, g: Band, rows: Range, top: Index, channel: Index, filter: int
    ) -> None:
        """The sums are those of whole rows of the window, from `top` on."""
        link, lanes, positions = self.link, self.host.lanes, self.positions
        count = min(positions * link.channels, lanes)
        for row in loop(*rows):
            line = row * link.rows.stride + top * link.rows.dilation - link.rows.before
            for step in loop(link.columns.outputs // positions):
                cotangent = member(Floats.load(g.at(row, step * positions) + channel, lanes, count), filter, link.depth)
                corner = x.at(line, step * (positions * link.columns.stride) - link.columns.before) + channel
                for tap, total in enumerate(sums):
                    i, j = divmod(tap, link.columns.taps)
                    offset = i * link.rows.dilation * x.row_pitch + j * link.columns.dilation * x.pitch
                    total.value = Floats.load(corner + offset, lanes, count).fma(cotangent, total.value)

    def _folded(self, value: Floats) -> Floats:
        """The sum of the positions that lie side by side in it."""
        while value.lanes * self.positions > self.host.lanes:
            half = value.lanes // 2
            value = value.shuffled(range(half)) + value.shuffled(range(half, 2 * half))
        return value


def _transposed_groups(rows: Sequence[Floats]) -> Iterator[Floats]:
    """Transposes each of the squares that the vectors make, side by side."""
    side, lanes = len(rows), rows[0].lanes
    for column in range(side):
        value = rows[0]
        for index, row in enumerate(rows):
            order = (lanes + lane - index + column if lane % side == index else lane for lane in range(lanes))
            value = value.shuffled(order, row)
        yield value
