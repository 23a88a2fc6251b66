"""From an image to its label files, and to what its folder says of them."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jdarknet.formats import ultralytics
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import read_start
from jdarknet.formats.paths import Finder, folded
from jdarknet.formats.splits import split_mentioned

IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img")
LABEL_FOLDERS = ("labels", "annotations", "label", "annotation", "xmls", "annotations/xmls")
LABEL_SUFFIXES = (".txt", ".xml")
_IMAGES_IN_A_NAME = re.compile("(?i)(?<![a-z])images(?![a-z])")
_LABEL_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-+.\de]+){4}")


def is_label_file(path: Path) -> bool:
    """By its first line or its root element, whether or not it has an image."""
    start = read_start(path)
    return bool(_LABEL_ROW.match(start) if path.suffix.lower() == ".txt" else re.search(rb"<annotation[ >]", start))


def _last_image_folder(parts: Sequence[str]) -> int | None:
    return max((at for at, part in enumerate(parts) if part.lower() in IMAGE_FOLDERS), default=None)


class LabelFiles:
    """An image's labels are beside it, or under labels/ or Annotations/ in place of images/ or JPEGImages/."""

    def __init__(self) -> None:
        self._finder = Finder()
        self._folders = functools.cache(self._find_folders)
        self.description = functools.cache(self._find_description)

    def _counterparts(self, folder: Path, name: str) -> Iterator[Path]:
        """Where the labels of a folder of images would be, if they are kept under `name`; the likeliest first."""
        parts = folder.absolute().parts
        if (at := _last_image_folder(parts)) is not None:
            yield Path(*parts[:at], name, *parts[at + 1 :])
        if _IMAGES_IN_A_NAME.search(parts[-1]):
            yield Path(*parts[:-1], _IMAGES_IN_A_NAME.sub(name, parts[-1]))  # train_images, train_labels
        yield folder.absolute() / name
        if at == len(parts) - 2 and split_mentioned(parts[-1]):
            yield Path(*parts[:at], name)  # one folder for all splits

    def _find_folders(self, folder: Path) -> list[Path]:
        folders = {folder.resolve(): folder}
        for name in LABEL_FOLDERS:
            found = (self._finder.find(str(path), [Path()]) for path in self._counterparts(folder, name))
            if path := next(filter(None, found), None):
                folders.setdefault(path.resolve(), path)
        return list(folders.values())

    def of(self, image: Path) -> list[Path]:
        """Darknet's files, and then VOC's. They are called a.txt, or else a.jpg.txt."""
        return self._named(image.stem, image.parent) or self._named(image.name, image.parent)

    def _named(self, stem: str, image_folder: Path) -> list[Path]:
        files = []
        for suffix, folder in itertools.product(LABEL_SUFFIXES, self._folders(image_folder)):
            name = stem + suffix
            names = self._finder.names_in(folder).get(folded(name), [])
            files += [folder / each for each in ([name] if name in names else names)]
        return files

    def beside(self, folder: Path) -> list[Path]:
        """All that a folder holds, hidden files aside."""
        names = itertools.chain.from_iterable(self._finder.names_in(folder).values())
        return [folder / name for name in names if not name.startswith(".")]

    def _find_description(self, folder: Path) -> ultralytics.DataYaml | None:
        """The data.yaml of the set that a folder of images is in: beside images/, or above train/images/."""
        parts = folder.absolute().parts
        at = _last_image_folder(parts)
        home = folder.absolute() if at is None else Path(*parts[:at])
        for root in home, *home.parents[: bool(split_mentioned(home.name))]:
            for path in self.beside(root):
                if path.suffix.lower() in ultralytics.SUFFIXES:
                    with contextlib.suppress(DarknetError):  # it may have nothing to do with these images
                        if described := ultralytics.read_data_yaml(path):
                            return described
        return None
