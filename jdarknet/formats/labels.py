"""Box labels in three formats. Each reader gives rows of (class, cx, cy, w, h), relative to the image."""

import collections
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import read_bytes, read_lines


class Label(NamedTuple):
    where: str
    row: tuple[float, ...]


def read_darknet_labels(path: Path, problems: list[str]) -> list[Label]:
    """Reads lines of `class cx cy w h`. Each bad line is added to `problems`."""
    labels = []
    for number, line in read_lines(path, limits.LABEL_BYTES, comments="#"):
        where = f"{path}:{number}"
        try:
            row = tuple(map(float, line.split()))
        except ValueError:
            row = ()
        if len(row) == 5 and all(map(math.isfinite, row)):
            labels.append(Label(where, row))
        else:
            hint = "; write decimals with a point, and put blanks between numbers" if re.search(r"\d,", line) else ""
            problems.append(f"{where}: expected five numbers, `class cx cy w h`, found {line[:60]!r}{hint}")
    return labels


def _relative(left: float, top: float, width: float, height: float, size: Sequence[float]) -> tuple[float, ...]:
    box = (left + width / 2) / size[0], (top + height / 2) / size[1], width / size[0], height / size[1]
    if not all(map(math.isfinite, box)):
        raise ValueError("a coordinate is not finite")
    return box


def read_voc_objects(path: Path) -> list[tuple[str, tuple[float, ...]]]:
    """Returns the class name and (cx, cy, w, h) of each object."""
    data = read_bytes(path, limits.LABEL_BYTES)

    def numbers(element: ElementTree.Element, parent: str, *tags: str) -> list[float]:
        texts = [element.findtext(f"{parent}/{tag}") for tag in tags]
        if not all(texts):
            raise ValueError(f"<{parent}> needs {', '.join(tags)}")
        return [float(text or "") for text in texts]

    try:
        root = ElementTree.fromstring(data.lstrip())
        objects = []
        for element in root.findall("object"):
            left, top, right, bottom = numbers(element, "bndbox", "xmin", "ymin", "xmax", "ymax")
            size = numbers(root, "size", "width", "height")
            # VOC counts pixels from 1.
            box = _relative(left - 1, top - 1, right - left, bottom - top, size)
            objects.append((element.findtext("name", "").strip(), box))
        return objects
    except ZeroDivisionError:
        raise DarknetError(f"{path}: <size> gives a width or height of 0") from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DarknetError(f"{path}: not a VOC annotation: {error}") from None


def read_voc_labels(path: Path, names: Sequence[str], problems: list[str]) -> list[Label]:
    labels = []
    for number, (name, box) in enumerate(read_voc_objects(path), 1):
        if name in names:
            labels.append(Label(f"{path}: object {number}", (names.index(name), *box)))
        else:
            problems.append(f"{path}: object {number}: {name!r} is not in the names file")
    return labels


class CocoImage(NamedTuple):
    id: int | str
    file: str
    labels: list[Label]


class Coco(NamedTuple):
    """A COCO file. Classes are its categories in the order of their ids; crowd boxes are left out."""

    names: list[str]
    category_ids: list[int]
    images: list[CocoImage]


def read_coco(path: Path) -> Coco:
    data, where = read_bytes(path, limits.ANNOTATION_BYTES), str(path)
    try:
        document = json.loads(data)
        categories = sorted((category["id"], str(category["name"])) for category in document["categories"])
        classes = {category: index for index, (category, _) in enumerate(categories)}
        sizes = {image["id"]: (float(image["width"]), float(image["height"])) for image in document["images"]}
        labels = collections.defaultdict(list)
        for number, entry in enumerate(document.get("annotations", ())):
            where = f"{path}: annotation {entry.get('id', number)}"
            if entry.get("iscrowd") not in (1, "1"):
                left, top, width, height = map(float, entry["bbox"])
                row = classes[entry["category_id"]], *_relative(left, top, width, height, sizes[entry["image_id"]])
                labels[entry["image_id"]].append(Label(where, row))
        where = str(path)
        images = [CocoImage(image["id"], str(image["file_name"]), labels[image["id"]]) for image in document["images"]]
    except KeyError as error:
        raise DarknetError(f"{where}: not valid COCO: it lacks the key or id {error}") from None
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DarknetError(f"{where}: not valid COCO: {error}") from None
    return Coco([name for _, name in categories], [category for category, _ in categories], images)
