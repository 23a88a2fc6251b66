"""The weights' gradient through Winograd's transforms: at each point, a product whose terms are tiles."""

import dataclasses
import functools
from collections.abc import Sequence

from jdarknet.kernels.geometry import Axis, share, start_of, starts
from jdarknet.kernels.kernel import Task, how_many, rounded_up
from jdarknet.kernels.language import Index, Pointer, loop, select
from jdarknet.kernels.maps import Piece, Source
from jdarknet.kernels.sums import WeightGradient
from jdarknet.kernels.tiles import Strided, Tile, accumulate, best_tile
from jdarknet.kernels.transforms import Points, Reader, Tiling, transformed, transforms, zeros
from jdarknet.kernels.vectors import Floats
from jdarknet.kernels.winograd import TUNE

_MOST_CHANNELS = int(TUNE("GC", 128))  # and filters, of a task. More would transform less often, and keep sums further from the core
_TASKS = 8


@dataclasses.dataclass(frozen=True)
class WinogradGradient(WeightGradient):
    """The source must be one piece."""

    source: Source
    rows: Axis
    columns: Axis
    filters: int
    side: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.taps, self.columns.taps, self.source.channels, self.filters

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.source.batch, self.rows.outputs, self.columns.outputs, self.side)

    @functools.cached_property
    def part_shape(self) -> tuple[int, ...]:
        """The channels and the filters of one task."""
        sizes = (rounded_up(how_many(n, how_many(n, _MOST_CHANNELS)), self.host.lanes) for n in self.shape[2:])
        return tuple(map(min, sizes, self.shape[2:]))

    @functools.cached_property
    def tile(self) -> Tile:
        return best_tile(self.host, *self.part_shape)

    @property
    def parts(self) -> int:
        down, across = map(how_many, self.shape[2:], self.part_shape)
        return down * across

    @property
    def most_tiles(self) -> int:
        """In a block. The sums are loaded and stored once for each."""
        return int(TUNE("GS", 32)) if self.part_shape[0] * self.part_shape[1] <= 64 * 64 else int(TUNE("GL", 64))

    @property
    def blocks(self) -> int:
        return rounded_up(how_many(self.tiling.count, self.most_tiles), self.chunks)

    @property
    def chunks(self) -> int:
        return min(how_many(_TASKS, self.parts), 1 << (how_many(self.tiling.count, 2 * self.most_tiles).bit_length() - 1))

    def sum_chunk(self, task: Task, arrays: Sequence[Pointer], chunk: Index, part: Index, result: Pointer) -> None:
        (channels, filters), lanes, tile = self.part_shape, self.host.lanes, self.tile
        across, matrices = how_many(self.filters, filters), transforms(self.side, self.rows.taps)
        channel = start_of(part // across, channels, self.source.channels)
        filter = start_of(part % across, filters, self.filters)
        # Sums past the last channel or filter are made of whatever lies in the scratch memory, and never read.
        points, height, width = len(matrices.inputs) ** 2, rounded_up(channels, tile.rows), rounded_up(filters, tile.pitch)
        inputs, cotangents = (Points.of(task, points, self.most_tiles, size) for size in (height, width))
        totals = Points.of(task, points, height, width)
        blank = zeros(task, max(channels, tile.rows * totals.pitch), lanes)

        piece, outputs = self.source.pieces[0]._replace(count=channels), Source.whole((*self.tiling[:3], self.filters))
        x = Reader(self.source, piece, arrays[0] + channel, blank, matrices.inputs, lanes)
        g = Reader(outputs, Piece(self.filters, 0, filters), arrays[1] + filter, blank, matrices.outputs.T, lanes)
        blocks = share(chunk, self.chunks, self.blocks)
        for block in loop(*blocks):
            first, end = share(block, self.blocks, self.tiling.count)
            for index in loop(first, end):
                image, row, column = self.tiling.locate(index)
                top, left = row - self.rows.before, column - self.columns.before
                x.write(image, top, left, inputs.at(0, index - first), inputs.point_pitch)
                g.write(image, row, column, cotangents.at(0, index - first), cotangents.point_pitch)
            for point in loop(points):
                for index in loop(height // tile.rows * (width // tile.pitch)):
                    row, column = index % (height // tile.rows) * tile.rows, index // (height // tile.rows) * tile.pitch
                    total = totals.at(point, row) + column
                    so_far = select(block.equals(blocks[0]), blank, total)
                    sums = tile.sums(lambda i, j: Floats.load(so_far + (i * totals.pitch + j), lanes))  # noqa: B023
                    a = Strided(inputs.at(point, 0) + row, 1, inputs.pitch)
                    accumulate(sums, a, Strided(cotangents.at(point, 0) + column, lanes, cotangents.pitch), end - first)
                    tile.store(sums, total, totals.pitch)
        self._write(totals, result + (channel * self.filters + filter))

    def _write(self, totals: Points, result: Pointer) -> None:
        (channels, filters), lanes = self.part_shape, self.host.lanes
        matrix = transforms(self.side, self.rows.taps).weights.T
        points, tap_words = range(matrix.shape[1]), self.source.channels * self.filters
        for channel in loop(channels):
            for filter in starts(filters, lanes):
                corner, to = totals.at(0, channel) + filter, result + (channel * self.filters + filter)
                pitch = totals.point_pitch
                square = ([Floats.load(corner + (i * len(points) + j) * pitch, lanes) for j in points] for i in points)
                for i, j, value in transformed(matrix, square):
                    value.store(to + (i * self.rows.taps + j) * tap_words)
