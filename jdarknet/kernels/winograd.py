"""Winograd's convolution: transform a block of tiles, multiply at each point, and transform back, all in cache."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence

import jax

from jdarknet.kernels.elementary import maximum
from jdarknet.kernels.geometry import Axis, share, start_of, starts
from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, how_many, rounded_up
from jdarknet.kernels.language import Index, Pointer, loop, minimum, on_stack, when
from jdarknet.kernels.maps import Sink, Source, Tail
from jdarknet.kernels.tiles import Prefetcher, Strided, Tile, accumulate, best_tile
from jdarknet.kernels.transforms import Points, Reader, Tiling, transformed, transforms, zeros
from jdarknet.kernels.vectors import Floats

TUNE = lambda name, default: float(os.environ.get(name, default))
_WORDS_A_CYCLE = TUNE("WAC", 1.3)  # of weights, that one core streams from memory


@dataclasses.dataclass(frozen=True)
class Winograd(Kernel):
    """Takes the source's pieces, weights from `packer`, and the tail's operands. Strides must be 1."""

    source: Source
    rows: Axis
    columns: Axis
    filters: int
    tail: Tail
    side: int  # of a tile of outputs
    pool: int = 1  # the size and stride of a maxpool after the tail, which must divide `side`

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.source.batch, self.rows.outputs, self.columns.outputs, self.side)

    @property
    def points(self) -> int:
        return (self.side + self.rows.taps - 1) ** 2

    @functools.cached_property
    def tile(self) -> Tile:
        """Its rows are tiles of the map."""
        return best_tile(self.host, self.tiling.count, self.filters)

    @property
    def panels(self) -> int:
        return how_many(self.filters, self.tile.width)

    @property
    def point_words(self) -> int:
        """Of weights, for one panel at one point."""
        return self.source.channels * self.tile.pitch

    @property
    def weights(self) -> int:
        return self.panels * self.points * self.point_words

    @property
    def cycles(self) -> float:
        """An estimate. The weights stream in while products are made."""
        tiles, channels = self.tiling.count, self.source.channels
        products = self.points * channels * self.tile.cycles(tiles, self.filters)
        transforming = 3 * self.points * tiles * (channels + self.filters) / self.host.lanes
        return max(products, self.weights / _WORDS_A_CYCLE) + transforming

    @functools.cached_property
    def blocks(self) -> int:
        """Each reads all the weights. If those stay in cache, so should a block; if not, a large one saves more."""
        groups, cache = how_many(self.tiling.count, self.tile.rows), self.host.cache
        each = self.points * (self.source.channels + self.tile.pitch)
        tiles = cache * TUNE("WF", .25) / each if self.weights <= cache * .6 else max(cache * TUNE("WG", .6) / each, TUNE("WT", 48))
        if self.tiling.count <= 1.4 * tiles and self.panels > 1:
            return 1
        return min(rounded_up(how_many(groups, max(round(tiles / self.tile.rows), 1)), 2), groups)

    def packer(self) -> Kernel:
        return TransformedWeights(self.host, self.rows.taps, self.source.channels, self.filters, self.side, self.tile._replace(rows=1))

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        size = self.rows.outputs // self.pool, self.columns.outputs // self.pool
        return [floats(self.source.batch, *size, self.filters)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.blocks * self.panels, self._body)]

    def _body(self, task: Task, *pointers: Pointer) -> None:
        count, tile = len(self.source.pieces), self.tile
        arrays, (weights, *operands, result) = pointers[:count], pointers[count:]
        block, panel = task.index // self.panels, task.index % self.panels
        all_groups = how_many(self.tiling.count, tile.rows)
        groups, most_groups = share(block, self.blocks, all_groups), how_many(all_groups, self.blocks)
        first, end = groups[0] * tile.rows, minimum(groups[1] * tile.rows, self.tiling.count)
        inputs = Points.of(task, self.points, most_groups * tile.rows, self.source.channels)
        products = Points.of(task, self.points, most_groups * tile.rows, tile.pitch)
        blank = zeros(task, self.source.channels, self.host.lanes)

        with when(task.begins_group(self.panels)):
            matrix = transforms(self.side, self.rows.taps).inputs
            for array, (piece, channel) in zip(arrays, self.source.placed()):
                reader = Reader(self.source, piece, array, blank, matrix, self.host.lanes)
                for index in loop(first, end):
                    image, row, column = self.tiling.locate(index)
                    to = inputs.at(0, index - first) + channel
                    reader.write(image, row - self.rows.before, column - self.columns.before, to, inputs.point_pitch)

        for point in loop(self.points):
            own = weights + (panel * self.points + point) * self.point_words
            prefetcher = self._prefetcher(own, most_groups)
            for group in loop(groups[1] - groups[0]):
                sums = tile.sums()
                a, b = Strided(inputs.at(point, group * tile.rows), inputs.pitch, 1), Strided(own, tile.lanes, tile.pitch)
                accumulate(sums, a, b, self.source.channels, prefetcher)
                tile.store(sums, products.at(point, group * tile.rows), products.pitch)

        filter = start_of(panel, tile.width, self.filters)
        for index in loop(first, end):
            image, row, column = self.tiling.locate(index)
            band = Source.whole(self.results()[0].shape).in_place(result, image)
            sink = Sink(band, self.tail, operands, image, (self.rows.outputs, self.columns.outputs))
            for lane in starts(tile.width, tile.lanes):
                self._finish(products.at(0, index - first) + lane, products.point_pitch, sink, row, column, filter + lane)

    def _prefetcher(self, own: Pointer, groups: int) -> Prefetcher | None:
        if self.weights <= self.host.cache * TUNE("WP", .25):
            return None
        return Prefetcher(own + max(self.point_words, int(TUNE("WD", 0))), self.point_words, groups * self.source.channels)

    def _finish(self, products: Pointer, pitch: int, sink: Sink, row: Index, column: Index, filter: Index) -> None:
        """One vector of filters of one tile."""
        lanes, pool, matrix = self.host.lanes, self.pool, transforms(self.side, self.rows.taps).outputs
        points = range(matrix.shape[1])
        square = ([Floats.load(products + (i * len(points) + j) * pitch, lanes) for j in points] for i in points)
        outputs = on_stack(f"[{self.side**2 * lanes} x float], align 64")
        for i, j, value in transformed(matrix, square):
            value.store(outputs + (i * self.side + j) * lanes)
        cursor = sink.cursor(row, column, filter, lanes, lanes)
        corner = sink.band.at(row // pool, column // pool) + filter
        # A short tail is written out for each output, which then needs no place on the stack.
        is_long = self.tail.formula.is_long
        for i in loop(self.side // pool) if is_long else range(self.side // pool):
            for j in range(self.side // pool):
                with when((row + i * pool < self.rows.outputs) & (column + j * pool < self.columns.outputs)):
                    places = [(i * pool + u, j * pool + v) for u, v in itertools.product(range(pool), repeat=2)]
                    values = (
                        cursor.finished(Floats.load(outputs + (u * self.side + v) * lanes, lanes), u * self.columns.outputs + v)
                        for u, v in places
                    )
                    functools.reduce(maximum, values).store(corner + (i * sink.band.row_pitch + j * self.filters))


@dataclasses.dataclass(frozen=True)
class TransformedWeights(Kernel):
    """HWIO weights as [panels, points, channels, filters in a panel]."""

    taps: int
    channels: int
    filters: int
    side: int
    tile: Tile

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        points = (self.side + self.taps - 1) ** 2
        return [floats(how_many(self.filters, self.tile.width), points, self.channels, self.tile.pitch)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.results()[0].shape[0], self._body)]

    def _body(self, task: Task, weights: Pointer, packed: Pointer) -> None:
        tile, taps, matrix = self.tile, range(self.taps), transforms(self.side, self.taps).weights
        point_words = self.channels * tile.pitch
        source = weights + start_of(task.index, tile.width, self.filters)
        panel = packed + task.index * (len(matrix) ** 2 * point_words)
        for channel in loop(self.channels):
            for lane in starts(tile.width, tile.lanes):
                corner, to = source + (channel * self.filters + lane), panel + (channel * tile.pitch + lane)
                each = self.channels * self.filters
                square = ([Floats.load(corner + (i * self.taps + j) * each, tile.lanes) for j in taps] for i in taps)
                for i, j, value in transformed(matrix, square):
                    value.store(to + (i * len(matrix) + j) * point_words)
