"""Direct convolution with too few filters to fill a vector."""

import dataclasses
import functools
from collections.abc import Sequence

import jax

from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, how_many
from jdarknet.kernels.language.scalars import Index, Pointer, loop, select
from jdarknet.kernels.language.vectors import Floats
from jdarknet.kernels.nests.direct import Direct
from jdarknet.kernels.nests.geometry import Phase, start_of
from jdarknet.kernels.nests.links import Link
from jdarknet.kernels.nests.maps import Sink
from jdarknet.kernels.nests.tiles import Prefetcher, Strided, Sums, Tile, accumulate


@dataclasses.dataclass(frozen=True)
class Narrow(Direct):
    """For filters that would fill half or a quarter of a vector: each takes that many lanes, and as many terms at once.

    Adding the lanes up at the end also brings neighbouring positions into one vector.
    """

    @classmethod
    def in_place_of(cls, link: Link) -> Link:
        """The link itself, if this does not suit it."""
        together = link.host.lanes / link.filters
        if type(link) is not Direct or together not in (2, 4) or not link.is_contiguous:
            return link
        is_long_enough = min(link.columns.taps * link.depth, link.columns.outputs) >= together
        return cls(*(getattr(link, field.name) for field in dataclasses.fields(link))) if is_long_enough else link

    @property
    def pitch(self) -> int:
        return self.channels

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
        accumulate(sums, a, b, terms // together, ahead, together=together)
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
