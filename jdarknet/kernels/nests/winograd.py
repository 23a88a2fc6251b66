"""Winograd's convolution: transform a block of tiles, multiply at each point, and transform back, all in cache."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import jax

from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, how_many, packed_words, rounded_up
from jdarknet.kernels.language.elementary import maximum
from jdarknet.kernels.language.scalars import Index, Pointer, loop, minimum, on_stack, when
from jdarknet.kernels.language.vectors import Floats, Kind, fill
from jdarknet.kernels.nests.geometry import share, start_of, starts
from jdarknet.kernels.nests.maps import Piece, Sink, Source, Tail
from jdarknet.kernels.nests.tiles import Prefetcher, Strided, Tile, accumulate, best_tile
from jdarknet.kernels.nests.tiling import Points, Tiling, zeros
from jdarknet.kernels.nests.transforms import square, transform

_WORDS_A_CYCLE = 1.3  # of weights, that one core streams from memory
_LAST_CACHE = 4 << 20  # words of weights that can be read again without going to memory


@dataclasses.dataclass(frozen=True)
class Winograd(Kernel):
    """Takes the source's pieces, weights from `packer`, and the tail's operands."""

    sums_kind: ClassVar[Kind] = Floats

    source: Source
    tiling: Tiling
    filters: int
    tail: Tail
    pool: int = 1  # the size and stride of a maxpool after the tail, which must divide the side of a tile

    @functools.cached_property
    def tile(self) -> Tile:
        """Of the products. Its rows are a group of the map's tiles."""
        return best_tile(self.host, self.tiling.tiles, self.filters)

    @property
    def groups(self) -> int:
        return how_many(self.tiling.tiles, self.tile.rows)

    @property
    def panels(self) -> int:
        return how_many(self.filters, self.tile.width)

    @property
    def point_words(self) -> int:
        """Of weights, for one panel at one point."""
        return self.source.channels * self.tile.pitch

    @property
    def weights(self) -> int:
        return self.panels * self.tiling.points * self.point_words

    @property
    def cycles(self) -> float:
        """An estimate. The weights stream in while products are made."""
        tiles, points, channels = self.tiling.tiles, self.tiling.points, self.source.channels
        products = points * channels * self.tile.cycles(tiles, self.filters)
        transforming = 3 * points * tiles * (channels + self.filters) / self.host.lanes
        return max(products, self.weights / _WORDS_A_CYCLE) + transforming

    @functools.cached_property
    def blocks(self) -> int:
        """Each reads all the weights: so the further away those are, the more tiles it takes."""
        cache, each = self.host.cache, self.tiling.points * (self.source.channels + self.tile.pitch)
        if self.weights <= 0.6 * cache:
            tiles = cache / 8 / each
        else:
            tiles = max(cache / 3 / each, 24 if self.weights <= _LAST_CACHE else 48)
        if self.tiling.tiles <= 1.4 * tiles and self.panels > 1:
            return 1
        blocks = how_many(self.groups, max(round(tiles / self.tile.rows), 1))
        return min(rounded_up(blocks, 2), self.groups)

    def packer(self) -> Kernel:
        window, panel = self.tiling.rows._replace(size=0, outputs=0), self.tile._replace(rows=1)
        tiling = self.tiling._replace(batch=0, rows=window, columns=window)  # for any size of map
        return TransformedWeights(self.host, tiling, self.source.channels, self.filters, panel)

    def add_product(self, a: Any, b: Any, total: Any) -> Any:
        return a.fma(b, total)

    def output(self, place: Pointer) -> Floats:
        """Reads a vector that the last transform has stored."""
        return Floats.load(place, self.host.lanes)

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        batch, rows, columns, *_ = self.tiling
        return [floats(batch, rows.outputs // self.pool, columns.outputs // self.pool, self.filters)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.blocks * self.panels, self._body)]

    def _body(self, task: Task, *pointers: Pointer) -> None:
        tiling, tile, points = self.tiling, self.tile, self.tiling.points
        weights, *operands, result = pointers[self.source.operands :]
        panel, (first_group, end_group) = (
            task.index % self.panels,
            share(task.index // self.panels, self.blocks, self.groups),
        )
        first, end = first_group * tile.rows, minimum(end_group * tile.rows, tiling.tiles)
        filter, most_tiles = start_of(panel, tile.width, self.filters), how_many(self.groups, self.blocks) * tile.rows
        inputs, products = (Points.of(task, points, most_tiles, width) for width in (self.source.channels, tile.pitch))
        blank = zeros(task, self.source.channels, tile.lanes)
        read = [tiling.of_inputs(self.source, stored) for stored in self.source.stored(pointers)]
        written = tiling.of_outputs(Piece(self.filters, 0, tile.width), result + filter)

        with when(task.begins_group(self.panels)):
            for squares in read:
                for index in loop(end - first):
                    place = inputs.at(0, index) + squares.stored.place
                    squares.transform(first + index, blank, place, inputs.point_pitch, tile.lanes)
        for point in loop(points):
            # While the products are made, the next block's inputs come in, and the lines that this task will write.
            for index in loop(*share(panel * points + point, self.panels * points, end - first)):
                for squares in read:
                    squares.prefetch(end + index)
            for index in loop(*share(point, points, end - first)) if self.pool == 1 else ():
                written.prefetch(first + index)
            own = weights + (panel * points + point) * self.point_words
            self._multiply(inputs, own, products, point, end_group - first_group)
        for index in loop(end - first):
            image, row, column = tiling.outputs(first + index)
            band = Source.whole(self.results()[0].shape).in_place(result, image)
            sink = Sink(band, self.tail, operands, image, (tiling.rows.outputs, tiling.columns.outputs, self.filters))
            for lane in starts(tile.width, tile.lanes):
                self._finish(products.at(0, index) + lane, products.point_pitch, sink, row, column, filter + lane)

    def _multiply(self, inputs: Points, weights: Pointer, products: Points, point: Index, groups: Index) -> None:
        tile, channels, prefetcher = self.tile, self.source.channels, None
        if self.weights > self.host.cache // 4:
            terms = how_many(self.groups, self.blocks) * channels
            prefetcher = Prefetcher(weights + self.point_words, self.point_words, terms)
        for group in loop(groups):
            sums, a = tile.sums(self.sums_kind), Strided(inputs.at(point, group * tile.rows), inputs.pitch, 1)
            accumulate(sums, a, Strided(weights, tile.lanes, tile.pitch), channels, prefetcher, self.add_product)
            tile.store(sums, products.at(point, group * tile.rows), products.pitch)

    def _finish(self, products: Pointer, pitch: int, sink: Sink, row: Index, column: Index, filter: Index) -> None:
        """One vector of filters of one tile."""
        lanes, pool, side, matrix = self.host.lanes, self.pool, self.tiling.side, self.tiling.transforms.outputs
        (height, width, _), outputs = sink.shape, on_stack(f"[{side * side * lanes} x float], align 64")
        transform(matrix, square(products, matrix.shape[1], pitch, lanes), outputs, lanes, self.sums_kind)
        cursor = sink.cursor(row, column, filter, lanes, lanes)
        corner = sink.band._replace(origin=sink.band.at(row // pool, column // pool) + filter)

        def finished(i: Index, j: Index) -> Floats:
            return cursor.finished(self.output(outputs + (i * side + j) * lanes), i * width + j)

        # A short tail is written out for each output, and those then stay in registers.
        for i in loop(side // pool) if self.tail.formula.is_long else range(side // pool):
            for j in range(side // pool):
                with when((row + i * pool < height) & (column + j * pool < width)):
                    values = (finished(i * pool + u, j * pool + v) for u in range(pool) for v in range(pool))
                    functools.reduce(maximum, values).store(corner.at(i, j))


@dataclasses.dataclass(frozen=True)
class TransformedWeights(Kernel):
    """HWIO weights as [panels, points, channels, filters in a panel]."""

    tiling: Tiling
    channels: int
    filters: int
    panel: Tile

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        array = floats if self.tiling.kind is Floats else packed_words
        return [array(how_many(self.filters, self.panel.width), self.tiling.points, self.channels, self.panel.pitch)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.results()[0].shape[0], self._body)]

    def _body(self, task: Task, weights: Pointer, packed: Pointer) -> None:
        panel, matrix = self.panel, self.tiling.transforms.weights
        source, point_words = weights + start_of(task.index, panel.width, self.filters), self.channels * panel.pitch
        destination = packed + task.index * (len(matrix) ** 2 * point_words)
        for channel in loop(self.channels):
            for point in loop(len(matrix) ** 2 if panel.width < panel.pitch else 0):
                spare = destination + (point * point_words + channel * panel.pitch + panel.width)
                fill(spare, panel.pitch - panel.width, 0, panel.lanes)
            for lane in starts(panel.width, panel.lanes):
                corner = source + (channel * self.filters + lane)
                taps = square(corner, self.tiling.rows.taps, self.channels * self.filters, panel.lanes)
                transform(matrix, taps, destination + (channel * panel.pitch + lane), point_words, self.tiling.kind)
