"""The label file of one image: Darknet's text, or VOC's XML."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import read_bytes, read_lines


class Box(NamedTuple):
    where: str
    kind: float | str  # its class, by number or by name
    place: tuple[float, ...]  # cx, cy, w, h
    crowd: bool = False
    difficult: bool = False


class Labels(NamedTuple):
    """What one file says about one image."""

    path: Path
    boxes: list[Box]
    in_pixels: bool = False  # else in shares of the image
    size: tuple[float, float] | None = None  # the width and height that the file states
    upright: bool = False  # its tool is known to follow EXIF rotation
    skips_empty: bool = False  # its tool writes no file for an image without objects


def around(points: Sequence[float]) -> tuple[float, ...]:
    """The (cx, cy, w, h) that encloses x, y, x, y, ..."""
    xs, ys = points[::2], points[1::2]
    return from_corner(min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))


def from_corner(left: float, top: float, width: float, height: float) -> tuple[float, ...]:
    place = left + width / 2, top + height / 2, width, height
    if not all(map(math.isfinite, place)):
        raise ValueError("a coordinate is not finite")
    return place


def stated_size(width: str | float | None, height: str | float | None) -> tuple[float, float] | None:
    """None for the zeros and blanks that tools write when they fail to read the image."""
    size = float(width or 0), float(height or 0)
    return size if all(0 < side < math.inf for side in size) else None


def _place(numbers: list[float], keypoint_values: int) -> tuple[float, ...] | None:
    if not all(map(math.isfinite, numbers)):
        return None
    if len(numbers) in (4, 4 + keypoint_values):
        return tuple(numbers[:4])
    # A turned box may stick out of the image, but a keypoint's visibility of 2 is no coordinate.
    is_polygon = len(numbers) >= 6 and len(numbers) % 2 == 0
    return around(numbers) if is_polygon and min(numbers) > -0.5 and max(numbers) < 1.5 else None


def read_darknet_labels(path: Path, problems: list[str], keypoint_values: int = 0) -> Labels:
    """Reads lines of `class cx cy w h`, or of a class and a polygon. Each bad line is added to `problems`."""
    boxes = []
    for number, line in read_lines(path, limits.LABEL_BYTES, comments="#"):
        where = f"{path}:{number}"
        try:
            kind, *numbers = map(float, line.split())
        except ValueError:
            kind, numbers = math.nan, []
        if math.isfinite(kind) and (place := _place(numbers, keypoint_values)):
            boxes.append(Box(where, kind, place))
        else:
            hint = "; write decimals with a point, and put blanks between numbers" if re.search(r"\d,", line) else ""
            expected = "five numbers, `class cx cy w h`, or a class and a polygon, in shares of the image"
            problems.append(f"{where}: expected {expected}, found {line[:60]!r}{hint}")
    return Labels(path, boxes)


def _voc_box(element: ElementTree.Element, where: str, first_pixel: int) -> Box:
    edges = [element.findtext(f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
    if not all(edges):
        raise ValueError("<bndbox> needs xmin, ymin, xmax and ymax")
    left, top, right, bottom = (float(edge or "") for edge in edges)
    place = from_corner(left - first_pixel, top - first_pixel, right - left, bottom - top)
    difficult = element.findtext("difficult", "").strip() == "1"
    return Box(where, element.findtext("name", "").strip(), place, difficult=difficult)


def read_voc_labels(path: Path) -> Labels:
    data = read_bytes(path, limits.LABEL_BYTES)
    try:
        root = ElementTree.fromstring(data.lstrip())
        if root.tag != "annotation" and root.find("object") is None and root.find("size") is None:
            raise ValueError(f"it starts with <{root.tag}>")
        by_label_studio = root.findtext("owner/name") == "Label Studio"
        by_cvat = root.findtext("source/annotation") == "Unknown"
        first_pixel = 0 if by_label_studio or by_cvat else 1
        boxes = [
            _voc_box(element, f"{path}: object {number}", first_pixel)
            for number, element in enumerate(root.findall("object"), 1)
        ]
        size = stated_size(root.findtext("size/width", "").strip(), root.findtext("size/height", "").strip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DarknetError(f"{path}: not a VOC annotation: {error}") from None
    return Labels(path, boxes, True, size, upright=by_label_studio, skips_empty=by_label_studio)
