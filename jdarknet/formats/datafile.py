""".data files, and the .names files they point to."""

import dataclasses
import difflib
import re
from pathlib import Path

from jdarknet.formats import limits
from jdarknet.formats.cfg import Option, add_option
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.files import PathLike, locate, read_lines

_KEYS = ("classes", "train", "valid", "test", "names", "labels", "backup", "results", "eval", "top", "map")
_REFUSED = ("difficult", "leaves")
# Paths may hold a #, so a comment needs a blank before it unless it follows a number, and is never inside quotes.
_COMMENT = r"""^\s*[#;]|\s[#;](?![^"]*"\s*$)|(?<=\d)#(?!\S*[./\\"])"""


def quoted(path: Path) -> str:
    """A path as a value, in quotes only if part of it would be taken for a comment."""
    return f'"{path}"' if re.search(_COMMENT, str(path)) else str(path)


@dataclasses.dataclass(frozen=True)
class DataFile:
    path: Path
    options: dict[str, Option]

    def text(self, key: str, default: str) -> str:
        return self.options[key].text if key in self.options else default

    def count(self, key: str) -> int | None:
        if key not in self.options:
            return None
        text, where = self.options[key]
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
            raise DarknetError(f"{where}: {key} must be a positive whole number, found {text!r}")
        return int(text)

    def file(self, *keys: str) -> Path:
        """The existing file or folder named by the first of `keys` that is present."""
        for key in keys:
            if key in self.options and self.options[key].text:
                text, where = self.options[key]
                try:
                    return locate(text, self.path.parent)
                except DarknetError as error:
                    raise DarknetError(f"{where}: {error}") from None
        raise DarknetError(f"{self.path}: needs a line `{keys[0]} = ...`")

    def validation_key(self) -> str:
        if self.text("valid", "") or not self.text("train", ""):
            return "valid"
        warn(f"{self.path}: has no valid=, so scores are those of the training images")
        return "train"

    def folder(self, key: str) -> Path:
        """A folder to write to, from the working folder as in Darknet. Its default name is the key."""
        return Path(self.text(key, key).strip('"').replace("\\", "/"))

    def names(self, *keys: str) -> list[str]:
        """The class names, from the file that the first of `keys` names."""
        path = self.file(*keys)
        names, classes = read_names(path), self.count("classes")
        if classes not in (None, len(names)):
            raise DarknetError(f"{self.options['classes'].where}: classes={classes}, but {path} has {len(names)} names")
        return names


def read_data(path: PathLike) -> DataFile:
    options: dict[str, Option] = {}
    for number, line in read_lines(path, limits.CFG_BYTES, comments=_COMMENT):
        if line.startswith("["):
            raise DarknetError(f"{path}:{number}: this is a cfg, not a .data file; the order is DATA CFG WEIGHTS")
        add_option(options, line, f"{path}:{number}")
    for key, (_, where) in options.items():
        if key in _REFUSED:
            raise DarknetError(f"{where}: {key} is not supported")
        if key not in _KEYS:
            if near := difflib.get_close_matches(key.lower(), _KEYS, 1, 0.8):
                raise DarknetError(f"{where}: unknown key {key}; did you mean {near[0]}?")
            warn(f"{where}: {key} is not a key of .data files, and has no effect")
    return DataFile(Path(path), options)


def read_names(path: PathLike) -> list[str]:
    return [line for _, line in read_lines(path, limits.NAMES_BYTES)]
