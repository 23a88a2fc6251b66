"""Batches of one-hot bytes for a language model."""

import contextlib
import functools
from collections.abc import Generator
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding

from jdarknet.data.sampling import Batch, Batches, from_host, generator
from jdarknet.network.graph import Network
from jdarknet.ops.arrays import AnyArray


class TextSet(NamedTuple):
    tokens: np.ndarray
    checksum: int

    @property
    def size(self) -> int:
        return len(self.tokens)


def one_hot(tokens: AnyArray, size: int) -> AnyArray:
    every = np.arange(size, dtype=np.int32).reshape(*[1] * tokens.ndim, -1)
    return (tokens[..., None].astype(np.int32) == every).astype(np.float32)


@functools.partial(jax.jit, static_argnums=1)
def _encoded(tokens: jax.Array, size: int) -> Batch:
    return one_hot(tokens[:-1], size), one_hot(tokens[1:], size)


def text_batches(net: Network, text: np.ndarray, seed: int) -> Batches:
    """Each sequence is `time_steps` bytes from a random place, and its truth is the byte after each."""
    settings = net.settings

    def tokens_at(iteration: int) -> np.ndarray:
        starts = generator(seed, "text", iteration).integers(len(text) - settings.time_steps, size=settings.whole_batch)
        return text[np.arange(settings.time_steps + 1)[:, None] + starts]

    def batches(iterations: range, sharding: NamedSharding | None) -> Generator[Batch]:
        with contextlib.closing(from_host(tokens_at)(iterations, sharding)) as stream:
            yield from (_encoded(tokens, settings.inputs) for tokens in stream)

    return batches
