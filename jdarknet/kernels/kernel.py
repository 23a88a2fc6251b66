"""What a kernel is: stages of independent tasks, over the arrays of one call."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jdarknet.kernels.host import LINE, Host
from jdarknet.kernels.language.scalars import Bool, Int, Pointer, function


def how_many(total: int, size: int) -> int:
    """The number of pieces of `size` that cover `total`."""
    return -(-total // size)


def rounded_up(total: int, size: int) -> int:
    return how_many(total, size) * size


def power_of_two(most: int) -> int:
    """The largest that is no more than `most`, and at least 1."""
    return 1 << max(most, 1).bit_length() - 1


def divisor_from(least: int, total: int) -> int:
    """The first divisor of `total` from `least` on, or else `total`."""
    return next((divisor for divisor in range(max(least, 1), total) if total % divisor == 0), total)


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)


def packed_words(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.uint32)


@dataclasses.dataclass
class Task:
    """One of a stage's tasks, on some thread. What it computes must not depend on which."""

    index: Int
    previous: Int  # the one that this thread did before in this stage, or -1. Its scratch memory is as that left it
    _scratch: Pointer
    scratch_size: int = 0

    def scratch(self, words: int) -> Pointer:
        """Memory of the thread's own, which stays in its cache from kernel to kernel."""
        start = self.scratch_size
        self.scratch_size += rounded_up(words, LINE)
        return self._scratch + start

    def begins_group(self, size: int) -> Bool:
        """With tasks in groups of `size`, whether the thread comes from another group."""
        return (self.previous < 0) | ~(self.previous // size).equals(self.index // size)


class Stage(NamedTuple):
    tasks: int
    body: Callable[..., None]  # takes a Task, and a pointer to each operand and each result
    backwards: bool = False  # a thread starts with its last task, whose data the kernel before left in cache


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A description of a loop nest, for fixed shapes. Equal ones share their code."""

    host: Host

    def results(self) -> Sequence[jax.ShapeDtypeStruct]:
        raise NotImplementedError

    def stages(self) -> Sequence[Stage]:
        """Each starts when the one before it has ended."""
        raise NotImplementedError


class Program(NamedTuple):
    """A kernel's stages as functions @NAME0, @NAME1, ... of (arrays, task, previous task, scratch)."""

    source: str
    stages: Sequence[Stage]
    scratch_size: int


def written(kernel: Kernel, operands: int) -> Program:
    module: list[str] = []
    stages, scratch_size = kernel.stages(), 0
    for number, stage in enumerate(stages):
        with function(module, f"NAME{number}", "ptr", "i64", "i64", "ptr") as (arrays, *rest):
            task = Task(*rest)
            pointers: list[Any] = [arrays.byte(8 * i).load_pointer() for i in range(operands + len(kernel.results()))]
            stage.body(task, *pointers)
        scratch_size = max(scratch_size, task.scratch_size)
    return Program("\n".join(module), stages, scratch_size)
