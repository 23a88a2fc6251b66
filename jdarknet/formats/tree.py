"""YOLO9000's class hierarchy (.tree) and class renumbering (.map)."""

import dataclasses
import functools
import re
from pathlib import Path

import numpy as np

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import read_lines


@dataclasses.dataclass(frozen=True)
class Tree:
    """Each class's parent, or -1. A parent stands before its children, and siblings stand together."""

    parents: tuple[int, ...] = dataclasses.field(repr=False)
    path: Path = dataclasses.field(compare=False)

    @classmethod
    def read(cls, path: Path) -> Tree:
        parents: list[int] = []
        for number, line in read_lines(path, limits.NAMES_BYTES):
            node = re.fullmatch(r"\S+\s+(-1|[0-9]{1,9})", line)
            if not node or int(node[1]) >= len(parents):
                raise DarknetError(f"{path}:{number}: expected a name, then -1 or the index of an earlier class")
            parents.append(int(node[1]))
        return cls(tuple(parents), path.absolute())

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """For each class, the index of its run of siblings."""
        return np.cumsum(np.diff(self.parents, prepend=self.parents[0]) != 0, dtype=np.int32)

    @functools.cached_property
    def lineages(self) -> np.ndarray:
        """[classes, depth]: each class, its parent, and so on, padded with -1."""
        parents = np.array([*self.parents, -1], np.int32)
        levels = [np.arange(len(self.parents), dtype=np.int32)]
        while (above := parents[levels[-1]]).max() >= 0:
            levels.append(above)
        return np.stack(levels, axis=1)

    @functools.cached_property
    def leaves(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.parents)), self.parents)

    def __str__(self) -> str:
        return str(self.path)


@dataclasses.dataclass(frozen=True)
class ClassMap:
    """For each class of a data set, the network's class."""

    classes: tuple[int, ...] = dataclasses.field(repr=False)
    path: Path = dataclasses.field(compare=False)

    @classmethod
    def read(cls, path: Path) -> ClassMap:
        lines = read_lines(path, limits.NAMES_BYTES)
        for number, line in lines:
            if not re.fullmatch("[0-9]{1,9}", line):
                raise DarknetError(f"{path}:{number}: expected a class index, found {line[:60]!r}")
        if not lines:
            raise DarknetError(f"{path}: the class map is empty")
        return cls(tuple(int(line) for _, line in lines), path.absolute())

    def __str__(self) -> str:
        return str(self.path)
