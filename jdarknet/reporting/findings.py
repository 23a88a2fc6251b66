"""What a report says, for a detector or a classifier alike."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jdarknet.reporting.curves import Counts, Curves, best_threshold

NOTHING = -1  # the class of a false detection's truth, or of a missed truth's detection
type Confusion = collections.Counter[tuple[int, int]]  # by true and predicted class


class Findings(NamedTuple):
    names: Sequence[str]
    overall: dict[str, Any]
    by_class: dict[str, np.ndarray]  # figures beyond those that `curves` and `confusion` give
    curves: Curves
    confusion: Confusion
    condition: str  # that the confusions were counted under
    worst: list[dict[str, Any]]
    sheets: dict[str, np.ndarray]  # by the name of the file

    @property
    def counts(self) -> Counts:
        """[classes]."""
        hits, predictions, truths = np.zeros((3, len(self.names) + 1), int)  # NOTHING comes last
        for (true, predicted), count in self.confusion.items():
            hits[true] += count * (true == predicted)
            predictions[predicted] += count
            truths[true] += count
        return Counts(hits[:-1], predictions[:-1], truths[:-1])

    def document(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        names = [*self.names, None]
        columns = _figures(self.counts) | {"average_precision": self.curves.average_precision} | self.by_class
        classes = [
            {"name": name, **_plain({key: column[index] for key, column in columns.items()})}
            | {"suggested_thresh": best_threshold(f1) if f1.any() else None}
            for index, (name, f1) in enumerate(zip(self.names, self.curves.above.f1))
        ]
        confusion = [
            {"true": names[true], "predicted": names[predicted], "count": count}
            for (true, predicted), count in self.confusion.most_common()
        ]
        overall = _plain(self.overall | {"suggested_thresh": self.curves.suggested} | _figures(self.counts.summed()))
        return overall | {"classes": classes, "confusion": confusion, "worst": self.worst}


def _figures(counts: Counts) -> dict[str, np.ndarray]:
    return counts._asdict() | {"precision": counts.precision, "recall": counts.recall, "f1": counts.f1}


def _plain(figures: dict[str, Any]) -> dict[str, Any]:
    values = {key: np.asarray(value).item() for key, value in figures.items()}
    return {key: round(value, 6) if isinstance(value, float) else value for key, value in values.items()}
