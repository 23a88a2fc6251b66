import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import jdarknet as jd
from jdarknet.data.detection_set import Sample
from jdarknet.tasks import metrics, ranking


@pytest.mark.parametrize(("points", "expected"), [(0, (1 + 2 / 3) / 3), (11, (4 + 3 * 2 / 3) / 11)])
def test_average_precision_by_hand(points, expected):
    """A hit, a second claim on the same truth, and a hit, against three truths; and a class with none."""
    truth = np.float32([[0, x, 0.5, 0.2, 0.2] for x in (0.1, 0.5, 0.9)])
    boxes = np.float32([[0, 4, 2, 2], [0, 4, 2, 2], [4, 4, 2, 2]])
    found = jd.Detections(boxes, np.float32([0.9, 0.8, 0.2]), np.zeros(3, int), (10, 10))
    result = metrics.evaluate([found], [Sample(Path(), truth, 0)], classes=2, points=points)
    assert result.score == pytest.approx(expected / 2)
    assert (result.true_positives[0], result.false_positives[0], result.detections) == (1, 1, 3)


def test_coco_average_precision_by_hand():
    """A miss inside a crowd is left out; the hit has an IoU of 0.72, and so counts at five thresholds of ten."""
    sample = Sample(Path(), np.float32([[0, 0.05, 0.05, 0.1, 0.1]]), "a", np.float32([[0, 0.45, 0.45, 0.5, 0.5]]))
    boxes = np.float32([[30, 30, 5, 5], [0, 0, 9, 8]])
    found = jd.Detections(boxes, np.float32([0.9, 0.8]), np.zeros(2, int), (100, 100))
    assert metrics.evaluate([found], [sample], 1, coco=True).coco == pytest.approx(0.5)


def random_image(rng):
    """Truths and crowds in 100 pixels square, and up to 400 detections, some of them near the truths."""
    truths = np.column_stack([rng.integers(3, size=8), rng.uniform(10, 50, (8, 2)), rng.uniform(10, 40, (8, 2))])
    guesses = truths[rng.integers(8, size=rng.integers(400))]
    boxes = guesses[:, 1:] + rng.uniform(-1, 1, (len(guesses), 4)) * rng.uniform(0, 5, (len(guesses), 1))
    classes = np.where(rng.random(len(boxes)) < 0.8, guesses[:, 0], rng.integers(4, size=len(boxes))).astype(int)
    return truths, jd.Detections(boxes, np.sort(rng.random(len(boxes), np.float32))[::-1], classes, (100, 100))


@pytest.mark.parametrize("seed", range(3))
def test_coco_average_precision_is_that_of_pycocotools(seed, monkeypatch):
    monkeypatch.setattr(ranking, "_CHUNK_BYTES", 800)  # so that the misses go through the file
    rng, samples, detections, annotations, results = np.random.default_rng(seed), [], [], [], []
    for image in range(12):
        truths, found = random_image(rng)
        rows = np.column_stack([truths[:, 0], (truths[:, 1:3] + truths[:, 3:] / 2) / 100, truths[:, 3:] / 100])
        samples.append(Sample(Path(), rows[:6], image, rows[6:]))
        detections.append(found)
        for index, (kind, *box) in enumerate(truths.tolist()):
            entry = {"image_id": image, "category_id": int(kind), "bbox": box, "area": 1, "iscrowd": index >= 6}
            annotations.append(entry | {"id": len(annotations) + 1})
        for box, score, kind in zip(*(array.tolist() for array in (found.boxes, found.scores, found.classes))):
            results.append({"image_id": image, "category_id": kind, "bbox": box, "score": score})
    truth = COCO()
    truth.dataset = {"images": [{"id": n} for n in range(12)], "categories": [{"id": n} for n in range(4)]}
    truth.dataset["annotations"] = annotations
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    assert evaluator.stats[0] > 0.02
    assert metrics.evaluate(detections, samples, 4, coco=True).coco == pytest.approx(evaluator.stats[0], abs=1e-9)


def test_memory_does_not_grow_with_the_misses():
    """20 million detections would take 560 MB to hold."""
    code = """if True:
        import tracemalloc, numpy as np, jdarknet as jd
        from jdarknet.data.detection_set import Sample
        from jdarknet.tasks import metrics
        rng = np.random.default_rng(0)
        boxes, scores = rng.random((20_000, 4), np.float32), np.sort(rng.random(20_000, np.float32))[::-1]
        stream = (jd.Detections(boxes * 9, scores + 0, np.arange(20_000) % 80, (9, 9)) for _ in range(1000))
        tracemalloc.start()
        result = metrics.evaluate(stream, [Sample("", np.float32([[0, .5, .5, .5, .5]]), 0)] * 1000, 80, coco=True)
        print(result.detections, tracemalloc.get_traced_memory()[1] >> 20)"""
    count, megabytes = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert count == 20_000_000
    assert megabytes < 200
