"""The random bits that JAX draws from a key. Each of XLA's own loops for them takes 0.1 s to compile."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from jdarknet.kernels.graphs.jaxprs import Equation
from jdarknet.kernels.kernel import Kernel, Stage, Task, how_many
from jdarknet.kernels.language.scalars import Pointer, loop
from jdarknet.kernels.language.vectors import Words
from jdarknet.kernels.nests.geometry import share, start_of

# Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_WORDS_A_TASK = 1 << 14


@dataclasses.dataclass(frozen=True)
class Threefry(Kernel):
    """Takes a key's two words. Each result is the XOR of the two words that its place encrypts to."""

    shape: tuple[int, ...]

    @staticmethod
    def can_do(equation: Equation) -> bool:
        if equation.name != "random_bits" or not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
            return False
        (key,), (bits,) = equation.operands, equation.results
        is_one_key = str(key.dtype) == "key<fry>" and not key.shape
        return is_one_key and bits.dtype == np.uint32 and 0 < math.prod(bits.shape) < 2**31

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(self.shape, np.uint32)]

    @property
    def tasks(self) -> int:
        return how_many(math.prod(self.shape), _WORDS_A_TASK)

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.tasks, self._body)]

    def _body(self, task: Task, key: Pointer, result: Pointer) -> None:
        size, lanes = math.prod(self.shape), self.host.lanes
        keys = [Words.repeat(key + word, lanes) for word in range(2)]
        keys.append(keys[0] ^ keys[1] ^ _PARITY)
        for vector in loop(*share(task.index, self.tasks, how_many(size, lanes))):
            start = start_of(vector, lanes, size)
            a, b = keys[0], Words.counting(start, lanes) + keys[1]
            for stage in range(1, 6):
                for rotation in _ROTATIONS[(stage - 1) % 2]:
                    a += b
                    b = b.intrinsic("fshl", b, rotation) ^ a
                a, b = a + keys[stage % 3], b + keys[(stage + 1) % 3] + stage
            (a ^ b).store(result + start, min(size, lanes))
