"""The weights of the convolution that carries a cotangent back to the input."""

import dataclasses
from collections.abc import Sequence

import jax

from jdarknet.kernels.kernel import Kernel, Stage, Task, floats, power_of_two
from jdarknet.kernels.language.scalars import Pointer, loop
from jdarknet.kernels.language.vectors import Floats, transposed
from jdarknet.kernels.nests.geometry import starts


@dataclasses.dataclass(frozen=True)
class Transposition(Kernel):
    """HWIO weights with their taps in reverse, and each group's channels and filters exchanged."""

    shape: tuple[int, ...]
    groups: int

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        height, width, depth, filters = self.shape
        return [floats(height, width, filters // self.groups, depth * self.groups)]

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.shape[0] * self.shape[1], self._body)]

    def _body(self, task: Task, weights: Pointer, result: Pointer) -> None:
        height, width, depth, filters = self.shape
        each, channels = filters // self.groups, depth * self.groups
        side = power_of_two(min(depth, each, self.host.lanes))
        source = weights + task.index * (depth * filters)
        destination = result + (height * width - 1 - task.index) * (depth * filters)
        for group in loop(self.groups):
            for channel in starts(depth, side):
                for filter in starts(each, side):
                    corner = source + (channel * filters + group * each + filter)
                    to = destination + (filter * channels + group * depth + channel)
                    rows = [Floats.load(corner + row * filters, side) for row in range(side)]
                    for row, vector in enumerate(transposed(rows)):
                        vector.store(to + row * channels)
