"""Boxes drawn on pictures."""

import colorsys
import math
from collections.abc import Sequence

import numpy as np

from jdarknet.reporting.captions import caption
from jdarknet.tasks.detect import Detections, corners, in_pixels


def _colour(kind: int) -> np.ndarray:
    hue = kind * 0.618034 % 1  # the golden ratio keeps neighbouring classes far apart
    return (255 * np.array(colorsys.hsv_to_rgb(hue, 0.65, 1))).round().astype(np.uint8)


def draw(image: np.ndarray, found: Detections, names: Sequence[str], scores: bool = True) -> np.ndarray:
    """A copy of an RGB image, with the detections on it."""
    image, (height, width) = image.copy(), image.shape[:2]
    side = min(max(height, width), 2 * min(height, width))
    thickness, text_size = max(round(side / 350), 1), max(round(side / 45), 11)
    boxes = corners(found).round().astype(int).tolist()
    for (left, top, right, bottom), score, kind in reversed(list(zip(boxes, found.scores, found.classes.tolist()))):
        box, colour = image[top:bottom, left:right], _colour(kind)
        box[:thickness] = box[-thickness:] = box[:, :thickness] = box[:, -thickness:] = colour
        ink = caption(names[kind], kind, f"{score:.2f}" if scores else "", text_size)[:height, :width]
        x, y = min(left, width - ink.shape[1]), max(top - len(ink), 0)
        image[y : y + len(ink), x : x + ink.shape[1]] = (1 - ink[..., None]) * colour
    return image


def from_truth(rows: np.ndarray, size: tuple[int, ...]) -> Detections:
    """Rows of (class, cx, cy, w, h), padded with zeros, as something to draw."""
    rows = rows[rows[:, 3] > 0]
    return Detections(in_pixels(rows[:, 1:], size), np.ones(len(rows)), rows[:, 0].astype(int), size)


def sheet(images: Sequence[np.ndarray]) -> np.ndarray:
    """Images of one size, in a grid."""
    columns = math.ceil(math.sqrt(len(images)))
    cells = np.pad(np.stack(images), ((0, -len(images) % columns), (2, 2), (2, 2), (0, 0)), constant_values=255)
    return np.vstack([np.hstack(row) for row in cells.reshape(-1, columns, *cells.shape[1:])])
