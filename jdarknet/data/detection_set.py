"""Images with boxes, from whatever `layout` can open."""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jdarknet.data.images import Header, read_header
from jdarknet.data.layout import boxes
from jdarknet.data.layout.classes import match_categories, match_names, misnumbered
from jdarknet.data.layout.discovery import survey
from jdarknet.data.layout.sources import gather_labels
from jdarknet.data.layout.survey import Entry, Survey, checksums
from jdarknet.formats.errors import DarknetError, warn, warn_of
from jdarknet.formats.labels import Labels
from jdarknet.formats.paths import Bases, distinct_names

_NO_BOXES = np.zeros((0, 5), np.float32)


class Sample(NamedTuple):
    path: Path
    boxes: np.ndarray  # [N, 5] rows of (class, cx, cy, w, h)
    id: int | str  # for COCO results
    crowds: np.ndarray = _NO_BOXES  # likewise: regions that only COCO's AP takes into account


class DetectionSet(NamedTuple):
    samples: list[Sample]
    source: Path
    category_ids: list[Any] | None  # of each class, if the source has them
    checksum: int = 0  # of the images and their boxes, if they were decoded


def read_detection_set(
    source: Path,
    bases: Bases,
    names: Sequence[str],
    problems: list[str],
    *,
    split: str = "train",
    decode: bool = False,
    labelled: bool = True,
) -> DetectionSet:
    """Reads a list, a folder, an annotation file or a data.yaml, adding whatever is wrong to `problems`.

    Args:
        source: what the .data file names.
        bases: where paths may start.
        names: the classes.
        problems: the list to add to.
        split: the part that is wanted, if the source has splits of its own.
        decode: also check that every image can be read.
        labelled: false leaves every sample without boxes.
    """
    found = survey(source, bases, problems)
    entries = found.part(split)
    sources = gather_labels(found, entries, problems) if labelled else {entry.path: [] for entry in entries}
    return detection_set(found, entries, sources, names, problems, decode)


def detection_set(
    found: Survey,
    entries: Sequence[Entry],
    sources: Mapping[Path, list[Labels]],
    names: Sequence[str],
    problems: list[str],
    decode: bool,
) -> DetectionSet:
    """Those of the entries that `gather_labels` kept."""
    entries = [entry for entry in entries if entry.path in sources]
    categories = {each.path: match_categories(each.path, list(each.categories), names) for each in found.annotations}
    problems += misnumbered(found, sources, names)
    rows = _rows(found.source, sources, names, categories, problems, decode)
    paths = [entry.path for entry in entries]
    samples = [
        Sample(path, rows[path].boxes, id_, rows[path].crowds) for path, id_ in zip(paths, image_ids(found, paths))
    ]
    checksum = 0
    for sample, of_image in zip(samples, checksums(entries, problems) if decode else ()):
        checksum = zlib.crc32(of_image.to_bytes(4) + sample.boxes.tobytes(), checksum)
    return DetectionSet(samples, found.source, _category_ids(found, categories, len(names)), checksum)


def _headers(paths: Sequence[Path], problems: list[str]) -> dict[Path, Header]:
    headers = {}
    for path in paths:
        try:
            headers[path] = read_header(path)
        except DarknetError as error:
            problems.append(str(error))
    return headers


def _rows(
    source: Path,
    sources: Mapping[Path, list[Labels]],
    names: Sequence[str],
    categories: Mapping[Path, Mapping[str, int]],
    problems: list[str],
    decode: bool,
) -> dict[Path, boxes.Rows]:
    headers = _headers([path for path, each in sources.items() if each], [] if decode else problems)
    sideways: dict[tuple[Path, int], bool | None] = {}
    for path, header in headers.items():
        for index, labels in enumerate(sources[path]):
            try:
                sideways[path, index] = boxes.is_sideways(labels, header)
            except DarknetError as error:
                problems.append(f"{path}: {error}")
    # A half turn, or a square image, leaves the size as it is. The rest of the set may show what its tool does.
    shown = set(sideways.values()) - {None}
    habit = shown.pop() if len(shown) == 1 else None

    words = {box.kind for each in sources.values() for labels in each for box in labels.boxes}
    named = match_names((word for word in words if isinstance(word, str)), names)
    checker, unsure = boxes.Checker(len(names), problems), []
    result = dict.fromkeys(sources, boxes.Rows(_NO_BOXES, _NO_BOXES, _NO_BOXES))
    for (path, index), is_sideways in sideways.items():
        labels, header = sources[path][index], headers[path]
        size = labels.size or (header.size if labels.in_pixels else (1, 1))
        if labels.upright:
            size, is_sideways = size[::-1] if is_sideways else size, False
        elif is_sideways is None and labels.size:
            is_sideways = habit
        if is_sideways is None and header.orientation > 1 and labels.boxes:
            unsure.append(path)
        rows = checker.rows(labels, categories.get(labels.path, named), size, header.orientation if is_sideways else 1)
        if index == 0:
            result[path] = rows
        elif not boxes.agree(result[path], rows, header.size):
            both = f"{sources[path][0].path} and {labels.path}"
            problems.append(f"{path}: has different labels in {both}; remove those that are wrong")

    for name, places in checker.unknown.items():
        problems.append(f"{places[0]}: {name!r} is not in the names file ({len(places)} box(es))")
    if checker.repairs:
        counts = (
            f"{len(places)} box(es) {repair} (first at {places[0]})" for repair, places in checker.repairs.items()
        )
        warn(f"{source}: {'; '.join(counts)}")
    crowded = [path for path, rows in result.items() for _ in rows.crowds]
    warn_of(source, crowded, "crowd box(es) are left out of training and of mAP")
    advice = "their labels must have been drawn that way up too, which `check -show_imgs` shows"
    warn_of(source, unsure, f"image(s) have an EXIF rotation and are read upright; {advice}")
    return result


def image_ids(found: Survey, paths: Sequence[Path]) -> Sequence[int | str]:
    """The annotation file's; else the number that ends each name, as COCO's files have; else the names themselves."""
    given = [found.annotated[path][0].id if path in found.annotated else None for path in paths]
    endings = [path.stem.rpartition("_")[2] for path in paths]
    numbers = [int(ending) if ending.isascii() and ending.isdigit() else None for ending in endings]
    for ids in given, numbers:
        if None not in ids and len(set(ids)) == len(set(paths)):
            return ids  # type: ignore[return-value]
    return distinct_names(paths)


def _category_ids(found: Survey, categories: Mapping[Path, Mapping[str, int]], count: int) -> list[Any] | None:
    """A class that the annotation files lack gets an id that they do not use."""
    if not found.annotations:
        return None
    first = found.annotations[0]
    ids = {index: first.categories[name] for name, index in categories[first.path].items()}
    unused = (id_ for id_ in itertools.count(1) if id_ not in first.categories.values())
    return [ids[index] if index in ids else next(unused) for index in range(count)]
