"""The syntax of .cfg files: sections of `key=value` lines. What the keys mean is up to the layers."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.files import PathLike, read_lines


class Option(NamedTuple):
    text: str
    where: str  # "file:line", for messages


@dataclasses.dataclass
class Section:
    name: str
    where: str
    options: dict[str, Option] = dataclasses.field(default_factory=dict)


def add_option(options: dict[str, Option], line: str, where: str) -> None:
    """Adds a `key=value` line. As in Darknet, the first of two equal keys wins."""
    key, equals, text = (part.strip() for part in line.partition("="))
    if not equals or not key:
        raise DarknetError(f"{where}: expected key=value, found {line[:60]!r}")
    if key in options:
        warn(f"{where}: {key} is given twice; the first value, {options[key].text}, is used")
    else:
        options[key] = Option(text, where)


def read_cfg(path: PathLike) -> list[Section]:
    sections: list[Section] = []
    for number, line in read_lines(path, limits.CFG_BYTES, comments="[#;]"):
        where = f"{path}:{number}"
        if header := re.fullmatch(r"\[(.*)\]", line):
            sections.append(Section(header[1].strip(), where))
        elif sections:
            add_option(sections[-1].options, line, where)
        elif line.startswith("<"):
            raise DarknetError(f"{where}: this is an HTML page, not a cfg; download the raw file")
        elif re.match(r"(classes|train|valid|names|labels|backup)\s*=", line):
            raise DarknetError(f"{where}: this is a .data file, not a cfg; the order is DATA CFG WEIGHTS")
        else:
            raise DarknetError(f"{where}: a cfg starts with [net], found {line[:60]!r}")
    if not sections:
        raise DarknetError(f"{path}: the cfg is empty")
    return sections


def format_value(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(format_value, value))
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return str(value)


def format_cfg(sections: Iterable[tuple[str, Mapping[str, object]]]) -> str:
    paragraphs = []
    for name, options in sections:
        lines = [f"{key}={format_value(value)}\n" for key, value in options.items()]
        paragraphs.append(f"[{name}]\n{''.join(lines)}")
    return "\n".join(paragraphs)
