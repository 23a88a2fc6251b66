"""From a label file's boxes to checked rows of (class, cx, cy, w, h), as shares of the upright image."""

import collections
import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jdarknet.data.images import read_header
from jdarknet.data.layout.classes import match_names
from jdarknet.data.layout.rotation import Canvas, canvases
from jdarknet.formats.errors import DarknetError, warn, warn_of
from jdarknet.formats.labels import Labels

_OVERHANG = 0.1  # of the image: a centre further over the edge than this is a mistake, not a rounding
NO_BOXES = np.zeros((0, 5), np.float32)


class Rows(NamedTuple):
    boxes: np.ndarray
    crowds: np.ndarray
    easy: np.ndarray  # the boxes that are not marked difficult


class _Checker:
    """Adds each mistake to `problems`, and the place of each box that it mends or skips to `repairs`."""

    def __init__(self, classes: int, problems: list[str]) -> None:
        self._classes, self._problems = classes, problems
        self.repairs: dict[str, list[str]] = collections.defaultdict(list)
        self.unknown: dict[str, list[str]] = collections.defaultdict(list)  # by class name

    def rows(self, labels: Labels, named: Mapping[str, int], canvas: Canvas) -> Rows:
        kept, places = [], [box.place for box in labels.boxes if min(box.place[2:]) > 0]
        if labels.in_pixels and places and np.max(places) <= 1 < min(canvas.size):
            self._problems.append(f"{labels.boxes[0].where}: these look like shares of the image, and must be pixels")
        for box in labels.boxes:
            if isinstance(box.kind, str) and box.kind not in named:
                self.unknown[box.kind].append(box.where)
                continue
            kind = named[box.kind] if isinstance(box.kind, str) else box.kind
            if row := self._checked(box.where, kind, canvas.upright_shares(box.place), labels.in_pixels):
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


def _agree(first: Rows, second: Rows, size: tuple[int, int]) -> bool:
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


def checked_rows(
    source: Path,
    sources: Mapping[Path, Sequence[Labels]],
    names: Sequence[str],
    categories: Mapping[Path, Mapping[str, int]],
    problems: list[str],
) -> dict[Path, Rows]:
    """For each image. `categories` has the classes of each annotation file; other labels' names are matched here."""
    headers = {}
    for path in (path for path, each in sources.items() if each):
        with contextlib.suppress(DarknetError):  # decoding the image will say what is wrong with it
            headers[path] = read_header(path)
    kinds = {box.kind for each in sources.values() for labels in each for box in labels.boxes}
    named = match_names((kind for kind in kinds if isinstance(kind, str)), names)
    checker, result = _Checker(len(names), problems), dict.fromkeys(sources, Rows(NO_BOXES, NO_BOXES, NO_BOXES))
    for (path, index), canvas in canvases(source, sources, headers, problems).items():
        labels = sources[path][index]
        rows = checker.rows(labels, categories.get(labels.path, named), canvas)
        if index == 0:
            result[path] = rows
        elif not _agree(result[path], rows, headers[path].size):
            both = f"{sources[path][0].path} and {labels.path}"
            problems.append(f"{path}: has different labels in {both}; remove those that are wrong")
    for name, places in checker.unknown.items():
        problems.append(f"{places[0]}: {name!r} is not in the names file ({len(places)} box(es))")
    if repairs := [f"{len(places)} box(es) {how} (first at {places[0]})" for how, places in checker.repairs.items()]:
        warn(f"{source}: {'; '.join(repairs)}")
    crowded = [path for path, rows in result.items() for _ in rows.crowds]
    warn_of(source, crowded, "crowd box(es) are left out of training and of mAP")
    return result
