"""What the inference commands read."""

import argparse
import collections
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jdarknet.data.images import images_among
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.exports import format_of
from jdarknet.formats.paths import files_under, locate
from jdarknet.network.graph import Network
from jdarknet.network.loading import load_cfg, load_on_host
from jdarknet.network.variables import Params, State
from jdarknet.tasks.pipeline import Pipeline, Stopwatch

_PROMPT = "Enter Image Path: "


def load_model(arguments: argparse.Namespace) -> tuple[Network, Params, State]:
    return load_on_host(arguments.cfg, arguments.weights, arguments.dialect, dict(arguments.set))


def load_network(arguments: argparse.Namespace) -> Network:
    return load_cfg(arguments.cfg, dict(arguments.set), arguments.dialect)


def names_an_export(arguments: argparse.Namespace) -> bool:
    """Whether an exported file stands for WEIGHTS."""
    kind = format_of(arguments.weights)
    if arguments.runtime and kind != "ONNX":
        raise DarknetError(f"-runtime is only for .onnx files, not {arguments.weights}")
    return kind is not None


def is_live(image: str | None) -> bool:
    """Whether paths arrive one by one, from a person or a program that waits for each answer."""
    return image is None and (sys.stdin.isatty() or not sys.stdin.seekable())


class Named(NamedTuple):
    name: str  # as it was given
    path: Path


def _typed_names() -> Iterator[str]:
    """With the blank lines of someone who waits for each prompt."""
    # Unbuffered: a thread that waits inside a buffered reader would abort the interpreter as it exits.
    stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer) if is_live(None) else sys.stdin.buffer
    for number, line in enumerate(iter(stream.readline, b""), 1):
        if b"\0" in line:
            raise DarknetError(f"standard input:{number}: not UTF-8 text; if this is the right file, save it as UTF-8")
        names = map(str.strip, line.decode("utf-8-sig", "surrogateescape").strip().split("\r"))
        yield from names if is_live(None) else filter(None, names)


def _named(name: str, folder: Path) -> Named:
    try:
        return Named(name, locate(name, folder))
    except DarknetError:
        return Named(name, Path(name))  # reading it will say what is wrong


def named_images(image: str | None, folder: Path) -> Iterable[Named]:
    """An image, those in a folder, or those on standard input; as a list, unless they arrive one by one."""
    if image is None:
        images = (_named(name, folder) for name in _typed_names())
        return images if is_live(image) else list(images)
    if not Path(image).is_dir():
        return [_named(image, folder)]
    if not (paths := images_among(files_under(Path(image)), Path(image))):
        raise DarknetError(f"{image}: holds no images")
    return [Named(str(path), path) for path in paths]


def process[Result](
    pipeline: Pipeline[Result], images: Iterable[Named], failures: list[str], heading: str | None
) -> Iterator[tuple[Named, Result, str]]:
    """Runs the images, and gives each with its result and Darknet's timing line.

    An image that cannot be read is reported and added to `failures`, and the rest go on. Paths from standard input
    have a `heading`: what Darknet prints between its prompt and that line. A prompt tells a driver that the last
    image is done with, so it waits until the caller comes back.
    """
    waiting: collections.deque[Named] = collections.deque()

    def queued(image: Named) -> Path:
        waiting.append(image)
        return image.path

    def prompt() -> None:
        if heading is not None:
            print(_PROMPT, end="")
        sys.stdout.flush()

    is_list, stopwatch = isinstance(images, list), Stopwatch()
    paths = list(map(queued, images)) if is_list else map(queued, images)
    prompt()
    for result in pipeline.timed(stopwatch).attempts(paths, eager=not is_list):
        image = waiting.popleft()
        if not isinstance(result, DarknetError):
            milliseconds = 1000 * stopwatch.seconds.popleft()
            yield image, result, f"{heading or ''}{image.name}: Predicted in {milliseconds:f} milli-seconds."
        elif image.name:
            print(f"error: {result}", file=sys.stderr)
            failures.append(image.name)
        prompt()
    if heading is not None and sys.stdout.isatty():
        print()  # for the shell's own prompt
