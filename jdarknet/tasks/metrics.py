"""Mean average precision, as Darknet's `detector map` and as COCO compute it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jdarknet import ops
from jdarknet.data.detection_set import DetectionSet, Sample
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.tasks.detect import Detections, class_count, corners, detector, last_head
from jdarknet.tasks.ranking import HIT, IGNORED, MISS, Ranking

MAP_THRESH = 0.005
_COCO_OVERLAPS, _COCO_RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_COCO_DETECTIONS = 100  # of each class in an image


class DetectionScores(NamedTuple):
    """For each class. The counts and the overlap cover the detections above the printed threshold."""

    average_precision: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray
    truths: np.ndarray
    overlap: float  # the mean IoU of those detections, a false one counting 0
    detections: int  # in all
    coco: float | None  # AP at IoU 0.50:0.95, if it was asked for

    @property
    def score(self) -> float:
        return float(self.average_precision.mean())


def _matched_overlaps(found: Detections, truth: np.ndarray, iou_thresh: float) -> np.ndarray:
    """Each detection's IoU with its truth, or 0. It claims the one it overlaps most, and the best claim wins."""
    matched = np.zeros(len(found.scores))
    rows = np.flatnonzero(np.isin(found.classes, truth[:, 0]))
    if len(rows):
        same_class = found.classes[rows, None] == truth[:, 0]
        iou = ops.box_iou(_taken(found, rows).relative[:, None], truth[None, :, 1:]) * same_class
        claimants = np.flatnonzero(iou.max(1) > iou_thresh)
        winners = claimants[np.unique(iou[claimants].argmax(1), return_index=True)[1]]
        matched[rows[winners]] = iou[winners].max(1)
    return matched


def _taken(found: Detections, rows: np.ndarray) -> Detections:
    return Detections(found.boxes[rows], found.scores[rows], found.classes[rows], found.image_size)


def _best_of_each_class(found: Detections, count: int) -> Detections:
    order = np.argsort(found.classes, kind="stable")
    places = np.arange(len(order)) - np.searchsorted(found.classes[order], found.classes[order])
    return _taken(found, order[places < count])


def _coco_outcomes(found: Detections, sample: Sample) -> np.ndarray:
    """[detections, thresholds]. In order of score, each takes the free truth that it overlaps most. One that finds
    none is ignored if enough of it lies in a crowd."""
    outcomes = np.full((len(found.scores), len(_COCO_OVERLAPS)), MISS, np.int8)
    truths = np.vstack([sample.boxes, sample.crowds]).astype(float)
    rows = np.flatnonzero(np.isin(found.classes, truths[:, 0]))
    ours = (corners(found)[rows] / (found.image_size[::-1] * 2))[:, None]
    low, high = truths[:, 1:3] - truths[:, 3:] / 2, truths[:, 1:3] + truths[:, 3:] / 2
    shared = (np.minimum(ours[..., 2:], high) - np.maximum(ours[..., :2], low)).clip(0).prod(2)
    shared *= found.classes[rows, None] == truths[:, 0]
    areas, count = (ours[..., 2:] - ours[..., :2]).prod(2), len(sample.boxes)
    in_crowd = (shared[:, count:] / np.maximum(areas, 1e-30)).max(1, initial=0)
    outcomes[rows] = np.where(in_crowd[:, None] >= _COCO_OVERLAPS, IGNORED, MISS)

    iou = (shared / (areas + truths[:, 3:].prod(1) - shared))[:, :count]
    free = np.ones((len(_COCO_OVERLAPS), count), bool)
    for index in np.flatnonzero(iou.max(1, initial=0) >= _COCO_OVERLAPS[0]):
        offers = iou[index] * free
        hits = offers.max(1) >= _COCO_OVERLAPS
        free[hits, offers.argmax(1)[hits]] = False
        outcomes[rows[index], hits] = HIT
    return outcomes


def average_precision(precisions: np.ndarray, truths: int, recalls: np.ndarray | None = None) -> float:
    """From the precision at each hit: the area under its envelope, or the envelope's mean at the given recalls."""
    if not truths:
        return 0.0
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    if recalls is None:
        return float(envelope.sum() / truths)
    reached = np.searchsorted(np.arange(1, len(envelope) + 1) / truths, recalls)
    return float(np.append(envelope, 0)[reached].mean())


def _coco_mean(ranking: Ranking, truths: np.ndarray) -> float:
    """Over the thresholds, and the classes that have a truth."""
    values = [
        average_precision(precisions, count, _COCO_RECALLS)
        for by_class in ranking.precisions(len(truths))
        for precisions, count in zip(by_class, truths)
        if count
    ]
    return float(np.mean(values)) if values else 0.0


def evaluate(
    detections: Iterable[Detections],
    samples: Sequence[Sample],
    classes: int,
    iou_thresh: float = 0.5,
    thresh: float = 0.25,
    points: int = 0,
    coco: bool = False,
) -> DetectionScores:
    """Takes the detections one image at a time. A class with no truth has an average precision of 0, as in Darknet."""
    truths = np.bincount(np.concatenate([sample.boxes[:, 0] for sample in samples]).astype(int), minlength=classes)
    true_positives, false_positives = np.zeros((2, classes), int)
    overlap, count = 0.0, 0
    with Ranking(1) as ranking, Ranking(len(_COCO_OVERLAPS)) as coco_ranking:
        for found, sample in zip(detections, samples):
            overlaps = _matched_overlaps(found, sample.boxes, iou_thresh)
            hits, confident = overlaps > 0, found.scores > thresh
            true_positives += np.bincount(found.classes[hits & confident], minlength=classes)
            false_positives += np.bincount(found.classes[~hits & confident], minlength=classes)
            overlap, count = overlap + overlaps[confident].sum(), count + len(hits)
            ranking.add(found.classes, found.scores, np.where(hits, HIT, MISS)[:, None])
            if coco:
                best = _best_of_each_class(found, _COCO_DETECTIONS)
                coco_ranking.add(best.classes, best.scores, _coco_outcomes(best, sample))
        recalls = np.arange(points) / max(points - 1, 1) if points else None
        (by_class,) = ranking.precisions(classes)
        return DetectionScores(
            np.array(
                [average_precision(each, total, recalls) for each, total in zip(by_class, truths.tolist())], float
            ),
            true_positives,
            false_positives,
            truths,
            float(overlap / max((true_positives + false_positives).sum(), 1)),
            count,
            _coco_mean(coco_ranking, truths) if coco else None,
        )


def score_detector(
    net: Network,
    params: Params,
    state: State,
    examples: DetectionSet,
    *,
    iou_thresh: float = 0.5,
    thresh: float = 0.25,
    points: int = 0,
) -> DetectionScores:
    if not (0 <= iou_thresh <= 1 and 0 <= thresh <= 1 and points >= 0):
        raise ValueError("`iou_thresh` and `thresh` are from 0 to 1, and `points` is 0 or more")
    found = detector(net, params, state, MAP_THRESH, class_map=last_head(net).map).each(examples.files)
    return evaluate(found, examples.samples, class_count(net, mapped=True), iou_thresh, thresh, points, coco=True)
