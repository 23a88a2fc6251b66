"""From a label file's boxes to checked rows of (class, cx, cy, w, h), as shares of the upright image."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jdarknet.data.images import Header
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.labels import Labels

_OVERHANG = 0.1  # of the image: a centre further over the edge than this is a mistake, not a rounding
# For each EXIF orientation, whether the upright image runs against the stored one: across, and down.
_MIRRORED = {2: (1, 0), 3: (1, 1), 4: (0, 1), 6: (1, 0), 7: (1, 1), 8: (0, 1)}


class Rows(NamedTuple):
    boxes: np.ndarray
    crowds: np.ndarray
    easy: np.ndarray  # the boxes that are not marked difficult


def _same_shape(size: tuple[float, float], other: tuple[int, int]) -> bool:
    """Whether one is the other scaled, but for rounding to whole pixels."""
    slack = max(1 / min(*size, *other), 0.005)
    return abs(size[0] / size[1] * other[1] / other[0] - 1) <= slack


def is_sideways(labels: Labels, header: Header) -> bool | None:
    """Whether a file states the size of the stored pixels, not the upright ones. None if the size cannot tell."""
    if labels.size is None:
        return None
    upright = _same_shape(labels.size, header.size)
    stored = _same_shape(labels.size, header.size[::-1] if header.swaps_sides else header.size)
    if not upright and not stored:
        sizes = "{:g}x{:g}, but the upright image is {}x{}".format(*labels.size, *header.size)
        raise DarknetError(f"{labels.path} gives its size as {sizes}; it was turned, cropped or stretched since")
    return None if upright == stored else stored


def _upright(place: tuple[float, ...], orientation: int) -> tuple[float, ...]:
    x, y, width, height = (place[i] for i in ((1, 0, 3, 2) if orientation > 4 else range(4)))
    across, down = _MIRRORED.get(orientation, (0, 0))
    return 1 - x if across else x, 1 - y if down else y, width, height


class Checker:
    """Adds each mistake to `problems`, and the place of each box that it mends or skips to `repairs`."""

    def __init__(self, classes: int, problems: list[str]) -> None:
        self._classes, self._problems = classes, problems
        self.repairs: dict[str, list[str]] = collections.defaultdict(list)
        self.unknown: dict[str, list[str]] = collections.defaultdict(list)  # by class name

    def rows(self, labels: Labels, named: Mapping[str, int], size: tuple[float, ...], orientation: int) -> Rows:
        """`size` and `orientation` are those of the pixels that the boxes were measured on."""
        kept, places = [], [box.place for box in labels.boxes if min(box.place[2:]) > 0]
        if labels.in_pixels and places and np.max(places) <= 1 < min(size):
            self._problems.append(f"{labels.boxes[0].where}: these look like shares of the image, and must be pixels")
        for box in labels.boxes:
            if isinstance(box.kind, str) and box.kind not in named:
                self.unknown[box.kind].append(box.where)
                continue
            kind = named[box.kind] if isinstance(box.kind, str) else box.kind
            shares = tuple(value / side for value, side in zip(box.place, size * 2))
            if row := self._checked(box.where, kind, _upright(shares, orientation), labels.in_pixels):
                kept.append((*row, box.crowd, box.difficult))
        table = np.array(kept, np.float32).reshape(-1, 7)
        rows, crowd, difficult = table[:, :5], table[:, 5] > 0, table[:, 6] > 0
        return Rows(rows[~crowd], rows[crowd], rows[~crowd & ~difficult])

    def _checked(self, where: str, kind: float, place: tuple[float, ...], in_pixels: bool) -> tuple[float, ...] | None:
        x, y, width, height = place
        left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        if kind != int(kind) or not 0 <= kind < self._classes:
            last = self._classes - 1
            self._problems.append(f"{where}: class {kind:g} is not among the {self._classes} classes, 0 to {last}")
        elif max(place) > 2 and not in_pixels:
            self._problems.append(f"{where}: these look like pixels; divide them by the image's width and height")
        elif min(width, height) < 0 or max(place) > 2 or min(x, y) < -_OVERHANG or max(x, y) > 1 + _OVERHANG:
            self._problems.append(f"{where}: the box has a negative size or lies outside the image")
        elif min(right, 1) <= max(left, 0) or min(bottom, 1) <= max(top, 0):
            self.repairs["of no size skipped"].append(where)
        elif max(-left, -top, right - 1, bottom - 1) > 1e-5:
            self.repairs["over the edge clipped"].append(where)
            left, top, right, bottom = max(left, 0), max(top, 0), min(right, 1), min(bottom, 1)
            return kind, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        else:
            return kind, *place
        return None


def agree(first: Rows, second: Rows, size: tuple[int, int]) -> bool:
    """To within the two pixels that formats differ by. Darknet's converter for VOC drops the difficult objects."""
    tolerance = np.array([0.5, *(2.5 / side for side in size * 2)])

    def same(a: np.ndarray, b: np.ndarray) -> bool:
        if len(a) != len(b):
            return False
        close = (abs(a[:, None] - b[None]) <= tolerance).all(2)
        return bool(close.any(0).all() and close.any(1).all())

    def with_crowds(rows: Rows) -> np.ndarray:
        return np.vstack([rows.boxes, rows.crowds])

    return any(same(pick(first), pick(second)) for pick in (lambda r: r.boxes, lambda r: r.easy, with_crowds))
