"""Mean average precision, as Darknet's `detector map` and as COCO compute it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jdarknet import ops
from jdarknet.data.detection_set import DetectionSet, Sample
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.results.detections import Detections
from jdarknet.tasks.detect import class_count, detector, last_head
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
    coco_by_class: np.ndarray | None

    @property
    def score(self) -> float:
        return float(self.average_precision.mean())


class Matches(NamedTuple):
    """For each detection."""

    truths: np.ndarray  # the row of the one that it found, or -1
    overlaps: np.ndarray  # its IoU with that, or 0


def matches(found: Detections, truth: np.ndarray, iou_thresh: float, any_class: bool = False) -> Matches:
    """A detection claims the truth of its class that it overlaps most, and the best claim wins."""
    matched = Matches(np.full(len(found), -1), np.zeros(len(found)))
    rows = np.flatnonzero(np.isin(found.classes, truth[:, 0]) | any_class)
    if len(rows) and len(truth):
        may_match = (found.classes[rows, None] == truth[:, 0]) | any_class
        iou = ops.box_iou(found[rows].relative[:, None], truth[None, :, 1:]) * may_match
        claimants = np.flatnonzero(iou.max(1) > iou_thresh)
        claimed, firsts = np.unique(iou[claimants].argmax(1), return_index=True)
        winners = claimants[firsts]
        matched.truths[rows[winners]], matched.overlaps[rows[winners]] = claimed, iou[winners].max(1)
    return matched


def _best_of_each_class(found: Detections, count: int) -> Detections:
    order = np.argsort(found.classes, kind="stable")
    places = np.arange(len(order)) - np.searchsorted(found.classes[order], found.classes[order])
    return found[order[places < count]]


def _coco_outcomes(found: Detections, sample: Sample) -> np.ndarray:
    """[detections, thresholds]. In order of score, each takes the free truth that it overlaps most. One that finds
    none is ignored if enough of it lies in a crowd."""
    outcomes = np.full((len(found.scores), len(_COCO_OVERLAPS)), MISS, np.int8)
    truths = np.vstack([sample.boxes, sample.crowds]).astype(float)
    rows = np.flatnonzero(np.isin(found.classes, truths[:, 0]))
    ours = found[rows].clipped().relative_xyxy[:, None]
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


def envelope_at(precisions: np.ndarray, truths: int, recalls: np.ndarray) -> np.ndarray:
    """From the precision at each hit: the best precision at each of the recalls or beyond it."""
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    return np.append(envelope, 0)[np.searchsorted(np.arange(1, len(envelope) + 1) / max(truths, 1), recalls)]


def average_precision(precisions: np.ndarray, truths: int, recalls: np.ndarray | None = None) -> float:
    """From the precision at each hit: the area under its envelope, or the envelope's mean at the given recalls."""
    if not truths:
        return 0.0
    if recalls is None:
        recalls = np.arange(1, truths + 1) / truths
    return float(envelope_at(precisions, truths, recalls).mean())


def _coco_by_class(ranking: Ranking, truths: np.ndarray) -> np.ndarray:
    """The mean over the thresholds."""
    values = [
        [average_precision(precisions, count, _COCO_RECALLS) for precisions, count in zip(by_class, truths)]
        for by_class in ranking.precisions(len(truths))
    ]
    return np.mean(values, 0)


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
            overlaps = matches(found, sample.boxes, iou_thresh).overlaps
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
        coco_by_class = _coco_by_class(coco_ranking, truths) if coco else None
        return DetectionScores(
            np.array(
                [average_precision(each, total, recalls) for each, total in zip(by_class, truths.tolist())], float
            ),
            true_positives,
            false_positives,
            truths,
            float(overlap / max((true_positives + false_positives).sum(), 1)),
            count,
            None if coco_by_class is None else float(coco_by_class.sum() / max(np.count_nonzero(truths), 1)),
            coco_by_class,
        )


def detections(net: Network, params: Params, state: State, examples: DetectionSet) -> Iterator[Detections]:
    return detector(net, params, state, MAP_THRESH, class_map=last_head(net).map).each(examples.files)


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
    found = detections(net, params, state, examples)
    return evaluate(found, examples.samples, class_count(net, mapped=True), iou_thresh, thresh, points, coco=True)
