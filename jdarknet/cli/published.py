"""Published models on the command line: `models`, and a name in place of files."""

import argparse
from pathlib import Path

from jdarknet.formats.errors import DarknetError
from jdarknet.published import catalogue, fetching


def models(arguments: argparse.Namespace) -> None:
    print(f"{'name':31}{'finds':25}{'width':>6}{'MB':>8}")
    for name, model in catalogue.models().items():
        here = "  downloaded" * all(path.is_file() for path in fetching.files_of(name))
        print(f"{name:31}{model.finds:25}{model.width:6}{model.megabytes:8.1f}{here}")
    print(
        f"\nA name stands for CFG WEIGHTS, as in `jdarknet detect yolov4-tiny dog.jpg`. Files go to {fetching.folder()}"
    )


def is_published(word: str | None) -> bool:
    """A file of that name comes first."""
    return word in catalogue.models() and not Path(word).is_file()


def expanded(usage: list[str], words: list[str]) -> list[str]:
    """Repeats a name that stands for both CFG and WEIGHTS, so that the later words fall into their places."""
    if "WEIGHTS" not in usage or len(words) <= (at := usage.index("CFG")):
        return words
    if is_published(words[at]):
        return [*words[: at + 1], *words[at:]]
    if not Path(words[at]).exists() and not words[at].endswith(".cfg") and (near := catalogue.nearest(words[at])):
        raise DarknetError(f"{words[at]}: is neither a file nor a published model; did you mean {near}?")
    return words


def fetch(arguments: argparse.Namespace) -> None:
    """Replaces names with the paths of their files, and says in `published` which one the cfg's was."""
    cfg, weights = (getattr(arguments, name, None) for name in ("cfg", "weights"))
    files = {name: fetching.download(name) for name in {cfg, weights} if name and is_published(name)}
    arguments.published = cfg if cfg in files else None
    if cfg in files:
        arguments.cfg = str(files[cfg].cfg)
    if weights in files:
        arguments.weights = str(files[weights].weights)
        if weights != cfg:
            arguments.weights_cfg = str(files[weights].cfg)
