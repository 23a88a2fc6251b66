"""A folder with a subfolder for each class, as names and two splits, with no .data file."""

import collections
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jdarknet.data.classification_set import ClassificationSet, Labeller, checksum_of
from jdarknet.data.images import is_image
from jdarknet.data.layout.classes import match_names
from jdarknet.data.layout.discovery import files_of_set, survey
from jdarknet.data.layout.label_files import is_label_file
from jdarknet.data.layout.splits import held_out, splits_of_siblings
from jdarknet.data.layout.survey import Entry, unwritable_names
from jdarknet.formats.errors import DarknetError, collecting, raise_all, warn_of
from jdarknet.formats.paths import Bases
from jdarknet.formats.splits import split_named


class OpenedClasses(NamedTuple):
    names: list[str]
    train: ClassificationSet
    valid: ClassificationSet


def _classes_below(images: Sequence[Path], depth: int) -> dict[Path, str]:
    """Goes down through lone folders and splits, to the first level where folders stand side by side."""
    children = collections.defaultdict(list)
    for image in images:
        if len(image.parts) > depth + 1:
            children[image.parts[depth]].append(image)
    below = {name: _classes_below(children[name], depth + 1) for name in splits_of_siblings(children)}
    if len(children) == 1:
        return _classes_below(children.popitem()[1], depth + 1)
    if any(below.values()) or all(map(split_named, children)):  # else train/ may hold trains, beside car/
        return {image: name for classes in below.values() for image, name in classes.items()}
    return {image: name for name, own in children.items() for image in own}


def class_folders(source: Path) -> dict[Path, str]:
    """The folder that gives each image its class; none if the source has boxes, or fewer than two such folders."""
    files = files_of_set(source) if source.is_dir() else []
    classes = _classes_below(list(filter(is_image, files)), len(source.parts))
    if not classes or any(is_label_file(path) for path in files if path.suffix.lower() in (".txt", ".xml")):
        return {}
    with warnings.catch_warnings(action="ignore"):  # they would be about boxes
        found = survey(source, Bases(), [])
    return {} if found.annotations or found.descriptions or found.unread else classes


def open_classes(
    source: Path, folders: dict[Path, str], names: list[str] | None = None, seed: int = 0
) -> OpenedClasses:
    """Checks every image. The set's own split is kept; without one, some images of each class are held out."""
    names, problems = names or sorted(set(folders.values())), list[str]()
    indices = match_names(set(folders.values()), names)
    raise_all(
        [f"{source}: its folder {name} is not in `names`" for name in sorted(set(folders.values()) - indices.keys())]
    )
    own = [[entry.path for entry in part] for part in survey(source, Bases(), problems, names).divided()]
    strays = [path for part in own for path in part if path not in folders]
    warn_of(source, strays, "image(s) are in no class's folder, and are left out")
    train, valid = ({path: indices[folders[path]] for path in part if path in folders} for part in own)
    if not valid:
        by_class = collections.defaultdict(list)
        for path, index in train.items():
            by_class[index].append(path)
        held = {path for paths in by_class.values() if len(paths) > 1 for path in held_out(source, paths, seed)}
        valid = {path: train.pop(path) for path in sorted(held)}
    if not (train and valid):
        raise DarknetError(f"{source}: {len(train | valid)} image(s) are too few to both train and validate on")
    warn_of(
        source,
        [names[i] for i in sorted(set(range(len(names))) - {*train.values()})],
        "class(es) have no image to learn from",
    )

    labeller = Labeller(names)  # training will find the classes again, from a list
    for path, index in (train | valid).items():
        with collecting(problems):
            if (other := labeller(path)) != index:
                problems.append(f"{path}: is under {folders[path]}/, but its path also says {names[other]}; move it")
    problems += unwritable_names(train | valid)
    opened = OpenedClasses(names, _checked(train, problems), _checked(valid, problems))
    raise_all(problems)
    return opened


def _checked(classes: dict[Path, int], problems: list[str]) -> ClassificationSet:
    checksum = checksum_of(list(map(Entry, classes)), list(classes.values()), problems)
    return ClassificationSet(list(classes), np.array(list(classes.values()), int), checksum)
