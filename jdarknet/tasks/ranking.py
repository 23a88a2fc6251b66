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
_CHUNK_BYTES = 32 << 20


def _keys(classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """They sort by class, and then from the best score down: positive floats sort as their bits do."""
    return classes.astype(np.int64) << 32 | ~scores.astype(np.float32).view(np.uint32)


def _above(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each key, how many of the others are of its class and score at least as well."""
    others = np.sort(others)
    return np.searchsorted(others, keys, side="right") - np.searchsorted(others, keys >> 32 << 32)


class Ranking(contextlib.AbstractContextManager):
    """Detections with their outcomes under several criteria, such as thresholds of overlap."""

    def __init__(self) -> None:
        self._misses = tempfile.SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115
        self._others: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, classes: np.ndarray, scores: np.ndarray, outcomes: np.ndarray) -> None:
        """`outcomes` is [detections, criteria]."""
        keys, always_misses = _keys(classes, scores), (outcomes == MISS).all(1)
        self._others.append((keys[~always_misses], outcomes[~always_misses].astype(np.int8)))
        with writing(f"a temporary file in {tempfile.gettempdir()}"):
            self._misses.write(keys[always_misses].data)

    def precisions(self, classes: int) -> Iterator[list[np.ndarray]]:
        """For each criterion and class, the precision at each hit, best first. In a tie, misses come first."""
        keys, outcomes = map(np.concatenate, zip(*self._others))
        order = np.argsort(keys)
        keys, outcomes, misses = keys[order], outcomes[order], np.zeros(len(keys), np.int64)
        self._misses.seek(0)
        while chunk := self._misses.read(_CHUNK_BYTES):
            misses += _above(keys, np.frombuffer(chunk, np.int64))
        for outcome in outcomes.T:
            hits = keys[outcome == HIT]
            above = misses[outcome == HIT] + _above(hits, keys[outcome == MISS])
            by_class = np.split(above, np.searchsorted(hits >> 32, np.arange(1, classes)))
            yield [(found := np.arange(1, len(wrong) + 1)) / (found + wrong) for wrong in by_class]

    def __exit__(self, *_: object) -> None:
        self._misses.close()
