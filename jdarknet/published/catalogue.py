"""The models that can be fetched by name."""

import difflib
import functools
import tomllib
from pathlib import Path
from typing import NamedTuple

from jdarknet.formats.errors import DarknetError


class Remote(NamedTuple):
    url: str
    checksum: str  # the algorithm, a colon and the digest


class Model(NamedTuple):
    finds: str
    width: int  # of its input
    megabytes: float
    cfg: Remote
    weights: Remote
    names: Remote


@functools.cache
def models() -> dict[str, Model]:
    tables = tomllib.loads(Path(__file__).with_name("models.toml").read_text("utf-8"))
    return {
        name: Model(**table | {part: Remote(**table[part]) for part in ("cfg", "weights", "names")})
        for name, table in tables.items()
    }


def is_published(word: str | None) -> bool:
    """A file of that name comes first."""
    return word in models() and not Path(word).is_file()


def nearest(name: str) -> str | None:
    return next(iter(difflib.get_close_matches(name.lower(), models(), 1, 0.75)), None)


def model_named(name: str) -> Model:
    if name in models():
        return models()[name]
    if name.lower().endswith(".cfg"):
        raise DarknetError(f"{name}: a cfg needs its weights file too")
    advice = f"did you mean {near}?" if (near := nearest(name)) else f"choose from {', '.join(models())}"
    raise DarknetError(f"{name}: is no published model; {advice}")
