"""The one product loop: a tile of sums that stay in registers."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jdarknet.kernels.host import Host
from jdarknet.kernels.kernel import how_many
from jdarknet.kernels.language.scalars import Index, Pointer, Variable, loop
from jdarknet.kernels.language.vectors import Floats, Kind
from jdarknet.kernels.nests.geometry import start_of

_MOST_ROWS = 14
_UNROLLED = 5  # a product no deeper than this needs no loop
_IN_FLIGHT = 8  # sums that keep two units busy, when each step takes four cycles

Sums = list[list[Variable]]  # by row, and then by vector


class Strided(NamedTuple):
    """A matrix in memory."""

    start: Pointer
    across: int  # from one row of the tile to the next
    along: int  # from one term of the sums to the next


class Tile(NamedTuple):
    """A block of a product's result. A *panel* is the columns that one covers."""

    rows: int
    width: int  # the columns, in vectors of which the last may be partly full
    lanes: int

    @property
    def counts(self) -> dict[int, int]:
        """For each vector, its first column and how many it has."""
        return {start: min(self.lanes, self.width - start) for start in range(0, self.width, self.lanes)}

    @property
    def pitch(self) -> int:
        return len(self.counts) * self.lanes

    def panels(self, filters: int, groups: int) -> int:
        return groups * how_many(filters // groups, self.width)

    def locate(self, panel: Index, filters: int, groups: int) -> tuple[Index, Index]:
        """A panel's group, and its first filter."""
        each, group_filters = self.panels(filters, groups) // groups, filters // groups
        return panel // each, panel // each * group_filters + start_of(panel % each, self.width, group_filters)

    def compact(self, source: Pointer, pitch: int, rows: Index, to: Pointer) -> None:
        """Copies a panel of a matrix, as whole vectors with no gaps."""
        for row in loop(rows):
            for first, count in self.counts.items():
                Floats.load(source + (row * pitch + first), self.lanes, count).store(to + (row * self.pitch + first))

    def cycles(self, rows: int, columns: int) -> float:
        """An estimate, for one term of a whole product. Two loads and two products can start in a cycle."""
        products, loads = self.rows * len(self.counts), self.rows + len(self.counts)
        each = max(products, loads, _IN_FLIGHT) / 2 + loads / 16 + 0.3
        return how_many(rows, self.rows) * how_many(columns, self.width) * each

    def sums(self, kind: Kind = Floats) -> Sums:
        return [[Variable(kind.full(self.lanes, 0)) for _ in self.counts] for _ in range(self.rows)]

    def load(self, start: Pointer, pitch: int, kind: Kind = Floats) -> Sums:
        places = [[start + (row * pitch + column) for column in self.counts] for row in range(self.rows)]
        return [[Variable(kind.load(place, self.lanes)) for place in line] for line in places]

    def store(self, sums: Sums, to: Pointer, pitch: int) -> None:
        """Writes whole vectors."""
        for row, line in enumerate(sums):
            for column, total in zip(self.counts, line):
                total.value.store(to + (row * pitch + column))


@functools.cache
def best_tile(host: Host, rows: int, columns: int, most_rows: int = _MOST_ROWS) -> Tile:
    """For a result of so many rows and columns. A term also needs registers for one row of b, and one value of a."""
    tiles = [
        Tile(height, min(vectors * host.lanes, columns), host.lanes)
        for vectors in range(1, min(how_many(columns, host.lanes), 5) + 1)
        for height in range(1, min((host.registers - vectors - 2) // vectors, most_rows, rows) + 1)
    ]
    return min(tiles, key=lambda tile: tile.cycles(rows, columns))


class Prefetcher:
    """Fetches a stretch of memory at an even pace, over a number of terms."""

    def __init__(self, start: Pointer, words: int, terms: int) -> None:
        self._next, self._bytes = Variable(start), min(how_many(4 * words, terms), 256)

    def step(self) -> None:
        for offset in range(0, self._bytes, 64):
            self._next.value.byte(offset).prefetch()
        self._next.value = self._next.value.byte(self._bytes)


def accumulate(
    sums: Sums,
    a: Strided,
    b: Strided,
    terms: Index,
    prefetcher: Prefetcher | None = None,
    add: Callable[[Any, Any, Any], Any] = Floats.fma,
    together: int = 1,
) -> None:
    """sums[i][j] = add(a[i, k], vector j of b[k], sums[i][j]) for each term k. `together` values of a go at once."""
    like = sums[0][0].value
    for k in range(terms) if isinstance(terms, int) and terms <= _UNROLLED else loop(terms):
        left, right = a.start + k * a.along, b.start + k * b.along
        vectors = [like.load(right + j * b.across, like.lanes) for j in range(len(sums[0]))]
        for i, line in enumerate(sums):
            value = like.repeat(left + i * a.across, like.lanes, together)
            for total, vector in zip(line, vectors):
                total.value = add(value, vector, total.value)
        if prefetcher:
            prefetcher.step()
