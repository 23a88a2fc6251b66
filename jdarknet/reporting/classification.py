"""A classifier's mistakes."""

import collections
import heapq
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jdarknet.data.classification_set import ClassificationSet
from jdarknet.data.images import ImageLike, read_image
from jdarknet.reporting.curves import tallying
from jdarknet.reporting.findings import Confusion, Findings
from jdarknet.reporting.sheets import RED, YELLOW, Cell, Text, captioned, scaled
from jdarknet.tasks.classify import rank_of
from jdarknet.tasks.metrics import MAP_THRESH

_WORST, _SIDE = 32, 192  # images on the sheet, and their pixels


class _Mistake(NamedTuple):
    score: float
    number: int  # of the image
    true: int
    predicted: int


def examine(probabilities: Iterable[np.ndarray], examples: ClassificationSet, names: Sequence[str]) -> Findings:
    """The curves are those of each class against the rest, and the confusions those of each image's likeliest class."""
    confusion: Confusion = collections.Counter()
    worst: list[_Mistake] = []
    with tallying(len(names)) as tally:
        for number, (scores, true) in enumerate(zip(probabilities, examples.classes.tolist())):
            likely = np.flatnonzero(scores > MAP_THRESH)
            tally.add(likely, scores[likely], likely == true, np.array([true]))
            predicted = int(scores.argmax()) if rank_of(scores, true) else true
            confusion[true, predicted] += 1
            if predicted != true:
                worst = heapq.nlargest(_WORST, [*worst, _Mistake(float(scores[predicted]), number, true, predicted)])
        curves = tally.curves()

    def cell(mistake: _Mistake) -> Cell:
        score, number, true, predicted = mistake
        image = examples.images[number]
        lines = Text(names[true], YELLOW, true), Text(names[predicted], RED, predicted, f"{score:.2f}")
        title = Text(image.name if isinstance(image, Path) else _title(image, number))
        return Cell(scaled(read_image(image), _SIDE), [[line] for line in (*lines, title)])

    legend = [Text("The surest mistakes:"), Text("the label", YELLOW), Text("the prediction", RED)]
    accuracy = sum(confusion[kind, kind] for kind in range(len(names))) / examples.size
    records = [
        {"image": _title(examples.images[number], number), "true": names[true], "predicted": names[predicted]}
        | {"score": round(score, 6)}
        for score, number, true, predicted in worst
    ]
    overall = {"task": "classifier", "images": examples.size, "accuracy": accuracy}
    sheets = {"worst.jpg": captioned(legend, list(map(cell, worst)), columns=8)}
    return Findings(names, overall, {}, curves, confusion, "each image's likeliest class", records, sheets)


def _title(image: ImageLike, number: int) -> str:
    return str(image) if isinstance(image, Path) else f"image {number}"
