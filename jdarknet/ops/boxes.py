"""Overlap of boxes, given as (cx, cy, w, h) along the last axis. Leading axes broadcast."""

import math

import jax.numpy as jnp
import numpy as np

from jdarknet.ops.arrays import Array, Boxes, namespace, require_shape


def _edges[A: (Array, np.ndarray)](box: A, axis: int) -> tuple[A, A]:
    centre, half = box[..., axis], box[..., axis + 2] / 2
    return centre - half, centre + half


def _extents[A: (Array, np.ndarray)](a: A, b: A, axis: int) -> tuple[A, A]:
    """Along one axis: the length of the overlap (negative for a gap), and of the enclosing box."""
    xp = namespace(a, b)
    (a0, a1), (b0, b1) = _edges(a, axis), _edges(b, axis)
    return xp.minimum(a1, b1) - xp.maximum(a0, b0), xp.maximum(a1, b1) - xp.minimum(a0, b0)


def _ratio[A: (Array, np.ndarray)](top: A, bottom: A) -> A:
    xp = namespace(top, bottom)
    return xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1), 0)


def _aspect_gap[A: (Array, np.ndarray)](a: A, b: A) -> A:
    xp = namespace(a, b)
    return xp.arctan2(b[..., 2], b[..., 3]) - xp.arctan2(a[..., 2], a[..., 3])


def box_iou[A: (Array, np.ndarray)](a: A, b: A, kind: str = "iou", beta: float = 0.6) -> A:
    """Intersection over union, or one of its variants as AlexeyAB's fork defines them.

    With C the enclosing box, c its diagonal, d the distance of the centres and v the gap in aspect:

        giou  IoU - (C - union)/C
        diou  IoU - (d²/c²)^beta
        ciou  IoU - d²/c² - v²/(1 - IoU + v)

    Args:
        a: [..., 4] of (cx, cy, w, h).
        b: likewise. The leading axes broadcast.
        kind: "iou", or one of the above.
        beta: see diou.

    Returns:
        The overlaps; in NumPy if both arrays are.

    Example:
        >>> print(jd.ops.box_iou(np.array([0.0, 0, 2, 2]), np.array([0.0, 0, 2, 4])))
        0.5
    """
    require_shape("a", a, [..., 4], "[..., 4]")
    require_shape("b", b, [..., 4], "[..., 4]")
    xp = namespace(a, b)
    (iw, cw), (ih, ch) = _extents(a, b, 0), _extents(a, b, 1)
    intersection = xp.maximum(iw, 0) * xp.maximum(ih, 0)
    union = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - intersection
    iou = _ratio(intersection, union)
    if kind == "iou":
        return iou
    if kind == "giou":
        return iou - _ratio(cw * ch - union, cw * ch)
    distance = _ratio((a[..., 0] - b[..., 0]) ** 2 + (a[..., 1] - b[..., 1]) ** 2, cw * cw + ch * ch)
    if kind == "diou":
        return iou - distance**beta
    if kind == "ciou":
        v = 4 / math.pi**2 * _aspect_gap(a, b) ** 2
        return iou - distance - v * v / (1 - iou + v + 1e-6)
    raise ValueError(f"unknown kind of IoU {kind!r}; choose from iou, giou, diou, ciou")


def shape_iou[A: (Array, np.ndarray)](a: A, b: A, kind: str = "iou") -> A:
    """`box_iou` of widths and heights, about one centre."""
    xp = namespace(a, b)
    a, b = (xp.concatenate([xp.zeros_like(sides), sides], -1) for sides in (a, b))
    return box_iou(a, b, kind)


def iou_delta(box: Boxes, truth: Boxes, kind: str = "iou") -> Boxes:
    """The direction in which Darknet moves (cx, cy, w, h) to raise an IoU. It departs from the gradient thus:

    - the intersection Iw·Ih is not clamped at 0, and for disjoint boxes every kind but iou drops the IoU term;
    - the IoU and GIoU terms are doubled for w and h;
    - DIoU's enclosing-box term has the opposite sign for x and y;
    - CIoU's aspect term lacks the factor 1/(w²+h²).

    Args:
        box: [..., 4] of (cx, cy, w, h).
        truth: likewise. The leading axes broadcast.
        kind: as for `box_iou`.

    Returns:
        δ, [..., 4].

    Example:
        >>> print(jd.ops.iou_delta(jnp.array([0.0, 0, 2, 2]), jnp.array([0.0, 0, 4, 4])))
        [0.   0.   0.25 0.25]
    """
    require_shape("box", box, [..., 4], "[..., 4]")
    require_shape("truth", truth, [..., 4], "[..., 4]")
    box, truth = jnp.broadcast_arrays(box, truth)
    centre, size, true_centre, true_size = box[..., :2], box[..., 2:], truth[..., :2], truth[..., 2:]
    low, high = centre - size / 2, centre + size / 2
    true_low, true_high = true_centre - true_size / 2, true_centre + true_size / 2
    overlap = jnp.minimum(high, true_high) - jnp.maximum(low, true_low)
    hull = jnp.maximum(high, true_high) - jnp.minimum(low, true_low)

    def area(sides: Array) -> Array:
        return sides[..., :1] * sides[..., 1:]

    def by_edges(low_moves: Array | bool, high_moves: Array | bool, rate: Array) -> Array:
        """The change in (x, y, w, h) of a quantity that grows at `rate` as the marked edges move outwards."""
        at_low, at_high = jnp.where(low_moves, rate, 0), jnp.where(high_moves, rate, 0)
        return jnp.concatenate([at_high - at_low, at_high + at_low], -1)

    intersection, enclosure = area(overlap), area(hull)
    union = area(size) + area(true_size) - intersection
    dintersection = by_edges(low > true_low, high < true_high, overlap[..., ::-1])
    dunion = by_edges(True, True, size[..., ::-1]) - dintersection
    delta = jnp.where(union > 0, (union * dintersection - intersection * dunion) / union**2, 0)
    if kind == "iou":
        return delta
    delta = jnp.where((overlap > 0).all(-1, keepdims=True), delta, 0)
    outside = low < true_low, high > true_high
    if kind == "giou":
        return delta + (enclosure * dunion - union * by_edges(*outside, hull[..., ::-1])) / enclosure**2
    offset = true_centre - centre
    distance, diagonal = (offset**2).sum(-1, keepdims=True), (hull**2).sum(-1, keepdims=True)
    spread = by_edges(*outside, hull) * distance / diagonal**2
    delta += jnp.concatenate([2 * offset / diagonal - 2 * spread[..., :2], spread[..., 2:]], -1)
    if kind == "diou":
        return delta
    gap = _aspect_gap(box, truth)[..., None]
    v = 4 / math.pi**2 * gap**2
    pull = v / (1 - intersection / union + v + 1e-6) * 8 / math.pi**2 * gap
    return delta + jnp.concatenate([jnp.zeros_like(centre), pull * size[..., 1:], -pull * size[..., :1]], -1)
