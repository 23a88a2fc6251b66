"""Ranking a data set's detections by score, exactly, in memory that grows only with the hits.

Weak weights give thousands of detections an image, nearly all of them misses. Precision depends only on how many
misses stand above each hit, so they wait in a temporary file until the hits are known, and are then counted.
"""

import contextlib
import tempfile
from collections.abc import Iterator

import numpy as np

from jdarknet.formats.files import writing

HIT, MISS, IGNORED = 1, 0, -1
_CHUNK_BYTES = 8 << 20


def _keys(classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """They sort by class, and then from the best score down: positive floats sort as their bits do."""
    return classes.astype(np.int64) << 32 | ~scores.astype(np.float32).view(np.uint32)


def _above(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each key, how many of the others are of its class and score at least as well."""
    others = np.sort(others)
    return np.searchsorted(others, keys, side="right") - np.searchsorted(others, keys >> 32 << 32)


def _precision_at_hits(misses_above: np.ndarray) -> np.ndarray:
    hits = np.arange(1, len(misses_above) + 1)
    return hits / (hits + misses_above)


class Ranking(contextlib.AbstractContextManager):
    """Detections with their outcomes under several criteria, such as thresholds of overlap."""

    def __init__(self, criteria: int) -> None:
        self._misses = tempfile.SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115
        # Not an array for each image: thousands of those, among the network's large blocks, would fragment the heap.
        self._keys, self._outcomes, self._criteria = bytearray(), bytearray(), criteria

    def add(self, classes: np.ndarray, scores: np.ndarray, outcomes: np.ndarray) -> None:
        """`outcomes` is [detections, criteria]."""
        keys, always_misses = _keys(classes, scores), (outcomes == MISS).all(1)
        self._keys += keys[~always_misses].tobytes()
        self._outcomes += outcomes[~always_misses].astype(np.int8).tobytes()
        with writing(f"a temporary file in {tempfile.gettempdir()}"):
            self._misses.write(keys[always_misses].data)

    def precisions(self, classes: int) -> Iterator[list[np.ndarray]]:
        """For each criterion and class, the precision at each hit, best first. In a tie, misses come first."""
        keys = np.frombuffer(self._keys, np.int64)
        outcomes = np.frombuffer(self._outcomes, np.int8).reshape(-1, self._criteria)
        order = np.argsort(keys)
        keys, outcomes, misses = keys[order], outcomes[order], np.zeros(len(keys), np.int64)
        self._misses.seek(0)
        while chunk := self._misses.read(_CHUNK_BYTES):
            misses += _above(keys, np.frombuffer(chunk, np.int64))
        for outcome in outcomes.T:
            hits = keys[outcome == HIT]
            above = misses[outcome == HIT] + _above(hits, keys[outcome == MISS])
            by_class = np.split(above, np.searchsorted(hits >> 32, np.arange(1, classes)))
            yield [_precision_at_hits(wrong) for wrong in by_class]

    def __exit__(self, *_: object) -> None:
        self._misses.close()
