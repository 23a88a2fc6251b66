"""The images that one file names: a list, an annotation file or a data.yaml."""

import collections
from pathlib import Path, PurePosixPath

from jdarknet.data.images import images_among
from jdarknet.data.layout.locator import ImageIndex, ImageLocator
from jdarknet.data.layout.survey import Entry, Statement, Survey
from jdarknet.formats import limits
from jdarknet.formats.annotations import Annotations
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import read_lines
from jdarknet.formats.paths import Finder, files_under, not_found, spellings
from jdarknet.formats.splits import Split
from jdarknet.formats.ultralytics import DataYaml


def listed(file: Path, locate: ImageLocator, problems: list[str]) -> list[Entry]:
    entries = []
    for number, line in read_lines(file, limits.LIST_BYTES):
        try:
            entries.append(Entry(locate(line, file.stem), f"{file}:{number}: "))
        except DarknetError as error:
            problems.append(f"{file}:{number}: {error}")
    return entries


def of_split(source: Path, split: Split, root: Path, index: ImageIndex | None, problems: list[str]) -> list[Entry]:
    """From a folder or a list in the set at `root`. Test images are often not handed out, and are not needed."""
    if source.is_dir():
        return [Entry(path) for path in images_among(files_under(source), source)]
    locator = ImageLocator(source, [source.parent, root, Path()], root, index)
    return listed(source, locator, [] if split == "test" else problems)


def annotate(
    found: Survey, annotations: Annotations, locate: ImageLocator, problems: list[str]
) -> dict[str, list[Entry]]:
    """Adds an annotation file to a survey. Returns its images, by the name of their subset."""
    subsets = collections.defaultdict(list)
    has_one_folder = len({PurePosixPath(spellings(image.name)[-1]).parent for image in annotations.images}) == 1
    for image in annotations.images:
        subset = image.subset or annotations.path.stem
        try:
            path = locate(image.name, subset, has_one_folder)
        except DarknetError as error:
            problems.append(f"{annotations.path}: {error}")
            continue
        found.annotated.setdefault(path, []).append(image)
        subsets[subset].append(Entry(path, f"{annotations.path}: "))
    if subsets:
        found.annotations.append(annotations)
    return subsets


def described(description: DataYaml, absent: list[str], problems: list[str]) -> list[Statement]:
    """The splits of a data.yaml. Those that are not there are added to `absent`."""
    finder, home, statements = Finder(), description.path.parent, []
    starts = [home, home / "..", home / "../datasets", Path()]
    root = finder.find(description.root, starts) if description.root else None
    homes = [root, home] if root else [home]
    for split, names in description.splits.items():
        for name in names:
            if source := finder.find_moved(name, homes, home) or finder.find(name, homes):
                statements.append(Statement(split, of_split(source, split, home, None, problems), home))
            elif split != "test":  # Roboflow names a test folder even where there is none
                absent.append(f"{description.path}: {not_found(name, homes)}")
    return statements
