"""The weights of the convolution that carries a cotangent back to the input."""

import dataclasses
from collections.abc import Sequence

import jax

from jdarknet.kernels.host import LINE
from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, how_many, power_of_two
from jdarknet.kernels.language.scalars import Pointer, loop
from jdarknet.kernels.language.vectors import Floats, transposed
from jdarknet.kernels.nests.geometry import start_of, starts


@dataclasses.dataclass(frozen=True)
class Transposition(Kernel):
    """HWIO weights with their taps in reverse, and each group's channels and filters exchanged."""

    shape: tuple[int, ...]
    groups: int

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        height, width, depth, filters = self.shape
        return [floats(height, width, filters // self.groups, depth * self.groups)]

    @property
    def strip(self) -> int:
        """The channels that a task takes, so that it writes several whole cache lines of each row."""
        return min(self.shape[2], 4 * LINE)

    def stages(self) -> Sequence[Stage]:
        height, width, depth, _ = self.shape
        return [Stage(height * width * how_many(depth, self.strip), self._body)]

    def _body(self, task: Task, weights: Pointer, result: Pointer) -> None:
        height, width, depth, filters = self.shape
        each, channels, strips = filters // self.groups, depth * self.groups, how_many(depth, self.strip)
        side, tap = power_of_two(min(depth, each, self.host.lanes)), task.index // strips
        first = start_of(task.index % strips, self.strip, depth)
        source = weights + (tap * depth + first) * filters
        destination = result + ((height * width - 1 - tap) * (depth * filters) + first)
        for group in loop(self.groups):
            for filter in starts(each, side):
                for channel in starts(self.strip, side):
                    corner = source + (channel * filters + group * each + filter)
                    to = destination + (filter * channels + group * depth + channel)
                    rows = [Floats.load(corner + row * filters, side) for row in range(side)]
                    for row, vector in enumerate(transposed(rows)):
                        vector.store(to + row * channels)
