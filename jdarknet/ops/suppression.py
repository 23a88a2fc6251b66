"""Non-maximum suppression: on the host for any number of boxes, and with fixed shapes for exported programs."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from jdarknet.ops.arrays import AnyArray, Array, Boxes
from jdarknet.ops.boxes import box_iou

_BLOCK = 1024  # boxes settled at a time, which bounds the memory that pairs take
_FEW_PAIRS = 64 * 64  # are quicker to measure than to search


def nms(
    boxes: Float[AnyArray, "boxes 4"],
    scores: Float[AnyArray, " boxes"],
    classes: Int[AnyArray, " boxes"] | None = None,
    thresh: float = 0.45,
    kind: str = "iou",
    beta: float = 0.6,
) -> np.ndarray:
    """Greedy suppression within each class: a box goes if a better one that stays overlaps it by more than `thresh`.

    Args:
        boxes: [N, 4] of (cx, cy, w, h).
        scores: [N].
        classes: [N] integers; one class by default.
        thresh: the overlap that is allowed.
        kind: the measure of overlap, as for `box_iou`.
        beta: its exponent.

    Returns:
        The indices of the boxes that stay, best first. It runs on the host, as their number depends on the data.

    Example:
        >>> boxes = np.array([[5, 5, 4, 4], [5, 5, 4, 5], [20, 20, 4, 4]])
        >>> print(jd.ops.nms(boxes, np.array([0.6, 0.9, 0.3])))
        [1 2]
    """
    boxes, order = np.asarray(boxes, np.float32), np.argsort(-np.asarray(scores), kind="stable")
    classes = np.zeros(len(boxes), int) if classes is None else np.asarray(classes)
    if not len(boxes) == len(order) == len(classes):
        raise ValueError(f"there are {len(boxes)} boxes, {len(order)} scores and {len(classes)} classes")
    queue = order[np.argsort(classes[order], kind="stable")]
    stays = np.zeros(len(boxes), bool)

    def conflicts(better: np.ndarray, worse: np.ndarray, after: bool) -> tuple[np.ndarray, np.ndarray]:
        i, j = _neighbours(boxes[better], classes[better], boxes[worse], classes[worse], thresh)
        if after:
            i, j = np.compress(i < j, (i, j), axis=1)
        if not len(i):
            return i, j
        # `take` copies rows several times faster than indexing.
        overlapping = box_iou(boxes.take(better[i], 0), boxes.take(worse[j], 0), kind, beta) > thresh
        return i[overlapping], j[overlapping]

    while len(queue):
        block, queue = queue[:_BLOCK], queue[_BLOCK:]
        better, worse = conflicts(block, block, after=True)
        # Each round settles at least the best box in doubt, and the fixed point is the greedy result.
        kept, previous = np.ones(len(block), bool), np.zeros(len(block), bool)
        while not np.array_equal(kept, previous):
            previous, kept = kept, np.bincount(worse[kept[better]], minlength=len(block)) == 0
        stays[block[kept]] = True
        if rest := np.searchsorted(classes[queue], classes[block[-1]], side="right"):
            queue = np.delete(queue, conflicts(block[kept], queue[:rest], after=False)[1])
    return order[stays[order]]


def _neighbours(
    a: np.ndarray, a_classes: np.ndarray, b: np.ndarray, b_classes: np.ndarray, thresh: float
) -> tuple[np.ndarray, np.ndarray]:
    """Index pairs of one class whose centres are close enough, horizontally, for an IoU above `thresh`."""
    if len(a) * len(b) <= _FEW_PAIRS:
        i, j = np.nonzero(a_classes[:, None] == b_classes)
        return i, j
    # The two share more than `thresh` of the wider one's width, which bounds their distance.
    reach = a[:, 2].astype(float) * (1 - thresh) * max(1, 0.5 / max(thresh, 1e-9)) * 1.001

    def position(x: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return 4 * classes + np.arctan(np.nan_to_num(x.astype(float)))  # orders by class, then by x

    places = position(b[:, 0], b_classes)
    order = np.argsort(places)
    first = np.searchsorted(places[order], position(a[:, 0] - reach, a_classes), side="left")
    counts = np.maximum(np.searchsorted(places[order], position(a[:, 0] + reach, a_classes), side="right") - first, 0)
    i = np.repeat(np.arange(len(a)), counts)
    return i, order[np.arange(len(i)) + np.repeat(first - (np.cumsum(counts) - counts), counts)]


def fixed_nms(
    boxes: Boxes,
    scores: Float[Array, "batch boxes classes"],
    thresh: float,
    overlap: float,
    kind: str,
    beta: float,
    count: int = 512,
    rounds: int = 12,
) -> tuple[Array, Array, Array]:
    """`nms` of each image's `count` best candidates. It is exact unless suppressions chain more than `rounds` deep.

    Args:
        boxes: [B, N, 4].
        scores: [B, N, classes].
        thresh: the score that a candidate must exceed.
        overlap: the overlap that is allowed.
        kind: its measure, as for `box_iou`.
        beta: its exponent.
        count: the rows of the result.
        rounds: see above.

    Returns:
        Boxes [B, count, 4], scores [B, count] and classes [B, count], best first. Unused rows have a score of 0.
    """

    def best(scores: Array, boxes: Array, rows: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
        scores, order = lax.top_k(scores, min(count, scores.shape[1]))
        return scores, order, jnp.take_along_axis(boxes, jnp.broadcast_to(rows(order)[..., None], (*order.shape, 4)), 1)

    width = np.int32(scores.shape[2])
    scores, order, boxes = best(scores.reshape(scores.shape[0], -1), boxes, lambda order: lax.div(order, width))
    classes = order - width * lax.div(order, width)  # older TensorRT has no Mod
    earlier = np.triu(np.ones((1, scores.shape[1], scores.shape[1]), bool), 1)
    rivals = earlier & (classes[:, :, None] == classes[:, None])
    conflicts = (rivals & (box_iou(boxes[:, :, None], boxes[:, None], kind, beta) > overlap)).astype(np.float32)
    kept = candidates = scores > thresh
    for _ in range(rounds):
        kept = candidates & (jnp.matmul(kept[:, None].astype(np.float32), conflicts)[:, 0] == 0)
    scores, order, boxes = best(jnp.where(kept, scores, 0), boxes, lambda order: order)
    return boxes, scores, jnp.take_along_axis(classes, order, 1)
