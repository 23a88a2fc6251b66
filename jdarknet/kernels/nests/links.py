"""A layer as a link in a chain, and the band of rows that it reads."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import ClassVar

from jdarknet.kernels.host import Host
from jdarknet.kernels.kernel import Kernel, Task, how_many
from jdarknet.kernels.language.scalars import NULL, Index, Pointer, loop
from jdarknet.kernels.language.vectors import Floats
from jdarknet.kernels.nests.geometry import Axis
from jdarknet.kernels.nests.maps import Band, Sink, Source, Tail, Upcoming, on_map

Range = tuple[Index, Index]


@dataclasses.dataclass(frozen=True)
class Link:
    """A layer in a chain. It reads a band that holds its padding too, so its loops have no edges."""

    padding: ClassVar[float] = 0.0
    gives_words: ClassVar[bool] = False  # of packed values, in place of floats

    host: Host
    rows: Axis
    columns: Axis
    channels: int
    filters: int
    tail: Tail

    @property
    def inputs(self) -> int:
        """The values at a position. There are more than `channels` if those are words of packed ones."""
        return self.channels

    @property
    def pitch(self) -> int:
        """From one position to the next, in a copy of its input."""
        return self.channels

    @property
    def overlaps(self) -> bool:
        """Whether neighbouring rows of the result read some of the same rows."""
        return self.rows.span(1) > self.rows.stride

    @property
    def weights(self) -> int:
        """The words in its first operand, if it has one besides those of its tail."""
        return 0

    @property
    def parts(self) -> int:
        """The groups of filters that can be computed apart."""
        return 1

    @property
    def cycles(self) -> float:
        """An estimate, for one image."""
        raise NotImplementedError

    def packer(self) -> Kernel | None:
        """What turns HWIO weights into those that it takes; None if they are the same."""
        return None

    def blank(self, weights: Pointer) -> Floats:
        """A vector of what it reads off the map."""
        return Floats.full(self.host.lanes, self.padding)

    def compute(self, band: Band, rows: Range, parts: Range, weights: Pointer, sink: Sink) -> None:
        raise NotImplementedError


def band_of(task: Task, rows: Range, most_rows: int, link: Link) -> tuple[Band, Range]:
    """Scratch memory for all that some of a link's rows read, and the range of rows that it holds."""
    first, end = link.rows.inputs(*rows)
    return Band.in_scratch(task, first, link.rows.span(most_rows), link.columns, link.pitch), (first, end)


def needs_copy(source: Source, link: Link) -> bool:
    if link.rows.is_padded or link.columns.is_padded or not source.is_in_place:
        return True
    return link.pitch != link.channels or (not source.is_whole and link.columns.taps > 1)


def read_band(
    task: Task,
    source: Source,
    arrays: Sequence[Pointer],
    image: Index,
    rows: Range,
    most_rows: int,
    link: Link,
    weights: Pointer = NULL,
) -> tuple[Band, Callable[[], None]]:
    """What some of a link's rows read of a map, and the function that puts it there."""
    first, piece = link.rows.inputs(*rows)[1], source.pieces[0]
    words = how_many(most_rows * link.rows.stride, link.rows.spread) * source.width * piece.pitch
    is_streamed = source.is_large and piece.channels == piece.pitch and piece.repeat == 1
    upcoming = Upcoming(arrays[0] + source.row_offset(piece, image, first), words, most_rows) if is_streamed else None
    if not needs_copy(source, link):
        return source.in_place(arrays[0], image)._replace(upcoming=upcoming), lambda: None
    band, held = band_of(task, rows, most_rows, link)

    def load() -> None:
        band.pad(*held, link.rows, link.columns, link.blank(weights), link.host.lanes)
        for row in loop(*on_map(*held, link.rows)):
            source.copy_to(band, arrays, image, row, link.host.lanes)

    return band._replace(upcoming=upcoming), load
