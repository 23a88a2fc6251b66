"""Walking folders, and finding the files that other files name."""

import collections
import functools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from jdarknet.formats.errors import DarknetError, warn, warn_of
from jdarknet.formats.splits import split_named

_EXPORTED_PREFIXES = {"data", ".."}  # CVAT and Roboflow start their paths with these, though they lead nowhere
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "#recycle"}  # hidden on the machines that make them


def folded(name: str) -> str:
    """A name without the differences that some file systems ignore: letter case, and how accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def spellings(name: str) -> list[str]:
    """A path as it is written, and then without quotes, a shell's escapes or Windows' separators."""
    escapes = r"\\([ ()\[\]&'])" if "/" in name else r"\\( )"
    plain = re.sub(escapes, r"\1", name.strip('"')).replace("\\", "/")
    return list(dict.fromkeys([name, os.path.expanduser(plain)]))  # noqa: PTH111, Path's raises on ~nobody


def files_under(folder: Path) -> list[Path]:
    """Every file in a folder and its subfolders, in order. Hidden ones are skipped, and no folder is entered twice."""
    files, unreadable = [], []
    entered = set(folder.resolve().parents)  # a link to one of these is a loop too
    pending, links = collections.deque([folder]), collections.deque[Path]()
    while pending or links:
        current = (pending or links).popleft()
        if (real := current.resolve()) in entered:
            continue
        entered.add(real)
        try:
            entries = sorted(os.scandir(current), key=lambda entry: entry.name)
        except OSError as error:
            unreadable.append(f"{current}: {error.strerror}")
            continue
        for entry in entries:
            path = current / entry.name
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(path)
            elif entry.is_symlink() and os.path.isdir(path):  # noqa: PTH112, Path's raises on a forbidden target
                # A folder goes by its real name, unless only the link tells its split.
                tells_split = split_named(entry.name) and not split_named(path.resolve().name)
                (pending.appendleft if tells_split else links.append)(path)
            elif entry.is_symlink() or entry.is_file():
                files.append(path)
    warn_of(folder, unreadable, "folder(s) cannot be read, and are left out")
    return sorted(files)


class Bases(NamedTuple):
    """The folders from which the paths in a list start: before the list's own folder, and after it."""

    main: Path = Path()
    spare: Path = Path()


class Finder:
    """Finds paths in any letter case. It lists a folder at most once, so it does not see later changes."""

    def __init__(self) -> None:
        self.names_in = functools.cache(self._names_in)
        self._folder = functools.cache(self._follow)
        self._moved_folders = functools.cache(self._find_moved_folders)

    def _names_in(self, folder: Path) -> dict[str, list[str]]:
        """What a folder holds, by folded name."""
        names = collections.defaultdict(list)
        try:
            for name in sorted(os.listdir(folder)):  # noqa: PTH208, a Path for each of a million names is slow
                names[folded(name)].append(name)
        except OSError, ValueError:
            return {}
        return dict(names)

    def child(self, folder: Path, name: str) -> Path | None:
        """The entry of just that name, or else the only one that differs from it in case."""
        if name == "..":
            return Path(os.path.realpath(folder)).parent
        if os.path.exists(path := folder / name):  # noqa: PTH110, Path's raises on an overlong name
            return path
        others = self.names_in(folder).get(folded(name), [])
        return folder / others[0] if len(others) == 1 else None

    def _follow(self, start: Path, parts: tuple[str, ...]) -> Path | None:
        if not parts:
            return start
        parent = self._folder(start, parts[:-1])
        return parent and self.child(parent, parts[-1])

    def find(self, name: str, starts: Sequence[Path]) -> Path | None:
        """The path as written, from the first of `starts` that has it."""
        for start in starts:
            for spelling in spellings(name):
                *directory, last = PurePosixPath(spelling).parts or ["."]
                folder = self._folder(start, tuple(directory))
                if path := folder and self.child(folder, last):
                    return path
        return None

    def has_folder_of(self, name: str, starts: Sequence[Path]) -> bool:
        """Whether a path names a folder that exists, even if the file does not."""
        directory = PurePosixPath(spellings(name)[-1]).parts[:-1]
        return bool(directory) and any(self._folder(start, directory) for start in starts)

    def _find_moved_folders(
        self, directory: tuple[str, ...], homes: tuple[Path, ...], within: Path | None
    ) -> tuple[tuple[str, ...], list[Path]]:
        """The fewest leading parts to drop from a folder's path for it to exist, and where it then is."""
        for cut in range(len(directory) + 1):
            folders = [folder for home in homes if (folder := self._folder(home, directory[cut:]))]
            if within:
                folders = [folder for folder in folders if _is_inside(folder, within)]
            if folders:
                return directory[:cut], folders
        return directory, []

    def find_moved(self, name: str, homes: Sequence[Path], within: Path | None = None) -> Path | None:
        """Finds a path that was written for another machine or folder, by its longest ending under one of `homes`.

        With `within`, only that folder is searched, so that a copy of a data set does not lead to the original.
        """
        *directory, last = PurePosixPath(spellings(name)[-1]).parts or ["."]
        prefix, folders = self._moved_folders(tuple(directory), tuple(homes), within)
        path = next(filter(None, (self.child(folder, last) for folder in folders)), None)
        if path and not _EXPORTED_PREFIXES.issuperset(prefix):
            home = path.absolute().parents[len(directory) - len(prefix)]
            warn(f"paths that start with {PurePosixPath(*prefix)} are read from {home}")
        return path


def _is_inside(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) or path.resolve().is_relative_to(folder.resolve())


def not_found(name: str, starts: Sequence[Path]) -> str:
    tried = dict.fromkeys(str((start / spelling).absolute()) for start in starts for spelling in spellings(name))
    return f"cannot find {name}; tried {', '.join(tried)}"


def locate(name: str, *folders: Path) -> Path:
    """Finds a file or folder that another file names: from the working folder, then from each of `folders`."""
    starts = [Path(), *folders]
    if path := Finder().find(name, starts):
        return path
    raise DarknetError(not_found(name, starts))


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """A name for each path that no other has: its stem if that will do, or else as much more as it takes."""
    count = len(set(paths))
    if len({path.stem for path in paths}) == count:
        return [path.stem for path in paths]
    root = os.path.commonpath([path.absolute().parent for path in paths])
    relative = [path.absolute().relative_to(root) for path in paths]
    stems = [path.with_suffix("").as_posix() for path in relative]
    return stems if len(set(stems)) == count else [path.as_posix() for path in relative]
