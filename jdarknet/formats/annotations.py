"""Files that label many images: COCO's JSON, and CVAT's XML."""

import collections
import itertools
import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError, warn_of
from jdarknet.formats.files import read_bytes
from jdarknet.formats.labels import Box, Labels, around, from_corner, stated_size


class Annotated(NamedTuple):
    name: str  # the image's path, as written
    labels: Labels
    id: int | str | None = None
    subset: str = ""


class Annotations(NamedTuple):
    path: Path
    categories: dict[str, Any]  # the id of each name, in order
    images: list[Annotated]


def read_annotations(path: Path) -> Annotations | None:
    """None if the file is JSON or XML of another kind."""
    return (read_coco if path.suffix.lower() == ".json" else read_cvat)(path)


def _id(value: object) -> int | str:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, int):
        return value
    whole = re.fullmatch(r"(0|[1-9][0-9]{0,17})(\.0)?", str(value))
    return int(whole[1]) if whole else str(value)


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a COCO file, so each goes as soon as it is parsed."""
    polygons = entry.pop("segmentation", None)
    if polygons and isinstance(polygons, list) and not entry.get("bbox"):
        x, y, width, height = around(list(itertools.chain.from_iterable(polygons)))
        entry["bbox"] = [x - width / 2, y - height / 2, width, height]
    return entry


def _is_placeholder(category: dict[str, Any], categories: list[dict[str, Any]]) -> bool:
    """Roboflow starts with a root that every class has as its supercategory, and some converters with a background."""
    has_children = any(other.get("supercategory") == category["name"] for other in categories if other is not category)
    is_root = has_children and category.get("supercategory") in (None, "", "none")
    return is_root or str(category["name"]).strip("_").lower() == "background"


def read_coco(path: Path) -> Annotations | None:
    data, where = read_bytes(path, limits.ANNOTATION_BYTES), str(path)
    try:
        document = json.loads(data, object_hook=_without_mask)
        if not isinstance(document, dict) or not (
            "images" in document and {"annotations", "categories"} & set(document)
        ):
            return None
        categories = sorted(document["categories"], key=lambda category: _id(category["id"]))
        names = {_id(category["id"]): str(category["name"]).strip() for category in categories}
        boxes: dict[int | str, list[Box]] = {_id(image["id"]): [] for image in document["images"]}
        if len(boxes) < len(document["images"]):
            ((id_, _),) = collections.Counter(_id(image["id"]) for image in document["images"]).most_common(1)
            raise ValueError(f"two images have the id {id_}")
        used = set()
        for number, entry in enumerate(document.get("annotations", ())):
            where = f"{path}: annotation {entry.get('id', number)}"
            place, crowd = from_corner(*map(float, entry["bbox"])), entry.get("iscrowd") in (1, "1")
            boxes[_id(entry["image_id"])].append(Box(where, names[_id(entry["category_id"])], place, crowd))
            used.add(_id(entry["category_id"]))
        where = str(path)
        # Label Studio states the size of the stored pixels, but measures its boxes on the upright image.
        info = document.get("info")
        upright = isinstance(info, dict) and info.get("contributor") == "Label Studio"
        images = []
        for image in document["images"]:
            size = stated_size(image.get("width"), image.get("height"))
            id_ = image["id"] if isinstance(image["id"], str) else _id(image["id"])  # as results must give it
            labels = Labels(path, boxes[_id(id_)], True, size, upright)
            images.append(Annotated(str(image["file_name"]), labels, id_))
        classes = [each for each in categories if _id(each["id"]) in used or not _is_placeholder(each, categories)]
    except KeyError as error:
        raise DarknetError(f"{where}: not valid COCO: it lacks the key or id {error}") from None
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DarknetError(f"{where}: not valid COCO: {error}") from None
    return Annotations(path, {names[_id(each["id"])]: _id(each["id"]) for each in classes}, images)


def _cvat_place(shape: ElementTree.Element) -> tuple[float, ...] | None:
    """The box around a shape, if the shape has an area."""

    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    angle = math.radians(float(shape.get("rotation", 0)))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    match shape.tag:
        case "box":
            x, y, width, height = around(numbers("xtl", "ytl", "xbr", "ybr"))
            return x, y, width * cos + height * sin, width * sin + height * cos
        case "ellipse":
            x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
            across, down = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
            return around([x - across, y - down, x + across, y + down])
        case "polygon":
            return around([float(number) for number in shape.attrib["points"].replace(";", ",").split(",")])
        case "mask":
            return from_corner(*numbers("left", "top", "width", "height"))
    return None


def read_cvat(path: Path) -> Annotations | None:
    data, where = read_bytes(path, limits.ANNOTATION_BYTES), str(path)
    images, others = [], []
    try:
        root = ElementTree.fromstring(data.lstrip())
        if root.tag != "annotations":
            return None
        if root.find("track") is not None:
            raise DarknetError(f'{path}: holds the tracks of a video; export the task as "CVAT for images"')
        for image in root.findall("image"):
            where, boxes = f"{path}: {image.get('name')}", []
            for shape in image:
                if place := _cvat_place(shape):
                    boxes.append(Box(where, shape.attrib["label"].strip(), place))
                else:
                    others.append(f"{where}: <{shape.tag}>")
            labels = Labels(path, boxes, True, stated_size(image.get("width"), image.get("height")))
            images.append(Annotated(image.attrib["name"], labels, subset=image.get("subset", "")))
    except DarknetError:
        raise
    except KeyError as error:
        raise DarknetError(f"{where}: not valid CVAT XML: it lacks the attribute {error}") from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DarknetError(f"{where}: not valid CVAT XML: {error}") from None
    warn_of(path, others, "shape(s) enclose no area, and are left out")
    declared = [label.findtext("name", "").strip() for label in root.iterfind("meta/*/labels/label")]
    drawn = [str(box.kind) for image in images for box in image.labels.boxes]
    return Annotations(path, {name: id_ for id_, name in enumerate(dict.fromkeys(declared + drawn), 1)}, images)
