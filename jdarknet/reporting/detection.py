"""A detector's mistakes."""

import collections
import heapq
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jdarknet import ops
from jdarknet.data.detection_set import Sample
from jdarknet.data.images import read_image
from jdarknet.formats.files import writing
from jdarknet.reporting.curves import LEAST_SUGGESTED, tallying
from jdarknet.reporting.findings import NOTHING, Confusion, Findings
from jdarknet.reporting.sheets import GREEN, RED, WHITE, YELLOW, Cell, Text, captioned, scaled
from jdarknet.results.detections import Detections
from jdarknet.results.drawing import Colour, Mark, marked
from jdarknet.tasks import metrics

_WORST, _WORST_SIDE = 9, 640  # images on the sheet, and their pixels
_DOUBTFUL, _DOUBTFUL_SIDE = 24, 256
_FROM_ONE_IMAGE, _LABELS_NEARBY = 2, 3
_SURROUNDINGS = 2  # a doubtful box is shown in a square this many times its size


class _Judged(NamedTuple):
    """One image's detections beside its truth."""

    sample: Sample
    found: Detections
    partners: np.ndarray  # for each detection, its row of the truth, which may be of another class; or -1

    @classmethod
    def of(cls, sample: Sample, found: Detections, iou_thresh: float) -> _Judged:
        partners = metrics.matches(found, sample.boxes, iou_thresh).truths
        lone, free = np.flatnonzero(partners < 0), np.setdiff1d(np.arange(len(sample.boxes)), partners)
        others = metrics.matches(found[lone], sample.boxes[free], iou_thresh, any_class=True).truths
        # One that lost its best truth to a better detection is false, whatever else of its class it covers.
        is_other = np.append(sample.boxes[free, 0].astype(int), NOTHING)[others] != found.classes[lone]
        partners[lone[is_other]] = np.append(free, -1)[others[is_other]]
        return cls(sample, found, partners)

    @property
    def true_classes(self) -> np.ndarray:
        """For each detection."""
        return np.append(self.sample.boxes[:, 0].astype(int), NOTHING)[self.partners]

    @property
    def is_wrong(self) -> np.ndarray:
        return self.true_classes != self.found.classes

    @property
    def is_missed(self) -> np.ndarray:
        """For each truth: whether no detection of its class found it."""
        return ~np.isin(np.arange(len(self.sample.boxes)), self.partners[~self.is_wrong])

    def outcomes(self) -> Iterator[tuple[int, int]]:
        yield from zip(self.true_classes.tolist(), self.found.classes.tolist())
        unseen = np.delete(self.sample.boxes[:, 0], self.partners[self.partners >= 0])
        yield from ((int(kind), NOTHING) for kind in unseen)

    def record(self) -> dict[str, Any]:
        return {"image": str(self.sample.path), "missed": int(self.is_missed.sum()), "false": int(self.is_wrong.sum())}


class _Doubt(NamedTuple):
    """A detection that the labels deny."""

    score: float
    image: _Judged
    row: int


def examine(
    detections: Iterable[Detections],
    samples: Sequence[Sample],
    names: Sequence[str],
    iou_thresh: float = 0.5,
    thresh: float = 0.25,
    points: int = 0,
) -> tuple[metrics.DetectionScores, Findings]:
    """`metrics.evaluate`, and more. Detections wait in a temporary file until the best threshold is known."""
    with tallying(len(names)) as tally, tempfile.TemporaryFile() as spool:

        def noted(found: Detections, sample: Sample) -> Detections:
            hits = metrics.matches(found, sample.boxes, iou_thresh).truths >= 0
            tally.add(found.classes, found.scores, hits, sample.boxes[:, 0].astype(int))
            kept = found[found.scores > LEAST_SUGGESTED]
            with writing(f"a temporary file in {tempfile.gettempdir()}"):
                pickle.dump((kept.boxes, kept.scores, kept.classes, kept.image_size), spool)
            return found

        stream = map(noted, detections, samples)
        scores = metrics.evaluate(stream, samples, len(names), iou_thresh, thresh, points, coco=True)
        curves = tally.curves()
        spool.seek(0)
        suggested, again = curves.suggested, (Detections(*pickle.load(spool)) for _ in samples)
        confusion, worst, doubts = _mistakes(
            _Judged.of(sample, found[found.scores > suggested], iou_thresh) for sample, found in zip(samples, again)
        )
    assert scores.coco_by_class is not None
    return scores, Findings(
        names,
        {
            "task": "detector",
            "images": len(samples),
            "iou_thresh": iou_thresh,
            "map": scores.score,
            "coco": scores.coco,
        },
        {"average_precision": scores.average_precision, "coco": scores.coco_by_class},
        curves,
        confusion,
        f"scores above {suggested:g}, IoU above {iou_thresh:g}",
        [each.record() for each in worst],
        {"worst.jpg": _worst_sheet(worst, names, suggested), "doubtful.jpg": _doubtful_sheet(doubts, names)},
    )


def _mistakes(images: Iterable[_Judged]) -> tuple[Confusion, list[_Judged], list[_Doubt]]:
    confusion: Confusion = collections.Counter()
    worst: list[tuple[int, _Judged]] = []
    doubts: list[_Doubt] = []
    for image in images:
        confusion.update(image.outcomes())
        wrong = np.flatnonzero(image.is_wrong)
        if count := len(wrong) + int(image.is_missed.sum()):
            worst = heapq.nlargest(_WORST, [*worst, (count, image)], key=lambda pair: pair[0])
        distinct = wrong[ops.nms(image.found.relative[wrong], image.found.scores[wrong])]
        doubts += [_Doubt(image.found.scores[row], image, row) for row in distinct[:_FROM_ONE_IMAGE].tolist()]
        doubts = heapq.nlargest(_DOUBTFUL, doubts, key=lambda doubt: doubt.score)
    return confusion, [image for _, image in worst], doubts


class _View:
    """A region of an image, scaled for a sheet."""

    def __init__(self, path: Path, region: Sequence[int], side: int, names: Sequence[str]) -> None:
        left, top, right, bottom = region
        self._pixels, self._names = scaled(read_image(path)[top:bottom, left:right], side), names
        self._origin, self._scale = np.array([left, top] * 2), side / max(right - left, bottom - top)
        self._marks: list[Mark] = []

    def add(
        self, boxes: Detections, colour: Colour, *, named: bool = False, scored: bool = False, bold: bool = False
    ) -> None:
        edges = ((boxes.xyxy - self._origin) * self._scale).clip(0, self._pixels.shape[1::-1] * 2).round().astype(int)
        for box, kind, score in zip(edges.tolist(), boxes.classes.tolist(), boxes.scores):
            if box[2] > box[0] and box[3] > box[1]:
                self._marks.append(Mark(box, colour, self._names[kind] * named, kind, f"{score:.2f}" * scored, bold))

    def drawn(self) -> np.ndarray:
        return marked(self._pixels, self._marks)


def _worst_sheet(images: Sequence[_Judged], names: Sequence[str], thresh: float) -> np.ndarray:
    def cell(image: _Judged) -> Cell:
        height, width = size = image.found.image_size
        view = _View(image.sample.path, (0, 0, width, height), _WORST_SIDE, names)
        truth = Detections.of_labels(image.sample.boxes, size)
        view.add(truth[~image.is_missed], WHITE)
        view.add(image.found[~image.is_wrong], GREEN)
        view.add(truth[image.is_missed], YELLOW, named=True)
        view.add(image.found[image.is_wrong], RED, named=True, scored=True)
        counts = Text(f"{image.is_missed.sum()} missed", YELLOW), Text(f"{image.is_wrong.sum()} false", RED)
        return Cell(view.drawn(), [[*counts, Text(image.sample.path.name)]])

    legend = [Text(f"The most mistakes, at a threshold of {thresh:g}:"), Text("a label that was missed", YELLOW)]
    legend += [Text("a false detection", RED), Text("a right one", GREEN), Text("beside its label, in white")]
    return captioned(legend, list(map(cell, images)), columns=3)


def _doubtful_sheet(doubts: Sequence[_Doubt], names: Sequence[str]) -> np.ndarray:
    def cell(doubt: _Doubt) -> Cell:
        found, size = doubt.image.found[[doubt.row]].clipped(), np.array(doubt.image.found.image_size[::-1])
        centre, extent = np.split(found.xywh[0], 2)
        sides = np.minimum(max(_SURROUNDINGS * extent.max(), 16), size)
        corner = (centre - sides / 2).clip(0, size - sides)
        region = np.hstack([corner, corner + sides]).round().astype(int).tolist()
        view = _View(doubt.image.sample.path, region, _DOUBTFUL_SIDE, names)
        labels = doubt.image.sample.boxes
        overlaps = ops.box_iou(found.relative, labels[:, 1:])
        nearest = np.argsort(-overlaps)[: min(np.count_nonzero(overlaps), _LABELS_NEARBY)]
        view.add(found, RED, bold=True)
        view.add(Detections.of_labels(labels[nearest[::-1]], found.image_size), YELLOW, named=True)
        kind = int(found.classes[0])
        said = Text(names[kind], RED, kind, f"{doubt.score:.2f}")
        return Cell(view.drawn(), [[said], [Text(doubt.image.sample.path.name)]])

    legend = [Text("The surest false detections", RED), Text("and the labels that they overlap most.", YELLOW)]
    return captioned([*legend, Text("Often it is a label that is wrong or missing.")], list(map(cell, doubts)), 6)
