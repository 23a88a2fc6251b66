"""Boxes drawn on pictures."""

import colorsys
import math
import unicodedata
from collections.abc import Sequence

import cv2
import numpy as np

from jdarknet.tasks.detect import Detections, in_pixels

_FONT = cv2.FONT_HERSHEY_SIMPLEX


def _colour(kind: int) -> tuple[int, ...]:
    hue = kind * 0.618034 % 1  # the golden ratio keeps neighbouring classes far apart
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.65, 1))


def _caption(kind: int, names: Sequence[str]) -> str:
    """OpenCV 4 draws ASCII only: accents are dropped, and a name in another script gives way to its number."""
    return unicodedata.normalize("NFKD", names[kind]).encode("ascii", "ignore").decode().strip() or f"class {kind}"


def draw(image: np.ndarray, found: Detections, names: Sequence[str], scores: bool = True) -> np.ndarray:
    """A copy of an RGB image, with the detections on it."""
    image, (height, width) = image.copy(), image.shape[:2]
    thickness, scale = max(round(max(height, width) / 350), 1), max(max(height, width) / 1300, 0.35)
    stroke = max(thickness // 2, 1)
    for (x, y, w, h), score, kind in zip(found.boxes[::-1].tolist(), found.scores[::-1], found.classes[::-1]):
        left, top, right, bottom = (
            np.clip([x, y, x + w, y + h], 0, [width - 1, height - 1] * 2).round().astype(int).tolist()
        )
        cv2.rectangle(image, (left, top), (right, bottom), _colour(kind), thickness)
        text = _caption(kind, names) + (f" {score:.2f}" if scores else "")
        (text_width, text_height), descent = cv2.getTextSize(text, _FONT, scale, stroke)
        left, base = max(min(left, width - text_width), 0), max(top, text_height + descent + 2)
        cv2.rectangle(image, (left, base - text_height - descent - 2), (left + text_width, base), _colour(kind), -1)
        cv2.putText(image, text, (left, base - descent), _FONT, scale, (0, 0, 0), stroke, cv2.LINE_AA)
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
