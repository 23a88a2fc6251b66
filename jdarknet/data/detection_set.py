"""Images with boxes, from whatever `layout` can open."""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jdarknet.data.layout.boxes import NO_BOXES, checked_rows
from jdarknet.data.layout.classes import match_categories, misnumbered
from jdarknet.data.layout.discovery import survey
from jdarknet.data.layout.sources import gather_labels
from jdarknet.data.layout.survey import Entry, Survey, checksums
from jdarknet.formats.labels import Labels
from jdarknet.formats.paths import Bases, distinct_names


class Sample(NamedTuple):
    path: Path
    boxes: np.ndarray  # [N, 5] rows of (class, cx, cy, w, h)
    id: int | str  # for COCO results
    crowds: np.ndarray = NO_BOXES  # likewise: regions that only COCO's AP takes into account


class DetectionSet(NamedTuple):
    samples: list[Sample]
    source: Path
    category_ids: list[Any] | None  # of each class, if the source has them
    checksum: int = 0  # of the images and their boxes, if they were decoded

    @property
    def size(self) -> int:
        return len(self.samples)

    @property
    def files(self) -> list[Path]:
        return [sample.path for sample in self.samples]

    def take(self, indices: np.ndarray) -> DetectionSet:
        samples = [self.samples[index] for index in indices]
        return self._replace(samples=samples, checksum=zlib.crc32(indices.astype("<i8").data, self.checksum))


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
    rows = checked_rows(found.source, sources, names, categories, problems)
    paths = [entry.path for entry in entries]
    samples = [
        Sample(path, rows[path].boxes, id_, rows[path].crowds) for path, id_ in zip(paths, image_ids(found, paths))
    ]
    checksum = 0
    for sample, of_image in zip(samples, checksums(entries, problems) if decode else ()):
        checksum = zlib.crc32(of_image.to_bytes(4) + sample.boxes.tobytes(), checksum)
    return DetectionSet(samples, found.source, _category_ids(found, categories, len(names)), checksum)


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
