"""Opening whatever stands for a data set: a list, an annotation file, a data.yaml or a whole folder."""

import collections
import contextlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from jdarknet.data.images import images_among
from jdarknet.data.layout import members
from jdarknet.data.layout.label_files import LABEL_SUFFIXES, is_label_file
from jdarknet.data.layout.locator import ImageIndex, ImageLocator
from jdarknet.data.layout.splits import by_name, folder_splits, most_held, splits_of_siblings
from jdarknet.data.layout.survey import Entry, Statement, Survey
from jdarknet.formats import ultralytics
from jdarknet.formats.annotations import read_annotations
from jdarknet.formats.datafile import read_data
from jdarknet.formats.errors import DarknetError, warn, warn_of
from jdarknet.formats.files import read_start
from jdarknet.formats.paths import Bases, Finder, files_under
from jdarknet.formats.splits import SPLITS, Split, split_mentioned, split_named

_MASK_FOLDERS = {"segmentationclass", "segmentationobject"}  # VOC's
_COCO_WITHOUT_BOXES = ("captions_", "image_info_")
_COCO_BESIDE_INSTANCES = ("labels_", "panoptic_", "person_keypoints_", "stuff_")
_LIST_SUFFIXES = (".txt", ".list", ".lst")


def survey(source: Path, bases: Bases, problems: list[str], classes: Collection[str] | None = None) -> Survey:
    """Whatever is wrong is added to `problems`. `classes` are a classifier's, whose set has no label files."""
    found, before, suffix = Survey(source), len(problems), source.suffix.lower()
    if source.is_dir():
        _Folder(found, problems, classes).survey()
    elif suffix in ultralytics.SUFFIXES:
        if not (description := ultralytics.read_data_yaml(source)):
            raise DarknetError(f"{source}: describes no data set: it has no names")
        found.descriptions.append(description)
        found.add_splits(members.described(description, problems, problems))
    elif suffix in (".json", ".xml"):
        if not (annotations := read_annotations(source)):
            raise DarknetError(f"{source}: is neither a COCO file nor CVAT's XML")
        subsets = members.annotate(found, annotations, ImageLocator(source, [source.parent, *bases]), problems)
        found.entries = [entry for entries in subsets.values() for entry in entries]
        splits = splits_of_siblings(subsets) if len(subsets) > 1 else {}
        found.add_splits(Statement(split, subsets[subset], source.parent) for subset, split in splits.items())
    else:
        found.entries = members.listed(source, ImageLocator(source, [bases.main, source.parent, bases.spare]), problems)
    if not found.entries and len(problems) == before:
        problems.append(f"{source}: holds no images")
    return found


def files_of_set(root: Path) -> list[Path]:
    """All but VOC's masks, and the projects that `new` has made inside it."""
    files = files_under(root)
    data_files = (path for path in files if path.suffix == ".data")
    projects = {path.parent for path in data_files if re.search(rb"(?m)^origin = ", read_start(path, 4096))} - {root}
    skipped = {
        folder
        for folder in {path.parent for path in files} - {root}
        if folder.name.lower() in _MASK_FOLDERS or any(map(folder.is_relative_to, projects))
    }
    return [path for path in files if path.parent not in skipped]


class _Folder:
    def __init__(self, found: Survey, problems: list[str], classes: Collection[str] | None) -> None:
        self._found, self._root, self._problems, self._classes = found, found.source, problems, classes
        found.files = files_of_set(self._root)
        self._images = images_among(found.files, self._root)
        found.entries, self._index = [Entry(path) for path in self._images], ImageIndex(lambda: self._images)
        self._folder_splits = folder_splits(self._root, found.files, classes or ())

    def survey(self) -> None:
        """From the most deliberate statement of a split to the least."""
        found, others = self._found, self._found.files
        if self._classes is None:
            others = self._without_label_files(others)
            annotated = list(self._annotated(others))
            known = set(self._images)
            found.entries += [Entry(path) for path in found.annotated if path not in known]
            found.add_splits([*self._described(others), *self._in_data_files(others)])
            found.add_splits(self._listed(others, self._problems))
            found.add_splits(annotated)
        else:
            found.add_splits(self._listed(others, []))  # a classifier's lists come in many other formats
        splits = {image: self._folder_splits[image.parent] for image in self._images}
        if len(set(splits.values())) == 1:
            splits = {} if self._classes else by_name(self._images)
        if {"valid", "test"} & {*splits.values(), *found.splits}:
            entries = {split: [Entry(image) for image in splits if splits[image] == split] for split in SPLITS}
            found.add_splits(Statement(split, entries[split], self._root) for split in SPLITS)

    def _statement(self, split: Split | None, entries: list[Entry], file: Path) -> Iterator[Statement]:
        """CVAT calls a lone task's images train.txt, though its export may have been put in test/."""
        if split := most_held([split, self._folder_splits[file.parent]]):
            yield Statement(split, entries, file.parent)

    def _without_label_files(self, files: list[Path]) -> list[Path]:
        claimed = {file.absolute() for image in self._images for file in self._found.label_files.of(image)}
        others = [path for path in files if path.suffix.lower() not in LABEL_SUFFIXES or path.absolute() not in claimed]
        strays = {path for path in others if path.suffix.lower() in LABEL_SUFFIXES and is_label_file(path)}
        warn_of(self._root, sorted(strays), "label file(s) have no image, and are left out")
        return [path for path in others if path not in strays]

    def _annotated(self, files: list[Path]) -> Iterator[Statement]:
        candidates = [path for path in files if path.suffix.lower() in (".json", ".xml")]
        has_instances = any(path.name.startswith("instances_") for path in candidates)
        other_tasks = _COCO_WITHOUT_BOXES + _COCO_BESIDE_INSTANCES * has_instances
        subsets = {path: self._annotate(path) for path in candidates if not path.name.startswith(other_tasks)}
        splits = splits_of_siblings(subset for each in subsets.values() for subset in each)
        for path, each in subsets.items():
            for subset, entries in each.items():
                yield from self._statement(splits.get(subset), entries, path)

    def _annotate(self, path: Path) -> dict[str, list[Entry]]:
        try:
            annotations = read_annotations(path)
        except DarknetError as error:
            self._found.unread.append(str(error))
            return {}
        if not annotations:
            return {}
        missing: list[str] = []
        locator = ImageLocator(path, [path.parent, self._root], self._root, self._index)
        subsets = members.annotate(self._found, annotations, locator, missing)
        if missing and not subsets:  # as when only COCO's validation images were downloaded
            self._found.unread.append(missing[0])
            warn(f"{path}: none of its {len(missing)} image(s) is here, so it is left out")
        elif "test" not in (split_named(path.stem), self._folder_splits[path.parent]):
            self._problems += missing
        return subsets

    def _described(self, files: list[Path]) -> Iterator[Statement]:
        """By each data.yaml that is about this set: one that finds images, or that stands at the top."""
        by_folder: dict[Path, tuple[Path, set]] = {}
        for path in (path for path in files if path.suffix.lower() in ultralytics.SUFFIXES):
            try:
                description = ultralytics.read_data_yaml(path)
            except DarknetError as error:
                self._problems += [str(error)] if path.stem.lower().startswith("data") else []
                continue
            absent: list[str] = []
            statements = members.described(description, absent, self._problems) if description else []
            if description and (statements or path.parent == self._root):
                given = {(split, entry.path.absolute()) for split, entries, _ in statements for entry in entries}
                first, first_given = by_folder.setdefault(path.parent, (path, given)) if given else (path, given)
                if given != first_given:
                    raise DarknetError(f"{first} and {path} give different splits; name one in place of the folder")
                self._found.descriptions.append(description)
                warn_of(self._root, absent, "split(s) that its data.yaml names are not there")
                for split, entries, _ in statements:
                    yield from self._statement(split, entries, path)

    def _in_data_files(self, files: list[Path]) -> Iterator[Statement]:
        """Darknet's README has `valid = test.txt`. Of several .data files in a folder, none is the set's own."""
        data_files = [path for path in files if path.suffix.lower() == ".data"]
        counts = collections.Counter(path.parent for path in data_files)
        for path in (path for path in data_files if counts[path.parent] == 1):
            for split in SPLITS:
                with contextlib.suppress(DarknetError):  # it may be for something else altogether
                    name = read_data(path).text(split, "")
                    source = name and Finder().find_moved(name, [path.parent], self._root)
                    if source and source.suffix.lower() in _LIST_SUFFIXES:
                        entries = members.of_split(source, split, self._root, self._index, self._problems)
                        yield from self._statement(split, entries, path)

    def _listed(self, files: list[Path], problems: list[str]) -> Iterator[Statement]:
        """By lists such as train.txt, Validation.txt, ImageSets/Main/val.txt or val/list.txt."""
        by_folder: dict[Path, dict[str, Path]] = collections.defaultdict(dict)
        for path in filter(_may_list_a_split, files):
            by_folder[path.parent][path.stem] = path
        for folder, lists in by_folder.items():
            if "train" in map(str.lower, lists):
                lists = {stem: path for stem, path in lists.items() if stem.lower() != "trainval"}
            splits = splits_of_siblings(lists)
            for stem, path in lists.items():
                if split := most_held([splits.get(stem), self._folder_splits[folder]]):
                    missing: list[str] = []
                    with contextlib.suppress(*[] if split_named(stem) else [DarknetError]):
                        entries = members.of_split(path, split, self._root, self._index, missing)
                        problems += missing if entries or split_named(stem) else []  # else it is some other text
                        yield Statement(split, entries, folder)


def _may_list_a_split(path: Path) -> bool:
    if path.suffix.lower() not in _LIST_SUFFIXES:
        return False
    if path.parent.parent.name.lower() == "imagesets":  # VOC has lists for other tasks, and for each class
        return path.parent.name.lower() == "main" and "_" not in path.stem
    return bool(split_mentioned(path.stem)) or path.stem.lower() in ("list", "images", "files")
