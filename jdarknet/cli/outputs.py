"""The check that every output passes before anything is written: no command destroys what it did not make."""

import argparse
import collections
import os
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from jdarknet.data.images import SUFFIXES
from jdarknet.data.layout.label_files import LABEL_FOLDERS
from jdarknet.data.pictures import is_drawn
from jdarknet.formats import ultralytics
from jdarknet.formats.datafile import read_data
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, read_start
from jdarknet.formats.packed import is_packed
from jdarknet.formats.paths import folded

_INPUT_ARGUMENTS = (
    "data",
    "cfg",
    "weights",
    "weights_cfg",
    "teacher",
    "teacher_cfg",
    "names",
    "image",
    "video",
    "file",
)


class Kind(NamedTuple):
    """What a file must hold for an output to take its place."""

    name: str
    matches: Callable[[Path], object]


def _starting(pattern: bytes) -> Callable[[Path], object]:
    return lambda path: re.match(pattern, read_start(path))


PICTURE = Kind("a picture that jdarknet drew", is_drawn)
DETECTIONS = Kind("JSON detections", _starting(rb'\[\s*(\]|$|\{\s*"(frame_id|image_id)")'))
REPORT = Kind("a report", _starting(rb'\{\s*"task": "(detector|classifier)",\s*"images"'))
VOC_RESULTS = Kind("VOC results", _starting(rb"[^\n]+( -?\d+\.\d{6}){5}\n"))
SWEEP_TABLE = Kind("the table of a sweep", _starting(rb"run,loss,"))
SWEEP_SUMMARY = Kind("the summary of a sweep", _starting(rb"setting,runs,"))
BACKBONE = Kind("a backbone", _starting(rb"(?s)\0{4}(\x01\0{3}.{4}\0{4}|\x02\0{3}.{4}\0{8})"))  # it has seen no image
PACKED = Kind("a packed file", is_packed)


def _identity(path: PathLike) -> object:
    """The same for every name of one file, whether or not it exists yet."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


class Outputs:
    """The files that one command reads and writes. It starts with the inputs that the arguments name."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._inputs: set[object] = set()
        self._outputs: dict[object, Path] = {}
        self.protect(filter(None, (getattr(arguments, name, None) for name in _INPUT_ARGUMENTS)))
        self.protect([*vars(arguments)["import"], *getattr(arguments, "files", ())])
        if Path(getattr(arguments, "data", "")).suffix.lower() in (".data", *ultralytics.SUFFIXES):
            with warnings.catch_warnings(action="ignore"):  # the command itself gives them
                self.protect(read_data(arguments.data).files())

    def protect(self, inputs: Iterable[PathLike]) -> None:
        for identity in map(_identity, inputs):
            if identity in self._outputs:
                raise _is_input(self._outputs[identity])
            self._inputs.add(identity)

    def claim(self, name: PathLike, kind: Kind | None = None) -> Path:
        """Refuses an input, another output, or a file of another kind. Without `kind`, the name itself tells that."""
        path, identity = Path(name), _identity(name)
        if os.path.isdir(path):  # noqa: PTH112, Path's raises on an overlong name
            raise DarknetError(f"{path} is a folder; name a file to write")
        is_file = os.path.isfile(path)  # noqa: PTH113
        if not is_file and os.path.exists(path):  # noqa: PTH110
            return path  # a pipe or a device
        if identity in self._inputs:
            raise _is_input(path)
        if identity in self._outputs:
            raise DarknetError(f"two of this command's outputs would both be {path}")
        if kind and is_file and not (kind.matches(path) or _is_placeholder(path)):
            raise DarknetError(f"would overwrite {path}, which is not {kind.name}; move it, or write elsewhere")
        self._outputs[identity] = path
        return path


def _is_placeholder(path: Path) -> bool:
    """An empty file, as mktemp makes, unless it may be the label file of an image without objects."""
    if path.stat().st_size:
        return False
    is_beside_image = any(path.with_suffix(suffix).exists() for suffix in SUFFIXES)
    return path.suffix.lower() != ".txt" or not (is_beside_image or set(LABEL_FOLDERS) & set(map(folded, path.parts)))


def _is_input(path: Path) -> DarknetError:
    return DarknetError(f"would overwrite {path}, which is an input of this command; write elsewhere")


class UniqueNames:
    """Numbers the second and later files of one name, on any file system: a.jpg, a-2.jpg, a-3.jpg."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()

    def __call__(self, path: Path) -> Path:
        key, free = folded(str(path)), path
        while folded(str(free)) in self._counts:
            self._counts[key] += 1
            free = path.with_stem(f"{path.stem}-{self._counts[key]}")
        self._counts[folded(str(free))] = 1
        return free
