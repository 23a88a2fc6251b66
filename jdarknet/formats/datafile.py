""".data files, and the names files they point to."""

import dataclasses
import difflib
import re
from pathlib import Path
from typing import NamedTuple

from jdarknet.formats import limits, ultralytics
from jdarknet.formats.cfg import Option, add_option
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.files import PathLike, read_lines
from jdarknet.formats.paths import Bases, Finder, not_found, spellings
from jdarknet.formats.splits import SPLITS, split_named

_FILE_KEYS = (*SPLITS, "names", "labels", "map")
_SAVING_KEYS = "saveweights", "savelast"
_KEYS = (*_FILE_KEYS, "classes", "backup", "results", "eval", "top", "origin", "difficult", "leaves", *_SAVING_KEYS)
# Paths may hold a #, so a comment needs a blank before it unless it follows a number, and is never inside quotes.
_COMMENT = r"""^\s*[#;]|\s[#;](?![^"]*"\s*$)|(?<=\d)#(?!\S*[./\\"])"""


def quoted(path: PathLike) -> str:
    """A path as a value, in quotes only if part of it would be taken for a comment."""
    return f'"{path}"' if re.search(_COMMENT, str(path)) else str(path)


class Saving(NamedTuple):
    """The iterations between a run's saves. None leaves the choice to the run."""

    numbered: int | None = None
    last: int | None = None


@dataclasses.dataclass(frozen=True)
class DataFile:
    """Its paths start from the working folder, as in Darknet, or else from its own.

    With `origin`, the folder that it was made in, they start from its own folder alone, so that it can be copied or
    moved. Images that did not move with it are then found from the origin.
    """

    path: Path
    options: dict[str, Option]

    @property
    def bases(self) -> Bases:
        if "origin" in self.options:
            return Bases(self.path.parent, Path(self.options["origin"].text.strip('"')))
        return Bases(Path(), self.path.parent)

    @property
    def saving(self) -> Saving:
        return Saving(*map(self.count, _SAVING_KEYS))

    def text(self, key: str, default: str) -> str:
        return self.options[key].text if key in self.options else default

    def count(self, key: str) -> int | None:
        if key not in self.options:
            return None
        text, where = self.options[key]
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
            raise DarknetError(f"{where}: {key} must be a positive whole number, found {text!r}")
        return int(text)

    def refuse(self, key: str) -> None:
        """For the commands whose result an unsupported key would change."""
        if key in self.options:
            raise DarknetError(f"{self.options[key].where}: {key} is not supported")

    def file(self, *keys: str) -> Path:
        """The existing file or folder named by the first of `keys` that is present."""
        key = next((key for key in keys if self.text(key, "")), None)
        if key is None:
            raise DarknetError(f"{self.path}: needs a line `{keys[0]} = ...`")
        (text, where), finder, starts = self.options[key], Finder(), [self.bases.main, self.path.parent]
        if path := finder.find(text, starts) or finder.find_moved(text, [self.path.parent]):
            return path
        raise DarknetError(f"{where}: {not_found(text, starts)}")

    def files(self) -> list[Path]:
        """Itself, and every file that it names as an input."""
        finder, starts = Finder(), [self.bases.main, self.path.parent]
        named = (finder.find(self.options[key].text, starts) for key in _FILE_KEYS if key in self.options)
        return [self.path, *filter(None, named)]

    def validation_key(self) -> str:
        if self.text("valid", "") or not self.text("train", ""):
            return "valid"
        warn(f"{self.path}: has no valid=, so scores are those of the training images")
        return "train"

    def folder(self, key: str) -> Path:
        """A folder to write to. Its default name is the key."""
        return self.bases.main / spellings(self.text(key, key))[-1]

    def names(self, *keys: str) -> list[str]:
        """The class names, from the file that the first of `keys` names. As in Darknet, it may have more."""
        path = self.file(*keys)
        names, classes = read_names(path), self.count("classes")
        if classes is not None and classes != len(names):
            message = f"{self.options['classes'].where}: classes={classes}, but {path} has {len(names)} names"
            if classes > len(names):
                raise DarknetError(message)
            warn(f"{message}; the first {classes} are used")
        return names[:classes]


def read_data(path: PathLike) -> DataFile:
    """A data.yaml serves as one too."""
    if Path(path).suffix.lower() in ultralytics.SUFFIXES:
        itself = Option(str(path), str(path))
        return DataFile(Path(path), dict.fromkeys(("train", "valid", "names"), itself))
    options: dict[str, Option] = {}
    for number, line in read_lines(path, limits.CFG_BYTES, comments=_COMMENT):
        if line.startswith("["):
            raise DarknetError(f"{path}:{number}: this is a cfg, not a .data file; the order is DATA CFG WEIGHTS")
        add_option(options, line, f"{path}:{number}")
    for key, option in list(options.items()):
        if key in _KEYS:
            continue
        if (split := split_named(key)) and split not in options:  # CVAT writes `Train` and `Validation`
            options[split] = options.pop(key)
        elif near := difflib.get_close_matches(key.lower(), _KEYS, 1, 0.8):
            raise DarknetError(f"{option.where}: unknown key {key}; did you mean {near[0]}?")
        else:
            warn(f"{option.where}: {key} is not a key of .data files, and has no effect")
    return DataFile(Path(path), options)


def read_names(path: PathLike) -> list[str]:
    """From a file with one name a line, a data.yaml, or the labelmap.txt of a VOC export from CVAT."""
    path = Path(path)
    if path.suffix.lower() in ultralytics.SUFFIXES:
        if (described := ultralytics.read_data_yaml(path)) and described.names:
            return described.names
        raise DarknetError(f"{path}: has no names")
    if path.suffix.lower() in (".cfg", ".data", ".json", ".xml"):
        raise DarknetError(f"{path}: is not a names file, which has one name a line")
    lines = [line for _, line in read_lines(path, limits.NAMES_BYTES)]
    if lines and lines[0].startswith("# label:color_rgb"):
        names = [line.rsplit(":", 3)[0] for line in lines[1:]]
        return [name for name in names if name != "background"]
    return lines
