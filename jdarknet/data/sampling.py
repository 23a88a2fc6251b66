"""The order of the data. A batch is a function of the seed and the iteration, and each row can be made alone."""

import random
from collections.abc import Callable, Generator, Iterable

import grain
import numpy as np

from jdarknet.data.parallel import ordered_map, workers
from jdarknet.ops.target import on_cpu

Batch = tuple[np.ndarray, np.ndarray]  # x and truth
Batches = Callable[[int, range], Batch]  # from the iteration, counted from 1, and the rows wanted


def shuffled(count: int, seed: int) -> Callable[[int], int]:
    """The index of the n-th example of an endless stream that is shuffled anew for each epoch."""
    return grain.MapDataset.range(count).shuffle(seed).repeat().__getitem__


def generator(*place: object) -> random.Random:
    """Random numbers that depend on their place alone."""
    return random.Random(repr(place))


def random_scale(rng: random.Random, limit: float) -> float:
    """A factor between 1 and `limit`, or its inverse."""
    factor = rng.uniform(1, limit)
    return factor if rng.random() < 0.5 else 1 / factor


def loader_threads() -> int:
    """On a CPU the step needs the cores more."""
    return 1 if on_cpu() else workers()


def prefetched(batches: Batches, iterations: Iterable[int], rows: range) -> Generator[Batch, None, None]:
    """Makes batches on threads while the step runs."""
    return ordered_map(lambda iteration: batches(iteration, rows), iterations, loader_threads())
