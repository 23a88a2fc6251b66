"""Anchors by k-means on the sizes of the boxes."""

import numpy as np

from jdarknet.formats.errors import DarknetError
from jdarknet.ops.boxes import shape_iou

_MOST_BOXES = 100_000  # a sample of this many gives the same anchors


def find_anchors(sizes: np.ndarray, count: int, seed: int = 0) -> tuple[np.ndarray, float]:
    """Clusters [N, 2] widths and heights by IoU. Returns the anchors, smallest first, and the boxes' mean best IoU."""
    if len(sizes) < count:
        raise DarknetError(f"{count} anchors need at least as many boxes, and there are {len(sizes)}")
    rng = np.random.default_rng(seed)
    sizes = rng.permutation(sizes.astype(float))[:_MOST_BOXES]
    anchors = sizes[:1]
    while len(anchors) < count:  # k-means++: each next start is likelier the worse it is covered
        weights = (1 - shape_iou(sizes[:, None], anchors).max(1)) ** 2 + 1e-12
        anchors = np.vstack([anchors, rng.choice(sizes, p=weights / weights.sum())])
    for _ in range(200):
        nearest, previous = shape_iou(sizes[:, None], anchors).argmax(1), anchors
        anchors = np.array([sizes[nearest == k].mean(0) if k in nearest else anchors[k] for k in range(count)])
        if np.allclose(anchors, previous):
            break
    return anchors[np.argsort(anchors.prod(1))], float(shape_iou(sizes[:, None], anchors).max(1).mean())
