"""Images with one class each, from Darknet lists, a folder for each class, or IDX files."""

import functools
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jdarknet.data.images import ImageLike
from jdarknet.data.layout.classes import match_names
from jdarknet.data.layout.discovery import survey
from jdarknet.data.layout.survey import Entry, checksums
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.idx import read_idx
from jdarknet.formats.paths import Bases
from jdarknet.formats.splits import split_named

_IDX_IMAGES = r"images([-.])idx[34]"


class ClassificationSet(NamedTuple):
    images: Sequence[ImageLike]
    classes: np.ndarray
    checksum: int = 0  # of the images and their classes, if they were decoded

    @property
    def size(self) -> int:
        return len(self.images)

    @property
    def files(self) -> list[Path]:
        return [image for image in self.images if isinstance(image, Path)]

    def take(self, indices: np.ndarray) -> ClassificationSet:
        images = [self.images[index] for index in indices]
        return ClassificationSet(images, self.classes[indices], zlib.crc32(indices.astype("<i8").data, self.checksum))


class Labeller:
    """Finds the class that a file's folder or name gives."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._indices = {label: index for index, label in enumerate(labels)}
        self._of_folder = functools.cache(lambda name: match_names([name], labels).get(name))
        self._lengths = sorted({len(label) for label in labels}, reverse=True)

    def _within(self, text: str) -> set[str]:
        """The labels that stand in the text as words, perhaps in the plural, and not just as part of a longer one."""
        spans = [
            (at, at + n)
            for n in self._lengths
            for at in range(len(text) - n + 1)
            if text[at : at + n] in self._indices
            and _breaks_at(text, at)
            and (_breaks_at(text, at + n) or (text[at + n] == "s" and _breaks_at(text, at + n + 1)))
        ]

        def is_part_of_another(start: int, end: int) -> bool:
            return any(first <= start and end <= last for first, last in spans if (first, last) != (start, end))

        return {text[start:end] for start, end in spans if not is_part_of_another(start, end)}

    def __call__(self, path: Path) -> int:
        folder, outer = (parent.name for parent in (path.absolute().parent, path.absolute().parent.parent))
        in_name = functools.partial(self._within, path.stem)
        is_split = split_named(folder) and not split_named(outer) and in_name()  # train/ may hold more than trains
        if (index := self._of_folder(folder)) is not None and not is_split:
            return index
        found = in_name() or self._within(folder)
        if not found and (index := self._of_folder(outer)) is not None:  # cat/images/1.jpg
            return index
        if len(found) == 1:
            return self._indices[found.pop()]
        if found:
            raise DarknetError(f"{path}: its class is ambiguous: {' or '.join(sorted(found))}")
        raise DarknetError(
            f"{path}: neither its name nor its folder has a label as a word ({', '.join(self._labels[:5])})"
        )


def _breaks_at(text: str, at: int) -> bool:
    """Words end at punctuation, between letters and digits, and at a capital after a small letter."""
    pair = text[max(at - 1, 0) : at + 1]
    return len(pair) < 2 or not (pair.isalpha() or pair.isdigit()) or (pair[0].islower() and pair[1].isupper())


def checksum_of(entries: list[Entry], classes: list[int], problems: list[str]) -> int:
    """Decodes every image."""
    return zlib.crc32(np.array(checksums(entries, problems) + classes, np.uint32).data)


def read_classification_set(
    source: Path,
    bases: Bases,
    labels: Sequence[str],
    problems: list[str],
    *,
    split: str = "train",
    decode: bool = False,
) -> ClassificationSet:
    """Reads a list, a folder, or an IDX file named like train-images-idx3-ubyte.gz with its labels file beside it.

    Whatever is wrong is added to `problems`. With `decode`, that includes images that cannot be read. `split`
    is the part that is wanted, if a folder has splits of its own.
    """
    if re.search(_IDX_IMAGES, source.name):
        labels_file = source.with_name(re.sub(_IDX_IMAGES, r"labels\1idx1", source.name))
        images, classes = read_idx(source), read_idx(labels_file)
        if images.ndim < 3 or not images.size or classes.shape != images.shape[:1]:
            raise DarknetError(f"{source}: has shape {images.shape}, and {labels_file} has {classes.shape}")
        if classes.max() >= len(labels):
            problems.append(f"{labels_file}: has class {classes.max()}, but there are only {len(labels)} labels")
        checksum = zlib.crc32(classes.data, zlib.crc32(images.data))
        return ClassificationSet(images, classes.astype(int), checksum)  # type: ignore[arg-type]
    entries, labeller, found = survey(source, bases, problems, labels).part(split), Labeller(labels), []
    for path, where in entries:
        try:
            found.append(labeller(path))
        except DarknetError as error:
            problems.append(f"{where}{error}")
    checksum = checksum_of(entries, found, problems) if decode else 0
    return ClassificationSet([entry.path for entry in entries], np.array(found, int), checksum)
