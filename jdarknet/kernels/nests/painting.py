"""Images made of tiles, each sampled bilinearly from a source of its own size. See `ops.painting` for the meaning."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jdarknet.kernels.graphs.formulas import Formula
from jdarknet.kernels.kernel import Kernel, Stage, Task, how_many, rounded_up
from jdarknet.kernels.language.scalars import Index, Int, Pointer, Value, clamp, copy, integer, loop, select, when
from jdarknet.kernels.language.vectors import Floats, Words, interleaved
from jdarknet.kernels.nests.geometry import share, starts

PAIR_BYTES = 8  # one load reads a pixel and its right neighbour
PLACES = 7  # a tile's integers: its source's start, width and height, and its own left, top, right and bottom
AFFINE = 6  # a tile's first floats
_PIXELS_A_TASK = 1 << 13
_Span = tuple[Index, Index]


class _Tile(NamedTuple):
    start: Words
    width: Words
    height: Words
    affine: Sequence[Floats]
    fill: Sequence[Floats]
    terms: Sequence[Floats]


class _Room(NamedTuple):
    """Scratch memory for one row, as planes."""

    colours: Pointer
    tile: Pointer  # one tile's colours, in whole vectors
    places: Pointer  # of the pixels above and below each position
    shares: Pointer  # of the right pixel and of the lower one; and 1 inside the source
    pairs: Pointer  # the bytes at those places


def _within(position: Floats, last: Floats) -> tuple[Words, Floats]:
    """The pixel at or before the position, and the share of the next. NaN counts as 0."""
    position = select(position > 0, position, position.lift(0))
    position = select(position < last, position, last)
    before = position.to_words()
    return before, position - before.to_floats()


def _between(first: Floats, second: Floats, share: Floats) -> Floats:
    return (second - first).fma(share, first)


@dataclasses.dataclass(frozen=True)
class Painting(Kernel):
    """Takes the tiles' integers, their floats, the pixels' bytes, and the last pixel at which a pair may be read."""

    shape: tuple[int, ...]  # [B, H, W, C], with at most four channels
    tiles: int
    finish: Formula  # of the channels and then of a tile's terms
    is_bytes: bool  # else the result is floats

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(self.shape, np.uint8 if self.is_bytes else np.float32)]

    @property
    def bands(self) -> int:
        _, height, width, _ = self.shape
        return min(how_many(height * width, _PIXELS_A_TASK), height)

    @property
    def pitch(self) -> int:
        """Of the planes, one for each channel, in which a row is painted."""
        return rounded_up(self.shape[2], self.host.lanes)

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.shape[0] * self.bands, self._body)]

    def _body(self, task: Task, *arrays: Pointer) -> None:
        (_, height, width, channels), lanes = self.shape, self.host.lanes
        places, floats, pixels, last, result = arrays
        room = _Room(*(task.scratch(words * self.pitch) for words in (channels, channels, 2, 3, 4)))
        image, limit = task.index // self.bands, Words.repeat(last, lanes)
        first = self._tile(places, floats, image * self.tiles)
        background = self.finish(*first.fill, *first.terms)
        for row in loop(*share(task.index % self.bands, self.bands, height)):
            for vector in loop(self.pitch // lanes):
                self._store(background, room.colours, vector)
            for index in loop(image * self.tiles, (image + 1) * self.tiles):
                left, top, right, bottom = ((places + (index * PLACES + 3 + edge)).load_word() for edge in range(4))
                left, right = (integer(clamp(edge, 0, width)) for edge in (left, right))
                with when((top <= row) & (row < bottom) & (left < right)):
                    # In one loop, each of these steps would wait long for the one before.
                    tile, vectors = self._tile(places, floats, index), (left // lanes, (right + lanes - 1) // lanes)
                    self._locate(room, vectors, tile, row, limit)
                    self._fetch(room, vectors, pixels)
                    self._blend(room, vectors, tile)
                    for plane in range(0, channels * self.pitch, self.pitch):
                        copy(room.colours + (plane + left), room.tile + (plane + left), right - left)
            self._write_row(room.colours, result, (image * height + row) * (width * channels))

    def _tile(self, places: Pointer, floats: Pointer, index: Index) -> _Tile:
        lanes, count, terms_start = self.host.lanes, AFFINE + self.finish.inputs, AFFINE + self.shape[3]
        start, width, height = (Words.repeat(places + (index * PLACES + field), lanes) for field in range(3))
        values = [Floats.repeat(floats + (index * count + field), lanes) for field in range(count)]
        return _Tile(start, width, height, values[:AFFINE], values[AFFINE:terms_start], values[terms_start:])

    def _store(self, values: Sequence[Value], planes: Pointer, vector: Index) -> None:
        for plane, value in enumerate(values):
            (planes + (plane * self.pitch + vector * self.host.lanes)).store(value)

    def _load(self, planes: Pointer, count: int, vector: Index) -> list[Floats]:
        lanes = self.host.lanes
        return [Floats.load(planes + (plane * self.pitch + vector * lanes), lanes) for plane in range(count)]

    def _locate(self, room: _Room, vectors: _Span, tile: _Tile, row: Int, limit: Words) -> None:
        lanes, (a, b, c, d, e, f) = self.host.lanes, tile.affine
        x_start, y_start = (slope.fma(Words.repeated(row, lanes).to_floats(), at) for slope, at in ((b, c), (e, f)))
        last_x, last_y = (tile.width - 1).to_floats(), (tile.height - 1).to_floats()
        x_end, y_end = last_x + 0.5, last_y + 0.5
        for vector in loop(*vectors):
            columns = Words.counting(vector * lanes, lanes).to_floats()
            x, y = a.fma(columns, x_start), d.fma(columns, y_start)
            (column, across), (line, down) = _within(x, last_x), _within(y, last_y)
            upper = tile.start + line * tile.width + column
            lower = select(down > 0, upper + tile.width, upper)
            is_inside = (x >= -0.5) & (x < x_end) & (y >= -0.5) & (y < y_end)
            self._store([place.intrinsic("umin", limit) for place in (upper, lower)], room.places, vector)
            self._store([across, down, select(is_inside, x.lift(1), x.lift(0))], room.shares, vector)

    def _fetch(self, room: _Room, vectors: _Span, pixels: Pointer) -> None:
        lanes, channels = self.host.lanes, self.shape[3]
        for vector in loop(*vectors):
            places, pairs = room.places + vector * lanes, room.pairs + vector * (2 * lanes)
            for offset in (*range(lanes), *range(self.pitch, self.pitch + lanes)):
                pair = pixels.byte((places + offset).load_word() * channels).load_int(alignment=1)
                (pairs + 2 * offset).store(pair)

    def _blend(self, room: _Room, vectors: _Span, tile: _Tile) -> None:
        lanes, channels = self.host.lanes, self.shape[3]

        def byte(pairs: Words, number: int) -> Floats:
            words = pairs.shuffled(range(number // 4, 2 * lanes, 2))
            return ((words >> 8 * (number % 4)) & 255).to_floats()

        for vector in loop(*vectors):
            rows = [Words.load(room.pairs + 2 * (vector * lanes + start), 2 * lanes) for start in (0, self.pitch)]
            (across, down, inside), colours = self._load(room.shares, 3, vector), []
            for channel, fill in enumerate(tile.fill):
                above, below = (_between(byte(row, channel), byte(row, channels + channel), across) for row in rows)
                colours.append(select(inside > 0, _between(above, below, down), fill))
            self._store(self.finish(*colours, *tile.terms), room.tile, vector)

    def _write_row(self, planes: Pointer, result: Pointer, offset: Index) -> None:
        (*_, width, channels), lanes = self.shape, self.host.lanes
        count = min(width, lanes) * channels
        for start in starts(width, lanes):
            values = interleaved(self._load(planes + start, channels, 0))
            if self.is_bytes:
                values.to_words().store_bytes(result.byte(offset + start * channels), count)
            else:
                (result + (offset + start * channels)).store(values.shuffled(range(count)))
