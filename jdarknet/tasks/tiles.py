"""Detecting in the tiles of a large image, and joining what they find."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from jdarknet import ops
from jdarknet.formats.errors import DarknetError
from jdarknet.results.detections import Detections, from_edges

MOST_TILES = 10_000
_OVERLAP = 0.2  # the least share of a tile that its neighbour has too
_MARGIN = 0.02  # a box that ends within this share of a tile from its edge was probably cut by it
_SAME = 0.5  # the IoU above which two views show one object


def views_of(size: tuple[int, ...], tile: tuple[int, int]) -> np.ndarray:
    """[V, 4] of left, top, right and bottom: the whole image, for large objects, and then its tiles, if it has several.

    Both sizes are a height and a width.
    """
    sides = [min(pair) for pair in zip(size, tile)]
    counts = [math.ceil((whole - side) / (side * (1 - _OVERLAP))) + 1 for whole, side in zip(size, sides)]
    if math.prod(counts) > MOST_TILES:
        raise DarknetError(
            f"`tile` cuts {size[1]}×{size[0]} pixels into more than {MOST_TILES:,} tiles; make it larger"
        )
    tops, lefts = (np.linspace(0, whole - side, n).round().astype(int) for whole, side, n in zip(size, sides, counts))
    tiles = [(left, top, left + sides[1], top + sides[0]) for top in tops for left in lefts]
    return np.array([(0, 0, size[1], size[0]), *(tiles if len(tiles) > 1 else [])])


def joined(views: np.ndarray, parts: Sequence[Detections], agnostic: bool) -> Detections:
    """One row for each object: its best box that no tile cut, or else the box around all its pieces."""
    owners = np.repeat(np.arange(len(views)), [len(part) for part in parts])
    own_views = views[owners]
    edges = np.vstack([part.xyxy for part in parts]) + np.tile(own_views[:, :2], 2)
    scores = np.concatenate([part.scores for part in parts])
    classes = np.concatenate([part.classes for part in parts])

    room = (edges - own_views) * [1, 1, -1, -1] / np.tile(own_views[:, 2:] - own_views[:, :2], 2)
    is_cut = ((room < _MARGIN) & (own_views != views[0])).any(1)
    objects = _components(len(edges), _twins(views, owners, edges, classes * (not agnostic)))

    order = np.lexsort((-scores, is_cut))
    leaders = order[np.unique(objects[order], return_index=True)[1]]
    hulls = edges.copy()
    np.minimum.at(hulls[:, :2], objects, edges[:, :2])
    np.maximum.at(hulls[:, 2:], objects, edges[:, 2:])
    boxes = from_edges(np.where(is_cut[leaders, None], hulls[objects[leaders]], edges[leaders]))
    return Detections(boxes.astype(np.float32), scores[leaders], classes[leaders], parts[0].image_size)


def _twins(views: np.ndarray, owners: np.ndarray, edges: np.ndarray, classes: np.ndarray) -> Iterator[np.ndarray]:
    """[2, N] for each pair of views: the boxes that are each other's best match in the part that both show."""
    starts = np.searchsorted(owners, np.arange(len(views) + 1))
    for view in np.unique(owners):
        lows, highs = np.maximum(views[view, :2], views[:view, :2]), np.minimum(views[view, 2:], views[:view, 2:])
        for other in np.flatnonzero((lows < highs).all(1)):
            (ours, a), (theirs, b) = (
                _within(edges, np.arange(starts[each], starts[each + 1]), lows[other], highs[other])
                for each in (view, other)
            )
            if len(ours) and len(theirs):
                iou = ops.box_iou(a[:, None], b[None]) * (classes[ours, None] == classes[theirs])
                best = iou.argmax(1)
                is_mutual = (iou.argmax(0)[best] == np.arange(len(ours))) & (iou.max(1) > _SAME)
                yield np.stack([ours[is_mutual], theirs[best[is_mutual]]])


def _within(edges: np.ndarray, rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of the rows that reach into a region, and their parts inside it as (cx, cy, w, h)."""
    first, last = edges[rows, :2].clip(low, high), edges[rows, 2:].clip(low, high)
    inside = (last > first).all(1)
    return rows[inside], np.hstack([(first + last) / 2, last - first])[inside]


def _components(count: int, links: Iterator[np.ndarray]) -> np.ndarray:
    """For each row, the first one that a chain of links joins it to."""
    a, b = np.hstack([np.zeros((2, 0), int), *links])
    firsts = np.arange(count)
    while (firsts[a] != firsts[b]).any():
        np.minimum.at(firsts, a, firsts[b])
        np.minimum.at(firsts, b, firsts[a])
    return firsts
