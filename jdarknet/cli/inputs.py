"""What the inference commands read."""

import argparse
import collections
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from jdarknet.data.images import images_under
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import locate
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.network.weights import load_on_host
from jdarknet.tasks.pipeline import Pipeline

Result = TypeVar("Result")


def load_model(arguments: argparse.Namespace) -> tuple[Network, Params, State]:
    return load_on_host(arguments.cfg, arguments.weights, arguments.dialect, dict(arguments.set))


def is_live(image: str | None) -> bool:
    """Whether paths arrive one by one, from a person or a program that waits for each answer."""
    return image is None and (sys.stdin.isatty() or not sys.stdin.seekable())


def output_path(name: str, *inputs: str | None) -> Path:
    if Path(name).resolve() in [Path(path).resolve() for path in inputs if path]:
        raise DarknetError(f"{name} is an input of this command; name another file to write")
    return Path(name)


def _names(image: str | None) -> Iterable[str]:
    if image is None:
        if sys.stdin.isatty():
            print("Enter image paths, one a line; Ctrl-D ends.", file=sys.stderr)
        # Unbuffered: a thread that waits inside a buffered reader would abort the interpreter as it exits.
        stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        lines = (line.decode("utf-8-sig", "surrogateescape").strip() for line in iter(stream.readline, b""))
        return filter(None, lines)
    if not Path(image).is_dir():
        return [image]
    if not (paths := images_under(Path(image))):
        raise DarknetError(f"{image}: holds no images")
    return [str(path) for path in paths]


def _path(name: str, folder: Path) -> Path:
    try:
        return locate(name, folder)
    except DarknetError:
        return Path(name)  # reading it will say what is wrong


def process(
    pipeline: Pipeline[Result], image: str | None, folder: Path, failures: list[str]
) -> Iterator[tuple[str, Path, Result]]:
    """Runs an image, a folder or the paths on standard input, and prints Darknet's timing line for each.

    An image that cannot be read is reported and added to `failures`, and the rest go on.
    """
    names = _names(image)
    waiting: collections.deque[tuple[str, Path]] = collections.deque()

    def queued(name: str) -> Path:
        waiting.append((name, path := _path(name, folder)))
        return path

    paths = [queued(name) for name in names] if isinstance(names, list) else map(queued, names)
    began = time.perf_counter()
    for result in pipeline.attempts(paths, eager=is_live(image)):
        name, path = waiting.popleft()
        if isinstance(result, DarknetError):
            print(f"error: {result}", file=sys.stderr)
            failures.append(name)
            continue
        print(f"{name}: Predicted in {1000 * (time.perf_counter() - began):f} milli-seconds.")
        yield name, path, result
        sys.stdout.flush()
        began = time.perf_counter()
