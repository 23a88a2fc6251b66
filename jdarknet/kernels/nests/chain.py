"""A chain of layers, computed a band of rows at a time, so that the maps between them stay in one core's cache."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from jdarknet.kernels.kernel import Kernel, Stage, Task, divisor_from, floats, how_many, packed_words
from jdarknet.kernels.language.scalars import NULL, Bool, Index, Pointer, clamp, integer, maximum, move, select, when
from jdarknet.kernels.nests.geometry import share
from jdarknet.kernels.nests.links import Link, Range, band_of, read_band
from jdarknet.kernels.nests.maps import Band, Sink, Source, on_map, padded_columns

_LEAST_CYCLES = 6_000  # that are worth handing to another core
_TASK_CYCLES = 150_000  # tasks of about this size keep all cores busy to the end


@dataclasses.dataclass(frozen=True)
class Chain(Kernel):
    """Takes the source's pieces, and then each link's weights and tail operands. Gives the last link's map."""

    source: Source
    links: tuple[Link, ...]

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        last = self.links[-1]
        array = packed_words if last.gives_words else floats
        return [array(self.source.batch, last.rows.outputs, last.columns.outputs, last.filters)]

    @functools.cached_property
    def _cycles(self) -> float:
        return self.source.batch * sum(link.cycles for link in self.links)

    def _held(self, rows: int) -> int:
        """The words that the links read, for so many rows of the result."""
        words = 0
        for link in reversed(self.links):
            rows = link.rows.span(rows)
            words += rows * link.columns.size * link.channels
        return words

    @functools.cached_property
    def bands(self) -> int:
        """For each image. Heavy weights are read once for each band, and so call for tall ones."""
        last, batch = self.links[-1], self.source.batch
        height, weights = last.rows.outputs, sum(link.weights for link in self.links)
        room = min(max(self.host.cache // 3, weights), self.host.cache * 3 // 4)
        bands = how_many(height, max(bisect.bisect(range(1, height + 1), room, key=self._held), 1))
        if bands == 1 and last.parts > 1 and len(self.links) == 1 and weights > batch * self._held(height):
            return 1  # each core reads its own filters, and all of the map
        is_uneven = batch * bands % 2 and self._cycles > 2 * _LEAST_CYCLES
        return min(bands + is_uneven, height)

    @functools.cached_property
    def parts(self) -> int:
        """Into how many tasks the last link's filters divide a band."""
        wanted = int(self.links[-1].cycles // (self.bands * _TASK_CYCLES))
        is_alone = self.source.batch * self.bands == 1 and self._cycles > 2 * _LEAST_CYCLES
        return divisor_from(max(wanted, 1 + is_alone), self.links[-1].parts)

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.source.batch * self.bands * self.parts, self._body)]

    def _body(self, task: Task, *pointers: Pointer) -> None:
        image, band = task.index // (self.bands * self.parts), task.index // self.parts % self.bands
        height, remaining = self.links[-1].rows.outputs, list(pointers)
        follows = (task.previous >= 0) & (band > 0) & (task.previous // self.parts + 1).equals(task.index // self.parts)
        first, end = share(band, self.bands, height)
        rows = _Rows(first, first, end, how_many(height, self.bands), share(maximum(band - 1, 0), self.bands, height))
        result = Source.whole(self.results()[0].shape).in_place(remaining.pop(), image)
        # From the last link back to the first, each says which rows it needs of the one before it.
        steps: list[Callable[[], None]] = []
        for index, link in reversed(list(enumerate(self.links))):
            operands = [remaining.pop() for _ in link.tail.operands][::-1]
            weights = remaining.pop() if link.weights else NULL
            sink = Sink(result, link.tail, operands, image, (link.rows.outputs, link.columns.outputs, link.filters))
            parts = share(task.index % self.parts, self.parts, link.parts) if not steps else (0, link.parts)
            new = rows.new, rows.end
            if index == 0:
                result, prepare = read_band(task, self.source, remaining, image, new, rows.most, link, weights)
            else:
                result, prepare, rows = _passed_band(task, rows, link, weights, follows)
            steps += [functools.partial(link.compute, result, new, parts, weights, sink), prepare]
        with when(task.begins_group(self.parts)):
            for step in reversed(steps[1:]):
                step()
        steps[0]()


class _Rows(NamedTuple):
    """Those of a link's rows that a task needs. The ones before `new` are left over from the band above."""

    first: Index
    new: Index
    end: Index
    most: int
    above: Range  # what the task for the band above needs


def _passed_band(
    task: Task, rows: _Rows, link: Link, weights: Pointer, follows: Bool
) -> tuple[Band, Callable[[], None], _Rows]:
    """The memory between a link and the one before it, what to do before that one fills it, and the rows for that.

    A thread that `follows` on from the band above moves the rows that both read, rather than computing them again.
    """
    band, (first, end) = band_of(task, (rows.first, rows.end), rows.most, link)
    above, needed = link.rows.inputs(*rows.above), integer(link.rows.inputs(rows.new, rows.end)[0])
    new = select(follows, integer(maximum(above[1], needed)), needed) if link.overlaps else needed
    top, bottom = on_map(first, end, link.rows)
    earlier = _Rows(top, clamp(new, top, bottom), bottom, link.rows.span(rows.most), on_map(*above, link.rows))

    if link.overlaps:
        left = padded_columns(link.columns)[0]
        move(band.at(needed, left), band.at(needed + (first - above[0]), left), (new - needed) * band.row_pitch)
    return band, lambda: band.pad(new, end, link.rows, link.columns, link.blank(weights), link.host.lanes), earlier
