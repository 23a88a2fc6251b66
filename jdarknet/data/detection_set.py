"""Images with boxes, from Darknet lists, folders, VOC XML or COCO JSON."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jdarknet.data.lists import Entry, list_images, unreadable_images
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.files import locate
from jdarknet.formats.labels import Label, read_coco, read_darknet_labels, read_voc_labels

_IMAGE_FOLDERS = ("images", "JPEGImages")
_OVERHANG = 0.1  # of the image: a box further over the edge than this is a mistake, not a rounding


class Sample(NamedTuple):
    path: Path
    boxes: np.ndarray  # [N, 5] rows of (class, cx, cy, w, h)
    id: int | str  # for COCO results


class DetectionSet(NamedTuple):
    samples: list[Sample]
    source: Path
    category_ids: list[int] | None  # of each class, if the source is a COCO file


def label_candidates(image: Path) -> list[Path]:
    """Where an image's labels may be: beside it, or in labels/ or Annotations/ next to images/ or JPEGImages/."""
    parts = image.absolute().parts
    at = max((i for i, part in enumerate(parts[:-1]) if part in _IMAGE_FOLDERS), default=None)

    def under(folder: str) -> list[Path]:
        return [] if at is None else [Path(*parts[:at], folder, *parts[at + 1 :])]

    text = [path.with_suffix(".txt") for path in (image, *under("labels"))]
    voc = [image, *under("Annotations"), *under("annotations"), *under("labels")]
    return text + [path.with_suffix(".xml") for path in voc]


def label_file(image: Path) -> Path | None:
    return next((path for path in label_candidates(image) if path.is_file()), None)


def _labels_of(entry: Entry, names: Sequence[str], problems: list[str]) -> list[Label]:
    path = label_file(entry.path)
    if path is None:
        tried = " and ".join(str(path) for path in label_candidates(entry.path) if path.suffix == ".txt")
        problems.append(f"{entry.where}{entry.path} has no label file; tried {tried} (an empty one means no objects)")
        return []
    try:
        return read_voc_labels(path, names, problems) if path.suffix == ".xml" else read_darknet_labels(path, problems)
    except DarknetError as error:
        problems.append(str(error))
        return []


def _checked(labels: list[Label], classes: int, problems: list[str], repairs: dict[str, list[str]]) -> np.ndarray:
    rows = []
    for where, (kind, x, y, width, height) in labels:
        left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        overhang = max(-left, -top, right - 1, bottom - 1)
        if kind != int(kind) or not 0 <= kind < classes:
            problems.append(f"{where}: class {kind:g} is not among the {classes} classes, 0 to {classes - 1}")
        elif max(x, y, width, height) > 2:
            problems.append(f"{where}: these look like pixels; divide them by the image's width and height")
        elif min(width, height) < 0 or not (min(x, y) >= -_OVERHANG and max(x, y) <= 1 + _OVERHANG):
            problems.append(f"{where}: the box has a negative size or lies outside the image")
        elif min(right, 1) <= max(left, 0) or min(bottom, 1) <= max(top, 0):
            repairs["of no size skipped"].append(where)
        elif overhang > 1e-5:
            repairs["over the edge clipped"].append(where)
            left, top, right, bottom = max(left, 0), max(top, 0), min(right, 1), min(bottom, 1)
            rows.append((kind, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top))
        else:
            rows.append((kind, x, y, width, height))
    return np.array(rows, np.float32).reshape(-1, 5)


def _image_id(path: Path) -> int | str:
    digits = path.stem.rpartition("_")[2]
    return int(digits) if digits.isascii() and digits.isdigit() else path.stem


def image_ids(paths: Sequence[Path]) -> list[int | str]:
    """The number that ends each name, as COCO's files have; the names themselves where numbers would clash."""
    ids = [_image_id(path) for path in paths]
    numbered = all(isinstance(id_, int) for id_ in ids) and len(set(ids)) == len(set(paths))
    return ids if numbered else [path.stem for path in paths]


def read_detection_set(
    source: Path,
    data_folder: Path,
    names: Sequence[str],
    problems: list[str],
    *,
    decode: bool = False,
    labelled: bool = True,
) -> DetectionSet:
    """Reads a list, a folder or a COCO file, adding whatever is wrong to `problems`.

    Args:
        source: the list, folder or .json file.
        data_folder: that of the .data file, from which paths may start.
        names: the classes.
        problems: the list to add to.
        decode: also check that every image can be read.
        labelled: false leaves every sample without boxes.
    """
    category_ids = None
    if source.suffix.lower() == ".json":
        entries, labels, ids, category_ids = _coco_entries(source, data_folder, names, problems)
    else:
        entries = list_images(source, data_folder, problems)
        labels = [_labels_of(entry, names, problems) if labelled else [] for entry in entries]
        ids = image_ids([entry.path for entry in entries])
    repairs: dict[str, list[str]] = collections.defaultdict(list)
    samples = [
        Sample(e.path, _checked(rows, len(names), problems, repairs), id_) for e, rows, id_ in zip(entries, labels, ids)
    ]
    if repairs:
        counts = (f"{len(places)} box(es) {repair} (first at {places[0]})" for repair, places in repairs.items())
        warn(f"{source}: {'; '.join(counts)}")
    if decode:
        problems += unreadable_images(entries)
    return DetectionSet(samples, source, category_ids)


def _coco_entries(
    source: Path, data_folder: Path, names: Sequence[str], problems: list[str]
) -> tuple[list[Entry], list[list[Label]], list[int | str], list[int]]:
    coco = read_coco(source)
    # By name where the names file has the same words, in any order; else by position, as lists spell them variously.
    order = list(range(len(coco.names)))
    if sorted(coco.names) == sorted(names) and len(set(names)) == len(names):
        order = [names.index(name) for name in coco.names]
    elif len(coco.names) != len(names) or any(n in names and names[i] != n for i, n in enumerate(coco.names)):
        problems.append(
            f"{source}: its {len(coco.names)} categories are not those of the names file: {', '.join(coco.names[:8])}"
        )
    split = source.stem.rpartition("_")[2]  # instances_val2017.json
    roots = source.parent, source.absolute().parent.parent, data_folder
    folders = [root / folder for root in roots for folder in ("", "images", split, f"images/{split}")]
    entries, labels, ids = [], [], []
    for image in coco.images:
        try:
            entries.append(Entry(locate(image.file, *folders), f"{source}: "))
        except DarknetError as error:
            problems.append(f"{source}: {error}")
            continue
        labels.append([Label(where, (order[int(row[0])], *row[1:])) for where, row in image.labels])
        ids.append(image.id)
    if not coco.images:
        problems.append(f"{source}: holds no images")
    return entries, labels, ids, [id_ for _, id_ in sorted(zip(order, coco.category_ids))]
