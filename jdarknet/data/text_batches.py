"""Batches of one-hot bytes for a language model."""

from typing import NamedTuple

import numpy as np

from jdarknet.data.sampling import Batch, generator
from jdarknet.network.graph import Network


class TextSet(NamedTuple):
    tokens: np.ndarray
    checksum: int

    @property
    def size(self) -> int:
        return len(self.tokens)


def one_hot(tokens: np.ndarray, size: int) -> np.ndarray:
    return (tokens[..., None] == np.arange(size)).astype(np.float32)


class TextBatches:
    """Each sequence is `time_steps` bytes from a random place, and its truth is the byte after each."""

    def __init__(self, net: Network, text: np.ndarray, seed: int) -> None:
        self._settings, self._text, self._seed = net.settings, text, seed

    def __call__(self, iteration: int, rows: range) -> Batch:
        steps, rng = self._settings.time_steps, generator(self._seed, iteration)
        starts = np.array([rng.randrange(len(self._text) - steps) for _ in range(rows.stop)])[rows.start :]
        encoded = one_hot(self._text[np.arange(steps + 1)[:, None] + starts], self._settings.inputs)
        return encoded[:-1], encoded[1:]
