"""The one product loop: a tile of sums that stay in registers."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jdarknet.kernels.host import Host
from jdarknet.kernels.kernel import how_many
from jdarknet.kernels.language import Index, Pointer, Variable, loop
from jdarknet.kernels.vectors import Floats

_MOST_ROWS = 14
_UNROLLED = 12  # a product no deeper than this needs no loop
_IN_FLIGHT = 8  # sums that keep two units busy, when each step takes four cycles


class Strided(NamedTuple):
    """A matrix in memory."""

    start: Pointer
    across: int  # from one row of the tile to the next
    along: int  # from one term of the sums to the next


class Tile(NamedTuple):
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

    def cycles(self, rows: int, columns: int) -> float:
        """An estimate, for one term of a whole product. Two loads and two products can start in a cycle."""
        products, loads = self.rows * len(self.counts), self.rows + len(self.counts)
        each = max(products, loads, _IN_FLIGHT) / 2 + loads / 16 + 0.3
        return how_many(rows, self.rows) * how_many(columns, self.width) * each

    def sums(self, initial: Callable[[int, int], Any] | None = None) -> list[list[Variable]]:
        """By row and vector. They start at 0, or at `initial(row, first column)`."""
        start = initial or (lambda row, column: Floats.full(self.lanes, 0))
        return [[Variable(start(row, column)) for column in self.counts] for row in range(self.rows)]

    def store(self, sums: list[list[Variable]], to: Pointer, pitch: int) -> None:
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
    sums: list[list[Variable]],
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
