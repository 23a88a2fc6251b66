"""From an image to its label files, and from a name in a list or an annotation file to its image."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from jdarknet.data.images import is_image
from jdarknet.formats import ultralytics
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.paths import Finder, files_under, folded, not_found, spellings
from jdarknet.formats.splits import Split, split_mentioned, split_named

IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img")
LABEL_FOLDERS = ("labels", "annotations", "label", "annotation")
LABEL_SUFFIXES = (".txt", ".xml")


class LabelFiles:
    """An image's labels are beside it, or under labels/ or Annotations/ in place of images/ or JPEGImages/."""

    def __init__(self) -> None:
        self._finder = Finder()
        self._folders = functools.cache(self._find_folders)
        self.description = functools.cache(self._find_description)

    def _find_folders(self, folder: Path) -> list[Path]:
        parts = folder.absolute().parts
        at = _last_image_folder(parts)
        others = [] if at is None else [Path(*parts[:at], name, *parts[at + 1 :]) for name in LABEL_FOLDERS]
        found = (self._finder.find(str(path), [Path()]) for path in others)
        below = (self._finder.child(folder, name) for name in LABEL_FOLDERS)
        return list({path.resolve(): path for path in (*found, *below, folder) if path}.values())[::-1]

    def of(self, image: Path) -> list[Path]:
        files = []
        for folder, suffix in itertools.product(self._folders(image.parent), LABEL_SUFFIXES):
            name = image.stem + suffix
            names = self._finder.names_in(folder).get(folded(name), [])
            files += [folder / each for each in ([name] if name in names else names)]
        return files

    def _find_description(self, folder: Path) -> ultralytics.DataYaml | None:
        """The data.yaml of the set that a folder of images is in: beside images/, or above train/images/."""
        parts = folder.absolute().parts
        at = _last_image_folder(parts)
        home = folder.absolute() if at is None else Path(*parts[:at])
        for root in home, *home.parents[: bool(split_mentioned(home.name))]:
            for name in itertools.chain.from_iterable(self._finder.names_in(root).values()):
                if name.lower().endswith(ultralytics.SUFFIXES) and not name.startswith("."):
                    with contextlib.suppress(DarknetError):  # it may have nothing to do with these images
                        if described := ultralytics.read_data_yaml(root / name):
                            return described
        return None


def _last_image_folder(parts: Sequence[str]) -> int | None:
    return max((at for at, part in enumerate(parts) if part.lower() in IMAGE_FOLDERS), default=None)


def _in_common(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths start alike with."""
    return next((at for at, (a, b) in enumerate(zip(first, second)) if a != b), min(len(first), len(second)))


class ImageLocator:
    """Finds the images that one file names. Tools write whole paths, stale ones, bare names, or names without suffix.

    Args:
        file: the list or annotation file.
        starts: where its paths may start.
        within: the folder of the whole set, if that is what is being opened; its own images then come first.
        images: those of that folder.
    """

    def __init__(
        self, file: Path, starts: Sequence[Path], within: Path | None = None, images: Sequence[Path] = ()
    ) -> None:
        self._file, self._starts, self._within, self._images = file, starts, within, images
        self._homes, self._finder = [file.parent, within or starts[-1]], Finder()

    def __call__(self, name: str, subset: str = "") -> Path:
        """Raises a DarknetError if there is no such image, or more than one. `subset` is the name of its split."""
        finder = self._finder
        path = self._within and finder.find_moved(name, self._homes, self._within)
        path = path or finder.find(name, self._starts)
        if not path and not finder.has_folder_of(name, self._starts):
            path = finder.find_moved(name, self._homes) or self._by_name(name, subset)
        if not path:
            raise DarknetError(not_found(name, self._starts))
        return path

    def _nearby_images(self) -> Iterable[Path]:
        """Those in the folders of images or of splits that are near the file."""
        above = self._file.absolute().parents
        roots = {*above[: 3 if above[0].name.lower() == "main" else 2], self._homes[-1].absolute()}
        for root in sorted(roots):
            for key, names in self._finder.names_in(root).items():
                if key in (*IMAGE_FOLDERS, "data") or split_named(names[0]):
                    folders = (root / name for name in names if (root / name).is_dir())
                    yield from filter(is_image, itertools.chain.from_iterable(map(files_under, folders)))

    @functools.cached_property
    def _index(self) -> tuple[dict[str, list[Path]], set[str]]:
        """The images by name and by stem, and the names of their folders."""
        images, by_name = self._images or dict.fromkeys(self._nearby_images()), collections.defaultdict(list)
        for path in images:
            by_name[folded(path.name)].append(path)
            by_name[folded(path.stem)].append(path)
        return by_name, {folded(path.parent.name) for path in images}

    @functools.cached_property
    def _splits_with_folders(self) -> set[Split | None]:
        return set(map(self._split_of, {path.parent for paths in self._index[0].values() for path in paths}))

    def _split_of(self, folder: Path) -> Split | None:
        return next(filter(None, map(split_named, folder.parts[:-3:-1])), None)

    def _by_name(self, name: str, subset: str) -> Path | None:
        by_name, folders = self._index
        *directory, last = map(folded, PurePosixPath(spellings(name)[-1]).parts or ["."])
        candidates, split = by_name.get(last, []), split_mentioned(subset)
        if directory and directory[-1] in folders:
            candidates = [path for path in candidates if folded(path.parent.name) == directory[-1]]
        if split and split in self._splits_with_folders:
            candidates = [path for path in candidates if self._split_of(path.parent) in (split, None)]
        if len(candidates) < 2:
            return next(iter(candidates), None)

        def fit(path: Path) -> tuple[int, ...]:
            folders = [folded(part) for part in path.parent.parts]
            ending = _in_common(folders[::-1], directory[::-1])
            nearness = _in_common(path.absolute().parts, self._file.absolute().parts)
            named = folded(subset).endswith(folders[-1]) if folders else False
            return ending, named, self._split_of(path.parent) == split, nearness

        best, second = sorted(candidates, key=fit, reverse=True)[:2]
        if fit(best) == fit(second):
            raise DarknetError(f"{name} is ambiguous: it could be {best} or {second}")
        return best
