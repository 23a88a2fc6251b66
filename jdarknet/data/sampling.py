"""The order of the data. A batch is a function of the seed and the iteration, and each row can be made alone."""

import random
from collections.abc import Callable, Generator

import grain
import numpy as np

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


def prefetched(batches: Batches, iterations: range, rows: range, threads: int) -> Generator[Batch, None, None]:
    """Makes batches on threads while the step runs."""
    dataset = grain.MapDataset.range(iterations.start, iterations.stop).map(lambda iteration: batches(iteration, rows))
    iterator = iter(dataset.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)))
    try:
        yield from iterator
    finally:
        iterator.close()
