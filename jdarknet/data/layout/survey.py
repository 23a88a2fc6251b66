"""Opening a list, an annotation file, a data.yaml or a whole folder: which images it has, and in which splits."""

import collections
import contextlib
import dataclasses
import functools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jdarknet.data.images import checksum, images_among
from jdarknet.data.layout import splits
from jdarknet.data.layout.places import ImageLocator
from jdarknet.data.parallel import ordered_map
from jdarknet.formats import limits, ultralytics
from jdarknet.formats.annotations import Annotated, Annotations, read_annotations
from jdarknet.formats.datafile import read_data
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.files import read_lines, read_start
from jdarknet.formats.paths import Bases, Finder, files_under, folded, not_found
from jdarknet.formats.splits import SPLITS, Split, split_mentioned, split_named

_MASK_FOLDERS = {"segmentationclass", "segmentationobject"}  # VOC's
_OTHER_COCO_TASKS = ("captions_", "image_info_", "labels_", "panoptic_", "stuff_")
_LABEL_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+.\de]+){4}")


class Entry(NamedTuple):
    path: Path
    where: str = ""  # the line that names it, as a prefix for messages


@dataclasses.dataclass
class Survey:
    source: Path
    entries: list[Entry] = dataclasses.field(default_factory=list)  # a list may repeat an image
    files: list[Path] = dataclasses.field(default_factory=list)  # all in the folder, if it is one
    splits: dict[Split, list[Path]] = dataclasses.field(default_factory=dict)
    annotations: list[Annotations] = dataclasses.field(default_factory=list)
    annotated: dict[Path, list[Annotated]] = dataclasses.field(default_factory=dict)
    unread: list[str] = dataclasses.field(default_factory=list)  # faults of files that may or may not hold labels

    @property
    def is_annotation_file(self) -> bool:
        return [annotations.path for annotations in self.annotations] == [self.source]

    def divided(self) -> tuple[list[Entry], list[Entry]]:
        """Its own training and validation images; it may have none of the latter."""
        parts = splits.own_split(self.source, [entry.path for entry in self.entries], self.splits)
        train, valid = ([entry for entry in self.entries if entry.path in part] for part in map(set, parts))
        return train, valid

    def part(self, split: str) -> list[Entry]:
        """What a .data file means by naming this as its `split`: that part of it, or all if it has no parts."""
        if not self.splits.keys() - {"train"}:
            return self.entries
        if split == "train":
            return self.divided()[0]
        members = set(self.splits.get("valid") or self.splits["test"])
        return [entry for entry in self.entries if entry.path in members]


def without_repeats(entries: Iterable[Entry]) -> list[Entry]:
    firsts: dict[Path, Entry] = {}
    for entry in entries:
        firsts.setdefault(entry.path, entry)
    return list(firsts.values())


def is_label_file(path: Path) -> bool:
    """By its first line or its root element, whether or not it has an image."""
    start = read_start(path)
    return bool(_LABEL_ROW.match(start) if path.suffix.lower() == ".txt" else re.search(rb"<annotation[ >]", start))


def survey(source: Path, bases: Bases, problems: list[str], classes: Collection[str] | None = None) -> Survey:
    """Whatever is wrong is added to `problems`. `classes` are a classifier's, whose set has no label files."""
    before, suffix = len(problems), source.suffix.lower()
    if source.is_dir():
        found = _survey_folder(source, problems, classes)
    elif suffix in ultralytics.SUFFIXES:
        found = _survey_description(source, problems)
    elif suffix in (".json", ".xml"):
        found = _survey_annotations(source, bases, problems)
    else:
        found = Survey(
            source, _listed(source, ImageLocator(source, [bases.main, source.parent, bases.spare]), problems)
        )
    if not found.entries and len(problems) == before:
        problems.append(f"{source}: holds no images")
    return found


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
    return [result for entry in entries if isinstance(result := results[entry.path], int)]


def _listed(file: Path, locate: ImageLocator, problems: list[str]) -> list[Entry]:
    entries = []
    for number, line in read_lines(file, limits.LIST_BYTES):
        try:
            entries.append(Entry(locate(line, file.stem), f"{file}:{number}: "))
        except DarknetError as error:
            problems.append(f"{file}:{number}: {error}")
    return entries


def _subset(annotations: Annotations, image: Annotated) -> str:
    return image.subset or annotations.path.stem


def _annotate(found: Survey, annotations: Annotations, locate: ImageLocator, problems: list[str]) -> dict[Path, str]:
    """Adds an annotation file to a survey. Returns its images, each with the name of its subset."""
    subsets = {}
    for image in annotations.images:
        try:
            path = locate(image.name, _subset(annotations, image))
        except DarknetError as error:
            problems.append(f"{annotations.path}: {error}")
            continue
        found.annotated.setdefault(path, []).append(image)
        subsets[path] = _subset(annotations, image)
    if subsets:
        found.annotations.append(annotations)
    return subsets


def _splits_of_subsets(subsets: Iterable[tuple[Path, str]]) -> list[tuple[Split, list[Entry]]]:
    members = collections.defaultdict(list)
    for image, subset in subsets:
        members[subset].append(Entry(image))
    return [(split, members[subset]) for subset, split in splits.splits_of_siblings(members).items()]


def _survey_annotations(file: Path, bases: Bases, problems: list[str]) -> Survey:
    if not (annotations := read_annotations(file)):
        raise DarknetError(f"{file}: is neither a COCO file nor CVAT's XML")
    found = Survey(file)
    subsets = _annotate(found, annotations, ImageLocator(file, [file.parent, *bases]), problems)
    found.entries = [Entry(path, f"{file}: ") for path in subsets]
    if len(set(subsets.values())) > 1:
        _add_splits(found, _splits_of_subsets(subsets.items()))
    return found


def _survey_description(file: Path, problems: list[str]) -> Survey:
    if not (described := ultralytics.read_data_yaml(file)):
        raise DarknetError(f"{file}: describes no data set: it has no names")
    found = Survey(file, files=[file])
    _add_splits(found, _described_splits(described, problems))
    return found


def _described_splits(described: ultralytics.DataYaml, problems: list[str]) -> Iterator[tuple[Split, list[Entry]]]:
    finder, home = Finder(), described.path.parent
    root = finder.find(described.root, [home, home / "..", home / "../datasets", Path()]) if described.root else None
    homes = [root, home] if root else [home]
    for split, names in described.splits.items():
        for name in names:
            source = finder.find_moved(name, homes, home) or finder.find(name, homes)
            if source:
                yield split, _members(source, split, home, [], problems)
            elif split != "test":  # Roboflow names a test folder even where there is none
                problems.append(f"{described.path}: {not_found(name, homes)}")


def _members(source: Path, split: Split, root: Path, images: list[Path], problems: list[str]) -> list[Entry]:
    """The images of one split's folder or list. Test images are often not handed out, and are not needed."""
    if source.is_dir():
        return [Entry(path) for path in images_among(files_under(source), source)]
    locator = ImageLocator(source, [source.parent, root, Path()], root, images)
    return _listed(source, locator, [] if split == "test" else problems)


def _add_splits(found: Survey, given: Iterable[tuple[Split, list[Entry]]]) -> None:
    """Adds the splits that are not known yet, and any of their images that are new."""
    real = functools.cache(Path.resolve)  # of folders only: two links to one file are two images

    def key(path: Path) -> tuple[Path, str]:
        return real(path.parent), path.name

    known, settled = {key(entry.path): entry for entry in found.entries}, set(found.splits)
    for split, entries in given:
        if split not in settled and entries:
            members = [known.setdefault(key(entry.path), entry).path for entry in entries]
            found.splits.setdefault(split, []).extend(members)
    found.entries = list(known.values())


def _is_project(data: Path) -> bool:
    return bool(re.search(rb"(?m)^origin = ", read_start(data, 4096)))


def _survey_folder(root: Path, problems: list[str], classes: Collection[str] | None) -> Survey:
    files = files_under(root)
    projects = {path.parent for path in files if path.suffix == ".data" and _is_project(path)} - {root}
    skipped = {
        folder
        for folder in {path.parent for path in files} - {root}
        if folder.name.lower() in _MASK_FOLDERS or any(map(folder.is_relative_to, projects))
    }
    files = [path for path in files if path.parent not in skipped]
    images = images_among(files, root)
    found = Survey(root, [Entry(path) for path in images], files)
    if classes is None:
        stems = {folded(path.stem) for path in images}
        others = [path for path in files if folded(path.stem) not in stems]  # none is the label file of an image
        by_annotations = _annotated_splits(found, others, images, problems)
        # From the most deliberate statement of a split to the least.
        _add_splits(found, _declared_splits(root, others, images, problems))
        _add_splits(found, _listed_splits(found, others, images, problems))
        _add_splits(found, by_annotations)
    by_folder = splits.by_folder(root, images, classes or ())
    found.splits = by_folder | found.splits
    return found


def _annotated_splits(
    found: Survey, files: list[Path], images: list[Path], problems: list[str]
) -> list[tuple[Split, list[Entry]]]:
    candidates = [path for path in files if path.suffix.lower() in (".json", ".xml")]
    has_instances = any(path.name.startswith("instances_") for path in candidates)
    other_tasks = (*_OTHER_COCO_TASKS, "person_keypoints_") if has_instances else ("captions_", "image_info_")
    subsets: list[tuple[Path, str]] = []
    for path in candidates:
        if path.name.startswith(other_tasks) or is_label_file(path):
            continue
        try:
            annotations = read_annotations(path)
        except DarknetError as error:
            found.unread.append(str(error))
            continue
        if annotations and annotations.images:
            missing: list[str] = []
            locator = ImageLocator(path, [path.parent, found.source], found.source, images)
            if here := _annotate(found, annotations, locator, missing):
                subsets += here.items()
                problems += missing
            else:  # as when only COCO's validation images were downloaded
                found.unread.append(missing[0])
                warn(f"{path}: none of its {len(missing)} image(s) is here, so it is left out")
    known = {entry.path for entry in found.entries}
    found.entries += [Entry(path) for path in found.annotated if path not in known]
    return _splits_of_subsets(subsets)


def _declared_splits(
    root: Path, files: list[Path], images: list[Path], problems: list[str]
) -> list[tuple[Split, list[Entry]]]:
    """Those of the set's own data.yaml or, where it has none, its .data file."""
    described = descriptions(files, problems)
    if len({str(each.splits) for each in described}) > 1:
        names = " and ".join(str(each.path) for each in described)
        raise DarknetError(f"{names} give different splits; name one of them in place of the folder")
    if described:
        return list(_described_splits(described[0], problems))
    members = []
    for path in [path for path in files if path.suffix.lower() == ".data"][:1]:
        for split in SPLITS:
            with contextlib.suppress(DarknetError):  # it may be for other lists than this set has
                name = read_data(path).text(split, "")
                source = name and Finder().find_moved(name, [path.parent], root)
                if source and source.suffix.lower() == ".txt":
                    members.append((split, _members(source, split, root, images, problems)))
    return members


def descriptions(files: list[Path], problems: list[str]) -> list[ultralytics.DataYaml]:
    """The outermost data.yaml files, by whatever name."""
    found = []
    for path in files:
        try:
            found.append(path.suffix.lower() in ultralytics.SUFFIXES and ultralytics.read_data_yaml(path))
        except DarknetError as error:
            problems += [str(error)] if path.stem.lower().startswith("data") else []
    described = [each for each in found if each]
    return [each for each in described if len(each.path.parts) == min(len(other.path.parts) for other in described)]


def _listed_splits(
    found: Survey, files: list[Path], images: list[Path], problems: list[str]
) -> list[tuple[Split, list[Entry]]]:
    """Those of lists such as train.txt, Validation.txt or ImageSets/Main/val.txt."""
    by_folder: dict[Path, dict[str, Path]] = collections.defaultdict(dict)
    for path in files:
        if path.suffix.lower() in (".txt", ".list", ".lst") and _may_list_a_split(path):
            by_folder[path.parent][path.stem] = path
    members = []
    for lists in by_folder.values():
        if "train" in map(str.lower, lists):
            lists = {stem: path for stem, path in lists.items() if stem.lower() != "trainval"}
        for stem, split in splits.splits_of_siblings(lists).items():
            if split not in found.splits:
                missing: list[str] = []
                members.append((split, entries := _members(lists[stem], split, found.source, images, missing)))
                problems += missing if entries or split_named(stem) else []  # else it is some other text
    return members


def _may_list_a_split(path: Path) -> bool:
    if not split_mentioned(path.stem) or is_label_file(path):
        return False
    if path.parent.parent.name.lower() == "imagesets":  # VOC has lists for other tasks, and for each class
        return path.parent.name.lower() == "main" and "_" not in path.stem
    return True
