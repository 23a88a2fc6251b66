"""Ultralytics' data.yaml, which Roboflow and CVAT write too."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import read_text
from jdarknet.formats.splits import Split, split_named

SUFFIXES = (".yaml", ".yml")


class DataYaml(NamedTuple):
    path: Path
    root: str  # from which the splits' paths start
    names: list[str]
    splits: dict[Split, list[str]]  # folders and lists
    keypoint_values: int  # how many numbers follow a box, in a set of poses


def _names(document: dict[str, Any]) -> list[str]:
    names = document.get("names") or []
    if isinstance(names, dict):
        numbered = {int(index): name for index, name in names.items()}
        if sorted(numbered) != list(range(len(names))):
            raise ValueError(f"names must be numbered from 0 to {len(names) - 1}")
        names = [numbered[index] for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("names must be a list")
    if names and float(document.get("nc") or len(names)) != len(names):
        raise ValueError(f"nc is {document['nc']}, but there are {len(names)} names")
    return names


def _splits(document: dict[str, Any]) -> dict[Split, list[str]]:
    splits: dict[Split, list[str]] = {}
    for key, value in document.items():
        if (split := split_named(key)) and value not in ("", "null", "~"):
            paths = value if isinstance(value, list) else [value]
            if not all(isinstance(path, str) for path in paths):
                raise ValueError(f"{key} must be a path, or a list of paths")
            splits.setdefault(split, []).extend(paths)
    return splits


def read_data_yaml(path: Path) -> DataYaml | None:
    """None if the file describes something other than a data set."""
    text = read_text(path, limits.CFG_BYTES)
    try:
        document = yaml.load(text, yaml.BaseLoader)  # every value stays text, so a class may be called `no` or `007`
        if not isinstance(document, dict) or not ("names" in document or {"nc", "train"} <= document.keys()):
            return None
        points, values = map(int, document.get("kpt_shape") or (0, 0))
        return DataYaml(path, str(document.get("path", "")), _names(document), _splits(document), points * values)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DarknetError(f"{path}:{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise DarknetError(f"{path}: not a valid data.yaml: {error}") from None
