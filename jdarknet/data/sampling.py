"""The order of the data, and where its batches go. A batch is a function of the seed and the iteration."""

import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding

from jdarknet.data.parallel import ordered_map, workers
from jdarknet.ops.target import default_device, on_cpu

Batch = tuple[Any, Any]  # x and truth
# From the iterations, counted from 1, and from how devices divide a batch; with None, the default one has it all.
Batches = Callable[[range, NamedSharding | None], Generator[Batch]]


def generator(seed: int, purpose: str, number: int) -> np.random.Generator:
    """Random numbers that depend on their arguments alone."""
    return np.random.default_rng([seed, number, *purpose.encode()])


def shuffled(count: int, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """From places in an endless stream, which is shuffled anew for each epoch, to the indices of its examples."""

    @functools.lru_cache(2)
    def permutation(epoch: int) -> np.ndarray:
        return generator(seed, "order", epoch).permutation(count)

    def indices(places: np.ndarray) -> np.ndarray:
        epochs, result = np.divmod(places, count)
        for epoch in range(epochs.min(), epochs.max() + 1):
            result[epochs == epoch] = permutation(epoch)[result[epochs == epoch]]
        return result

    return indices


def loader_threads() -> int:
    """On a CPU the step needs the cores more."""
    return 1 if on_cpu() else workers()


class Share(NamedTuple):
    device: jax.Device
    rows: slice


def shares(sharding: NamedSharding | None, rows: int) -> list[Share]:
    """What each of this host's devices takes of a batch. The sharding's last axis is the one that is divided."""
    if sharding is None:
        return [Share(default_device(), slice(None))]
    places = sharding.addressable_devices_indices_map((rows,) * len(sharding.spec))
    return [Share(device, index[-1]) for device, index in places.items() if index]


def joined(sharding: NamedSharding | None, parts: Sequence[Batch]) -> Batch:
    """The whole batch, from its `shares`."""
    if sharding is None:
        return parts[0]

    def join(*arrays: jax.Array) -> jax.Array:
        shape = list(arrays[0].shape)
        shape[len(sharding.spec) - 1] *= sharding.num_devices
        return jax.make_array_from_single_device_arrays(tuple(shape), sharding, list(arrays))

    return jax.tree.map(join, *parts)


def from_host(function: Callable[[int], Any]) -> Batches:
    """Threads call the function for whole batches, and send them to the devices, while the step runs."""

    def batches(iterations: range, sharding: NamedSharding | None) -> Generator[Batch]:
        device = default_device()

        def placed(array: Any) -> jax.Array:
            if sharding is None:
                return jax.device_put(array)
            return jax.make_array_from_callback(np.shape(array), sharding, np.asarray(array).__getitem__)

        def made(iteration: int) -> Batch:
            with jax.default_device(device):
                return jax.tree.map(placed, function(iteration))

        return ordered_map(made, iterations, min(loader_threads(), 4))

    return batches
