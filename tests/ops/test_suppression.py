import numpy as np
import pytest

import jdarknet as jd


def overlap(a, bs, beta):
    low, high, lows, highs = a[:2] - a[2:] / 2, a[:2] + a[2:] / 2, bs[:, :2] - bs[:, 2:] / 2, bs[:, :2] + bs[:, 2:] / 2
    shared = (np.minimum(high, highs) - np.maximum(low, lows)).clip(0).prod(1)
    iou = shared / (a[2:].prod() + bs[:, 2:].prod(1) - shared)
    diagonal = ((np.maximum(high, highs) - np.minimum(low, lows)) ** 2).sum(1)
    return iou - (((a[:2] - bs[:, :2]) ** 2).sum(1) / diagonal) ** beta if beta else iou


@pytest.mark.parametrize(
    ("count", "thresh", "beta"), [(0, 0.45, 0), (200, 0.45, 0), (200, 0, 0), (3000, 0.6, 0.6), (3000, 0.2, 0.9)]
)
def test_nms_is_greedy(count, thresh, beta):
    rng = np.random.default_rng(count)
    boxes = np.hstack([rng.random((count, 2)), rng.uniform(0.02, 0.4, (count, 2))]).astype(np.float32)
    scores, classes, kept = rng.random(count), rng.integers(0, 2, count), []
    for index in np.argsort(-scores):
        rivals = [other for other in kept if classes[other] == classes[index]]
        if not (overlap(boxes[index], boxes[rivals], beta) > thresh).any():
            kept.append(index)
    assert jd.ops.nms(boxes, scores, classes, thresh, "diou" if beta else "iou", beta).tolist() == kept
