"""Class names for `detect` and `classify`, which have no .data file."""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

from jdarknet.cli.published import published_names
from jdarknet.formats.datafile import read_data, read_names
from jdarknet.formats.errors import DarknetError, warn


def _fitting(paths: Iterable[Path], count: int) -> dict[tuple[str, ...], Path]:
    fitting = {}
    for path in sorted(paths):
        with contextlib.suppress(DarknetError):  # nobody asked for this file
            if not path.name.startswith(".") and len(names := read_names(path)) == count:
                fitting[tuple(names)] = path
    return fitting


def _named_in(data: Path) -> list[Path]:
    with contextlib.suppress(DarknetError), warnings.catch_warnings(action="ignore"):
        return [read_data(data).file("names", "labels")]
    return []


def unnamed_classes(arguments: argparse.Namespace, count: int, darknets_data: Path) -> list[str]:
    """A published model's; the cfg's own; the one file beside it that fits; those of Darknet's folder; else numbers."""
    if names := published_names(arguments):
        return names
    cfg = Path(arguments.cfg)
    beside = cfg.parent.glob("*.[nN][aA][mM][eE][sS]")
    for paths in [cfg.with_suffix(".names")], beside, _named_in(darknets_data), [Path("data/coco.names")]:
        if len(fitting := _fitting(paths, count)) == 1:
            found, path = fitting.popitem()
            print(f"notice: the class names are those of {path}; -names FILE chooses others", file=sys.stderr)
            return list(found)
    warn("classes are shown by number; name them with -names FILE")
    return [str(index) for index in range(count)]
