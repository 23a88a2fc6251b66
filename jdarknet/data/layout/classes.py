"""Finding a data set's class names, and matching the names in its labels to a names file."""

import collections
import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from jdarknet.data.layout.survey import Survey
from jdarknet.formats.datafile import read_names
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.labels import Labels
from jdarknet.formats.paths import folded

_NAMES_FILES = ("classes.txt", "_classes.txt", "_darknet.labels", "labelmap.txt")
_MOST_NUMBERED = 10_000
# Darknet's coco.names has VOC's words for these classes of COCO's.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def _loosely(name: str) -> str:
    word = re.sub(r"[\s_-]", "", folded(name))
    return _SYNONYMS.get(word, word)


def match_names(words: Iterable[str], names: Sequence[str]) -> dict[str, int]:
    """The class of each word that is one of the names, or but for capitals and separators just one of them."""
    exact, loose = {name: index for index, name in reversed(list(enumerate(names)))}, collections.defaultdict(list)
    for index, name in enumerate(names):
        loose[_loosely(name)].append(index)
    found = {word: [exact[word]] if word in exact else loose[_loosely(word)] for word in words}
    return {word: indices[0] for word, indices in found.items() if len(indices) == 1}


def match_categories(source: object, categories: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """By name. Where that leaves most in their own places and none elsewhere, the rest have just been renamed."""
    classes = match_names(categories, names)
    in_place = all(categories[index : index + 1] == [word] for word, index in classes.items())
    is_renaming = len(categories) == len(names) and in_place and 2 * len(classes) >= len(names) - 1
    if is_renaming and len(classes) < len(names):
        renamed = (f"{word} as {name}" for word, name in zip(categories, names) if word not in classes)
        warn(f"{source}: by their places, its categories count as these classes: {', '.join(renamed)}")
        return {word: index for index, word in enumerate(categories)}
    return classes


def _is_names_file(path: Path) -> bool:
    return path.suffix.lower() == ".names" or path.name.lower() in _NAMES_FILES


def _names_near(found: Survey, labels: Mapping[Path, Sequence[Labels]]) -> dict[Path, list[str]]:
    """What the numbers in Darknet's label files stand for, by their data.yaml or a names file beside them."""
    firsts = ((image, each[0]) for image, each in labels.items() if each and not each[0].in_pixels)
    files, folders = found.label_files, {(image.parent, first.path.parent) for image, first in firsts}
    descriptions = [*found.descriptions, *(files.description(images) for images, _ in folders)] if folders else []
    stated = {each.path.absolute(): each.names for each in descriptions if each and each.names}
    for path in filter(_is_names_file, (path for _, folder in folders for path in files.beside(folder))):
        with contextlib.suppress(DarknetError):  # nobody asked for this file
            stated[path.absolute()] = read_names(path)
    return stated


def misnumbered(found: Survey, labels: Mapping[Path, Sequence[Labels]], names: Sequence[str]) -> list[str]:
    """The problems of numbered labels whose own names have the same classes in other places."""
    problems = []
    for path, own in sorted(_names_near(found, labels).items()):
        moved = [word for word, index in match_names(own, names).items() if own[index : index + 1] != [word]]
        if moved:
            numbers = f"{own.index(moved[0])} there, and {match_names(moved, names)[moved[0]]} in the names file"
            problems.append(f"{path}: {moved[0]} is class {numbers}; the labels can follow only one of them")
    return problems


def find_names(found: Survey, labels: Mapping[Path, Sequence[Labels]]) -> list[str]:
    """From the set's annotation files, its data.yaml or its names file; or else from the labels themselves."""
    kinds = {box.kind for sources in labels.values() for each in sources for box in each.boxes}
    numbers = [int(kind) for kind in kinds if not isinstance(kind, str) and kind < _MOST_NUMBERED]
    categories = list(dict.fromkeys(name for each in found.annotations for name in each.categories))
    if categories and not numbers:
        return _distinct(categories)
    stated = {each.path: each.names for each in found.descriptions if each.names}
    stated |= {path: names for path in filter(_is_names_file, found.files) if (names := read_names(path))}
    stated = stated or _names_near(found, labels)  # for a folder that is only a part of a set
    if len(set(map(tuple, stated.values()))) > 1:
        raise DarknetError(f"{' and '.join(map(str, stated))} name different classes; choose one with `names`")
    words = _distinct(sorted(kind for kind in kinds if isinstance(kind, str)))
    if names := next(iter(stated.values()), categories or words):
        return names
    warn(
        f"{found.source} has no .names or classes.txt, so the classes are numbered; edit the names file that is written"
    )
    return [f"class{index}" for index in range(max(numbers, default=0) + 1)]


def _distinct(words: list[str]) -> list[str]:
    """Says so if some differ only in spelling. They stay apart, as a set of letters has both A and a."""
    alike = collections.defaultdict(list)
    for word in words:
        alike[_loosely(word)].append(word)
    if groups := [" and ".join(group) for key, group in alike.items() if len(group) > 1 and len(key) > 1]:
        warn(
            f"these count as different classes; to merge them, give a names file with one of each: {'; '.join(groups)}"
        )
    return words
