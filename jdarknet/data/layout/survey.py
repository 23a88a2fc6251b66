"""What is known of a data set before its label files are read: its images, its splits and its annotation files."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from jdarknet.data.images import checksum
from jdarknet.data.layout.label_files import LabelFiles
from jdarknet.data.layout.splits import own_split
from jdarknet.data.parallel import ordered_map
from jdarknet.formats.annotations import Annotated, Annotations
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.splits import Split
from jdarknet.formats.ultralytics import DataYaml


class Entry(NamedTuple):
    path: Path
    where: str = ""  # the line that names it, as a prefix for messages


class Statement(NamedTuple):
    """That some images are in a split, by a file in `folder`."""

    split: Split
    entries: list[Entry]
    folder: Path


@dataclasses.dataclass
class Survey:
    source: Path
    entries: list[Entry] = dataclasses.field(default_factory=list)  # a list may repeat an image
    files: list[Path] = dataclasses.field(default_factory=list)  # all in the folder, if it is one
    splits: dict[Split, list[Path]] = dataclasses.field(default_factory=dict)
    scopes: dict[Split, set[Path]] = dataclasses.field(default_factory=dict)  # the folders where each is settled
    annotations: list[Annotations] = dataclasses.field(default_factory=list)
    annotated: dict[Path, list[Annotated]] = dataclasses.field(default_factory=dict)
    descriptions: list[DataYaml] = dataclasses.field(default_factory=list)
    unread: list[str] = dataclasses.field(default_factory=list)  # faults of files that may or may not hold labels
    label_files: LabelFiles = dataclasses.field(default_factory=LabelFiles)  # shared, so a folder is listed once

    def __post_init__(self) -> None:
        self._real = functools.cache(Path.resolve)  # of folders only: two links to one file are two images

    @property
    def is_annotation_file(self) -> bool:
        return [annotations.path for annotations in self.annotations] == [self.source]

    def is_settled(self, split: Split, image: Path) -> bool:
        folder = self._real(image.parent)
        return not self.scopes.get(split, set()).isdisjoint([folder, *folder.parents])

    def add_splits(self, statements: Iterable[Statement]) -> None:
        """Adds statements of one rank, and any images that are new. Within the folders that a higher rank speaks of,
        it stands; elsewhere they count, as a folder may hold several exports."""
        known = {(self._real(entry.path.parent), entry.path.name): entry for entry in self.entries}
        fresh = [
            Statement(split, [entry for entry in entries if not self.is_settled(split, entry.path)], folder)
            for split, entries, folder in statements
        ]
        for split, entries, folder in (statement for statement in fresh if statement.entries):
            places = [(self._real(entry.path.parent), entry.path.name) for entry in entries]
            members = [known.setdefault(place, entry).path for place, entry in zip(places, entries)]
            self.splits.setdefault(split, []).extend(members)
            scope = os.path.commonpath({self._real(folder), *(parent for parent, _ in places)})
            self.scopes.setdefault(split, set()).add(Path(scope))
        self.entries = list(known.values())

    def divided(self) -> tuple[list[Entry], list[Entry]]:
        """Its own training and validation images; it may have none of the latter."""
        images = [entry.path for entry in self.entries]
        unspoken = [image for image in images if not self.is_settled("train", image)]
        parts = own_split(self.source, images, self.splits, unspoken)
        train, valid = ([entry for entry in self.entries if entry.path in part] for part in parts)
        return train, valid

    def part(self, split: str) -> list[Entry]:
        """What a .data file means by naming this as its `split`: that part of it, or all if it has no parts."""
        if split == "train":
            return self.divided()[0] if self.splits else self.entries
        if members := set(self.splits.get("valid") or self.splits.get("test") or ()):
            return [entry for entry in self.entries if entry.path in members]
        if self.splits:
            warn(f"{self.source}: has no validation split, so scores are those of the training images")
        return self.entries


def without_repeats(entries: Iterable[Entry]) -> list[Entry]:
    firsts: dict[Path, Entry] = {}
    for entry in entries:
        firsts.setdefault(entry.path, entry)
    return list(firsts.values())


def unwritable_names(images: Iterable[Path]) -> list[str]:
    """The problems of those that a list cannot hold."""
    unwritable = (str(path) for path in images if re.search("[\r\n\udc80-\udcff]", str(path)))
    return [f"{name!a}: its name is not one line of UTF-8; rename it" for name in unwritable]


def checksums(entries: list[Entry], problems: list[str]) -> list[int]:
    """Checks that every image decodes, and gives a checksum of each."""

    def attempt(entry: Entry) -> int | str:
        try:
            return checksum(entry.path)
        except DarknetError as error:
            return f"{entry.where}{error}"

    distinct = without_repeats(entries)
    results = dict(zip((entry.path for entry in distinct), ordered_map(attempt, distinct)))
    problems += [result for result in results.values() if isinstance(result, str)]
    in_order = (results[entry.path] for entry in entries)
    return [result for result in in_order if isinstance(result, int)]
