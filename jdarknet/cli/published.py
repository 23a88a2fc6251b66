"""Published models on the command line: `models`, and a name in place of files."""

import argparse

from jdarknet.formats.datafile import read_names
from jdarknet.published import catalogue, fetching
from jdarknet.published.catalogue import is_published


def models(arguments: argparse.Namespace) -> None:
    print(f"{'name':31}{'finds':25}{'width':>6}{'MB':>8}")
    for name, model in catalogue.models().items():
        here = "  downloaded" * all(path.is_file() for path in fetching.files_of(name))
        print(f"{name:31}{model.finds:25}{model.width:6}{model.megabytes:8.1f}{here}")
    print(
        f"\nA name stands for CFG WEIGHTS, as in `jdarknet detect yolov4-tiny dog.jpg`. Files go to {fetching.folder()}"
    )


def fetch(arguments: argparse.Namespace) -> None:
    """Replaces names with the paths of their files. `published` is then the name that the weights had, if any."""
    if is_published(getattr(arguments, "cfg", None)) and getattr(arguments, "weights", "") is None:
        arguments.weights = arguments.cfg
    cfg, weights = (getattr(arguments, name, None) for name in ("cfg", "weights"))
    files = {name: fetching.download(name) for name in {cfg, weights} if name and is_published(name)}
    arguments.published = weights if weights in files else None
    if cfg in files:
        arguments.cfg = str(files[cfg].cfg)
    if weights in files:
        arguments.weights, arguments.weights_cfg = str(files[weights].weights), str(files[weights].cfg)


def published_names(arguments: argparse.Namespace) -> list[str] | None:
    return read_names(fetching.files_of(arguments.published).names) if arguments.published else None
