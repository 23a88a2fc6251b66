"""Precision, recall and F1 for each class, over the whole range of scores."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jdarknet.tasks.metrics import average_precision, envelope_at
from jdarknet.tasks.ranking import HIT, MISS, Ranking

THRESHOLDS, RECALLS = np.arange(100) / 100, np.linspace(0, 1, 101)
LEAST_SUGGESTED = 0.05


class Counts(NamedTuple):
    """Arrays that broadcast."""

    hits: np.ndarray
    predictions: np.ndarray
    truths: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return self.hits / np.maximum(self.predictions, 1)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / np.maximum(self.truths, 1)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.hits / np.maximum(self.predictions + self.truths, 1)

    def summed(self) -> Counts:
        """Over the first axis."""
        return Counts(*(array.sum(0) for array in self))


class Curves(NamedTuple):
    above: Counts  # [classes, thresholds]
    precisions: Float[np.ndarray, "classes recalls"]
    average_precision: Float[np.ndarray, " classes"]
    truths: Int[np.ndarray, " classes"]

    @property
    def suggested(self) -> float:
        return best_threshold(self.above.summed().f1)


def best_threshold(f1: np.ndarray) -> float:
    """The middle one of those with the best F1."""
    f1 = np.where(THRESHOLDS >= LEAST_SUGGESTED, f1, -1)
    best = THRESHOLDS[f1 == f1.max()]
    return float(best[len(best) // 2])


class Tally:
    """Counts a data set's predictions."""

    def __init__(self, classes: int, ranking: Ranking) -> None:
        self._ranking, self._truths = ranking, np.zeros(classes, int)
        self._counts = np.zeros((2, classes, len(THRESHOLDS) + 1), int)  # misses and hits, by the thresholds passed

    def add(self, classes: np.ndarray, scores: np.ndarray, hits: np.ndarray, true_classes: np.ndarray) -> None:
        passed = np.searchsorted(THRESHOLDS.astype(np.float32), scores)
        np.add.at(self._counts, (hits.astype(int), classes, passed), 1)
        np.add.at(self._truths, true_classes, 1)
        self._ranking.add(classes, scores, np.where(hits, HIT, MISS)[:, None])

    def curves(self) -> Curves:
        misses, hits = self._counts.sum(2, keepdims=True) - self._counts.cumsum(2)[..., :-1]
        (precisions,) = self._ranking.precisions(len(self._truths))
        by_class = list(zip(precisions, self._truths.tolist()))
        return Curves(
            Counts(hits, hits + misses, self._truths[:, None]),
            np.array([envelope_at(*each, RECALLS) for each in by_class]),
            np.array([average_precision(*each) for each in by_class]),
            self._truths,
        )


@contextlib.contextmanager
def tallying(classes: int) -> Iterator[Tally]:
    with Ranking(1) as ranking:
        yield Tally(classes, ranking)
