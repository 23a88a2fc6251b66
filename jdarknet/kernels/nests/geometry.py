"""Which inputs each output of a sliding window reads."""

from collections.abc import Iterator
from typing import NamedTuple, cast

from jdarknet.kernels.kernel import how_many
from jdarknet.kernels.language.scalars import Index, Int, loop, minimum, when


class Phase(NamedTuple):
    """Outputs that use the same taps. The first of them reads `inputs`, and each later one a stride further on."""

    outputs: range
    taps: range
    inputs: range


class Axis(NamedTuple):
    """A window along one axis. Tap t of output o reads input (o·stride + t·dilation - before) / spread.

    It reads nothing where that is a fraction, and padding where it is off the map. `spread` is the stride of the
    window whose transpose this is, so either it or `stride` is 1.
    """

    size: int
    outputs: int
    taps: int = 1
    stride: int = 1
    before: int = 0
    dilation: int = 1
    spread: int = 1

    def transposed(self) -> Axis:
        """From outputs back to inputs, with the taps in reverse."""
        before = (self.taps - 1) * self.dilation - self.before
        return Axis(self.outputs, self.size, self.taps, self.spread, before, self.dilation, self.stride)

    @property
    def is_pointwise(self) -> bool:
        return self == Axis(self.size, self.size, dilation=self.dilation)

    @property
    def is_padded(self) -> bool:
        read = self.read_by(self.outputs)
        return read.start < 0 or read.stop > self.size

    def _rounded_down(self, position: Index) -> Index:
        """position / spread, also for those that `before` makes negative."""
        if self.spread == 1:
            return position
        margin = how_many(abs(self.before), self.spread)
        return (position + margin * self.spread) // self.spread - margin

    def inputs(self, first: Index, end: Index) -> tuple[Index, Index]:
        """The range of inputs, padding included, that a range of outputs reads."""
        last = (end - 1) * self.stride + (self.taps - 1) * self.dilation - self.before
        return self._rounded_down(first * self.stride - self.before), self._rounded_down(last) + 1

    def read_by(self, outputs: int) -> range:
        """The `inputs` of so many of the first outputs."""
        return range(*cast(tuple[int, int], self.inputs(0, outputs)))

    def span(self, outputs: int) -> int:
        """The most inputs that so many outputs read."""
        return how_many((outputs - 1) * self.stride + (self.taps - 1) * self.dilation, self.spread) + 1

    def reads(self, output: Index) -> Iterator[tuple[Int, Index]]:
        """A loop over the taps of one output, each with its input."""
        for tap in loop(self.taps):
            position = output * self.stride + tap * self.dilation - self.before
            index = self._rounded_down(position)
            with when(self.spread == 1 or position.equals(index * self.spread)):
                yield tap, index

    def phases(self) -> list[Phase]:
        phases = []
        for first in range(min(self.spread, self.outputs)):
            positions = {tap: first + tap * self.dilation - self.before for tap in range(self.taps)}
            taps = [tap for tap, position in positions.items() if position % self.spread == 0]
            inputs = [positions[tap] // self.spread for tap in taps]
            phases.append(Phase(range(first, self.outputs, self.spread), _as_range(taps), _as_range(inputs)))
        return phases


def _as_range(values: list[int]) -> range:
    step = values[1] - values[0] if len(values) > 1 else 1
    return range(values[0], values[-1] + 1, step) if values else range(0)


def start_of(piece: Index, size: int, total: int) -> Index:
    """Where one of the pieces that cover `total` starts. The last overlaps the one before it, so that all are whole."""
    return minimum(piece * size, max(total - size, 0))


def starts(total: int, size: int) -> Iterator[Index]:
    """A loop over `start_of` each piece."""
    for piece in loop(how_many(total, size)):
        yield start_of(piece, size, total)


def share(part: Index, parts: int, total: Index) -> tuple[Index, Index]:
    """One of the nearly equal ranges that make up `total`."""
    return part * total // parts, (part + 1) * total // parts
