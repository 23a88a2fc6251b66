"""From a name in a list or an annotation file to its image."""

import collections
import functools
import itertools
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from jdarknet.data.images import is_image
from jdarknet.data.layout.label_files import IMAGE_FOLDERS
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.paths import Finder, files_under, folded, not_found, spellings
from jdarknet.formats.splits import Split, split_mentioned, split_named

_DEEPEST_NAME = 6  # parts of a path


def _split_of(folder: Path) -> Split | None:
    return next(filter(None, map(split_named, folder.parts[:-3:-1])), None)


def _in_common(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths start alike with."""
    return next((at for at, (a, b) in enumerate(zip(first, second)) if a != b), min(len(first), len(second)))


class ImageIndex:
    """Images by every ending of their paths, with or without the suffix. It is built only if it is asked."""

    def __init__(self, images: Callable[[], Iterable[Path]]) -> None:
        self._list_images = images

    @functools.cached_property
    def _images(self) -> list[Path]:
        return list(dict.fromkeys(self._list_images()))

    @functools.cached_property
    def _by_ending(self) -> dict[str, list[Path]]:
        by_ending = collections.defaultdict(list)
        for path in self._images:
            for depth in range(1, min(len(path.parts), _DEEPEST_NAME) + 1):
                ending = folded("/".join(path.parts[-depth:]))
                by_ending[ending].append(path)
                by_ending[ending.rpartition(".")[0]].append(path)
        return by_ending

    @functools.cached_property
    def _splits_with_folders(self) -> set[Split | None]:
        return set(map(_split_of, {path.parent for path in self._images}))

    def ending_in(self, parts: Sequence[str], split: Split | None) -> list[Path]:
        """Where a split has folders of its own, those of another are not searched."""
        images = self._by_ending.get(folded("/".join(parts[-_DEEPEST_NAME:])), [])
        if split and split in self._splits_with_folders:
            return [path for path in images if _split_of(path.parent) in (split, None)]
        return images


class ImageLocator:
    """Finds the images that one file names. Tools write whole paths, stale ones, bare names, or names without suffix.

    Args:
        file: the list or annotation file.
        starts: where its paths may start.
        within: the folder of the whole set, if that is what is being opened; its own images then come first.
        index: those images. By default, the ones in the folders of images or of splits that are near the file.
    """

    def __init__(
        self, file: Path, starts: Sequence[Path], within: Path | None = None, index: ImageIndex | None = None
    ) -> None:
        self._file, self._starts, self._within = file, starts, within
        self._homes, self._finder = [file.parent, within or starts[-1]], Finder()
        self._index = index or ImageIndex(self._nearby_images)

    def __call__(self, name: str, subset: str = "", any_folder: bool = False) -> Path:
        """Raises a DarknetError if there is no such image, or more than one.

        Args:
            name: as it is written.
            subset: the name of its split.
            any_folder: all of the file's images are in one folder, whose name so tells none of them apart.
        """
        for spelling in dict.fromkeys([name, urllib.parse.unquote(name)]):
            if path := self._find(spelling, subset, any_folder):
                return path
        raise DarknetError(not_found(name, self._starts))

    def _find(self, name: str, subset: str, any_folder: bool) -> Path | None:
        finder = self._finder
        path = self._within and finder.find_moved(name, self._homes, self._within)
        if path := path or finder.find(name, self._starts):
            return path
        if finder.has_folder_of(name, self._starts):
            return None
        parts = [part for part in PurePosixPath(spellings(name)[-1]).parts if part != ".."]
        if path := self._best(parts, subset) or finder.find_moved(name, self._homes):
            return path
        path = self._best(parts[-1:], subset) if any_folder else None
        if not path or not (folded(path.parent.name) in IMAGE_FOLDERS or split_named(path.parent.name)):
            return None
        warn(f"{self._file}: its images are not in {PurePosixPath(*parts[:-1])}, and are read from {path.parent}")
        return path

    def _nearby_images(self) -> Iterable[Path]:
        above = self._file.absolute().parents
        roots = {*above[: 3 if above[0].name.lower() == "main" else 2], self._homes[-1].absolute()}
        for root in sorted(roots):
            for key, names in self._finder.names_in(root).items():
                if key in (*IMAGE_FOLDERS, "data") or split_named(names[0]):
                    folders = (root / name for name in names if (root / name).is_dir())
                    yield from filter(is_image, itertools.chain.from_iterable(map(files_under, folders)))

    def _best(self, parts: Sequence[str], subset: str) -> Path | None:
        split = split_mentioned(subset)
        candidates = self._index.ending_in(parts, split)
        if split and any(_split_of(path.parent) not in (split, None) for path in candidates[:1]):
            warn(f"{self._file}: its images are read from the folder of another split, {candidates[0].parent}")
        if len(candidates) < 2:
            return next(iter(candidates), None)

        def fit(path: Path) -> tuple[int, ...]:
            named = folded(subset).endswith(folded(path.parent.name))
            return (
                named,
                _split_of(path.parent) == split,
                _in_common(path.absolute().parts, self._file.absolute().parts),
            )

        best, second = sorted(candidates, key=fit, reverse=True)[:2]
        if fit(best) == fit(second):
            raise DarknetError(f"{'/'.join(parts)} is ambiguous: it could be {best} or {second}")
        return best
