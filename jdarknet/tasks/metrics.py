"""Mean average precision, as Darknet's `detector map` and as COCO compute it."""

import contextlib
import gc
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jdarknet import ops
from jdarknet.data.detection_set import DetectionSet, Sample
from jdarknet.tasks.detect import Detections, in_pixels
from jdarknet.tasks.results import coco_rows

MAP_THRESH = 0.005


class Evaluation(NamedTuple):
    """For each class. The counts and the overlap cover the detections above the printed threshold."""

    average_precision: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray
    truths: np.ndarray
    overlap: float  # the mean IoU of those detections, a false one counting 0

    @property
    def mean(self) -> float:
        return float(self.average_precision.mean())


def _matched_overlaps(found: Detections, truth: np.ndarray, iou_thresh: float) -> np.ndarray:
    """Each detection's IoU with its truth, or 0. It claims the one it overlaps most, and the best claim wins."""
    matched = np.zeros(len(found.scores))
    if len(truth):
        iou = ops.box_iou(found.relative[:, None], truth[None, :, 1:]) * (found.classes[:, None] == truth[:, 0])
        claimants = np.flatnonzero(iou.max(1) > iou_thresh)
        winners = claimants[np.unique(iou[claimants].argmax(1), return_index=True)[1]]
        matched[winners] = iou[winners].max(1)
    return matched


def average_precision(hits: np.ndarray, truths: int, points: int = 0) -> float:
    """For detections in order of score: the area under the precision envelope, or its mean at `points` recalls."""
    if not truths:
        return 0.0
    found = hits.cumsum()
    envelope = np.maximum.accumulate((found / np.arange(1, len(hits) + 1))[::-1])[::-1]
    if not points:
        return float(envelope[hits].sum() / truths)
    reached = np.searchsorted(found / truths, np.arange(points) / max(points - 1, 1))
    return float(np.append(envelope, 0)[reached].mean())


def evaluate(
    detections: Iterable[Detections],
    samples: Sequence[Sample],
    classes: int,
    iou_thresh: float = 0.5,
    thresh: float = 0.25,
    points: int = 0,
) -> Evaluation:
    """A class with no truth has an average precision of 0, as in Darknet."""
    columns = [(_matched_overlaps(d, s.boxes, iou_thresh), d.scores, d.classes) for d, s in zip(detections, samples)]
    overlaps, scores, kinds = map(np.concatenate, zip(*columns))
    truths = np.bincount(np.concatenate([sample.boxes[:, 0] for sample in samples]).astype(int), minlength=classes)
    hits, confident = overlaps > 0, scores > thresh
    by_class = np.split(hits[np.lexsort((-scores, kinds))], np.bincount(kinds, minlength=classes).cumsum()[:-1])
    return Evaluation(
        np.array([average_precision(ranked, count, points) for ranked, count in zip(by_class, truths)]),
        np.bincount(kinds[hits & confident], minlength=classes),
        np.bincount(kinds[~hits & confident], minlength=classes),
        truths,
        float(overlaps[confident].sum() / max(confident.sum(), 1)),
    )


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Python would search the growing heap of small dicts for cycles again and again, for half of the time."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


@_without_collecting()
def coco_average_precision(detections: Sequence[Detections], data: DetectionSet, classes: int) -> float:
    """AP at IoU 0.50:0.95. A COCO file is used as it is, with its crowd regions."""
    from faster_coco_eval import COCO, COCOeval_faster

    if data.category_ids:
        ids, categories = [sample.id for sample in data.samples], data.category_ids
        truths = json.loads(data.source.read_bytes()).get("annotations", [])
    else:
        ids, categories = list(range(len(data.samples))), list(range(classes))
        truths = [
            {"image_id": id_, "category_id": int(kind), "bbox": box}
            for id_, sample, found in zip(ids, data.samples, detections)
            for kind, box in zip(sample.boxes[:, 0], in_pixels(sample.boxes[:, 1:], found.image_size).tolist())
        ]
    rows = [row for found, id_ in zip(detections, ids) for row in coco_rows(found, id_, categories)]
    if not rows or not truths:
        return 0.0
    numbers = {id_: number for number, id_ in enumerate(ids)}  # the library takes whole numbers only

    def indexed(entries: list[dict]) -> COCO:
        entries = [entry for entry in entries if entry["image_id"] in numbers]
        for number, entry in enumerate(entries, 1):
            entry.update(id=number, image_id=numbers[entry["image_id"]], area=1)  # sizes are not told apart
        images = [{"id": number} for number in numbers.values()]
        return COCO({"images": images, "categories": [{"id": id_} for id_ in categories], "annotations": entries})

    evaluator = COCOeval_faster(indexed(truths), indexed(rows), "bbox")
    evaluator.params.areaRng, evaluator.params.areaRngLbl = evaluator.params.areaRng[:1], ["all"]
    evaluator.params.maxDets = [100]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"]
    return float(precision[precision >= 0].mean())
