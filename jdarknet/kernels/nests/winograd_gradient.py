"""The weights' gradient through Winograd's transforms: at each point, a product whose terms are tiles."""

import dataclasses
import functools
import math
from collections.abc import Sequence

from jdarknet.kernels.kernel import Task, how_many, power_of_two, rounded_up
from jdarknet.kernels.language.scalars import Bool, Index, Pointer, loop, select
from jdarknet.kernels.nests.geometry import share, start_of, starts
from jdarknet.kernels.nests.maps import Piece, Source
from jdarknet.kernels.nests.sums import WeightGradient
from jdarknet.kernels.nests.tiles import Strided, Tile, accumulate, best_tile
from jdarknet.kernels.nests.tiling import Points, Tiling, zeros
from jdarknet.kernels.nests.transforms import square, transform

_MOST_CHANNELS = 128  # and filters, of a task. More would transform less often, but keep the sums further away
_TASKS = 8


@dataclasses.dataclass(frozen=True)
class WinogradGradient(WeightGradient):
    """The source must be one piece."""

    source: Source
    tiling: Tiling
    filters: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tiling.rows.taps, self.tiling.columns.taps, self.source.channels, self.filters

    @functools.cached_property
    def part_shape(self) -> tuple[int, ...]:
        """The channels and the filters of one task."""
        sizes = (rounded_up(how_many(n, how_many(n, _MOST_CHANNELS)), self.host.lanes) for n in self.shape[2:])
        return tuple(map(min, sizes, self.shape[2:]))

    @functools.cached_property
    def tile(self) -> Tile:
        return best_tile(self.host, *self.part_shape)

    @property
    def totals_shape(self) -> tuple[int, int]:
        """In whole tiles. Sums past the last channel or filter are made of stale scratch memory, and never read."""
        return rounded_up(self.part_shape[0], self.tile.rows), rounded_up(self.part_shape[1], self.tile.pitch)

    @property
    def parts(self) -> int:
        return math.prod(map(how_many, self.shape[2:], self.part_shape))

    @property
    def most_tiles(self) -> int:
        """In a block. The sums are loaded and stored once for each."""
        return 32 if math.prod(self.part_shape) <= 64 * 64 else 64

    @property
    def chunks(self) -> int:
        return min(how_many(_TASKS, self.parts), power_of_two(how_many(self.tiling.tiles, 2 * self.most_tiles)))

    def sum_chunk(self, task: Task, arrays: Sequence[Pointer], chunk: Index, part: Index, result: Pointer) -> None:
        (channels, filters), tiling, lanes = self.part_shape, self.tiling, self.host.lanes
        channel = start_of(part // how_many(self.filters, filters), channels, self.source.channels)
        filter = start_of(part % how_many(self.filters, filters), filters, self.filters)
        x = tiling.of_inputs(self.source, next(self.source.stored(arrays)).narrowed(channel, channels))
        g = tiling.of_outputs(Piece(self.filters, 0, filters), arrays[-1] + filter)
        factors = [Points.of(task, tiling.points, self.most_tiles, size) for size in self.totals_shape]
        totals = Points.of(task, tiling.points, *self.totals_shape)
        blank = zeros(task, max(channels, self.tile.rows * totals.pitch), lanes)

        blocks = rounded_up(how_many(tiling.tiles, self.most_tiles), self.chunks)
        first_block, end_block = share(chunk, self.chunks, blocks)
        for block in loop(first_block, end_block):
            first, end = share(block, blocks, tiling.tiles)
            for index in loop(end - first):
                for squares, points in zip((x, g), factors):
                    squares.transform(first + index, blank, points.at(0, index), points.point_pitch, lanes)
            for point in loop(tiling.points):
                for index in loop(*share(point, tiling.points, end - first)):
                    x.prefetch(end + index)
                    g.prefetch(end + index)
                self._add(totals, factors, point, end - first, block.equals(first_block), blank)

        matrix, corner = tiling.transforms.weights.T, result + (channel * self.filters + filter)
        for row in loop(channels):
            for column in starts(filters, lanes):
                sums = square(totals.at(0, row) + column, matrix.shape[1], totals.point_pitch, lanes)
                transform(matrix, sums, corner + (row * self.filters + column), self.source.channels * self.filters)

    def _add(
        self, totals: Points, factors: Sequence[Points], point: Index, tiles: Index, is_first: Bool, blank: Pointer
    ) -> None:
        (inputs, cotangents), tile = factors, self.tile
        down, across = self.totals_shape[0] // tile.rows, self.totals_shape[1] // tile.pitch
        for index in loop(down * across):
            row, column = index % down * tile.rows, index // down * tile.pitch
            total = totals.at(point, row) + column
            sums = tile.load(select(is_first, blank, total), totals.pitch)
            a = Strided(inputs.at(point, 0) + row, 1, inputs.pitch)
            accumulate(sums, a, Strided(cotangents.at(point, 0) + column, tile.lanes, cotangents.pitch), tiles)
            tile.store(sums, total, totals.pitch)
