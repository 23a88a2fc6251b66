"""Reading text files, and writing files whole."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from jdarknet.formats.errors import DarknetError

PathLike = str | os.PathLike[str]
_STEM_BYTES = 220  # leaves room for the rest, in a name of 255 bytes


@contextlib.contextmanager
def reading(path: PathLike, limit: int) -> Iterator[BinaryIO]:
    try:
        if Path(path).stat().st_size > limit:
            raise DarknetError(f"{path}: larger than the limit of {limit >> 20} MiB for this kind of file")
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise DarknetError(f"{path}: {error.strerror}") from None


def read_bytes(path: PathLike, limit: int) -> bytes:
    with reading(path, limit) as file:
        return file.read()


def read_start(path: PathLike, count: int = 512) -> bytes:
    """The first bytes of a file, to tell what it is; none if it cannot be read."""
    try:
        with Path(path).open("rb") as file:
            return file.read(count)
    except OSError:
        return b""


def read_text(path: PathLike, limit: int) -> str:
    return read_bytes(path, limit).decode("utf-8-sig", "surrogateescape")


def read_lines(path: PathLike, limit: int, comments: str = "") -> list[tuple[int, str]]:
    """Returns (line number, stripped text) for each line that holds more than blanks and a comment.

    Args:
        path: a UTF-8 file. Its comments may be in any encoding.
        limit: its largest size, in bytes.
        comments: a pattern for where a comment starts.
    """
    lines = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", read_text(path, limit)), 1):
        line = (re.split(comments, line, maxsplit=1)[0] if comments else line).strip()
        if re.search("[\0\udc80-\udcff]", line):
            raise DarknetError(f"{path}:{number}: not UTF-8 text; if this is the right file, save it as UTF-8")
        if line:
            lines.append((number, line))
    return lines


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Names the file in an error. A closed pipe is no fault of a file, and is left to whoever was printing."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DarknetError(f"cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a path to write to, which then takes the place of `path` in one step, or not at all."""
    path = Path(path)
    with writing(path):
        if path.is_char_device() or path.is_fifo():  # /dev/stdout cannot be renamed over
            yield path
            return
        target = path.resolve()
        stem = os.fsdecode(os.fsencode(target.stem)[:_STEM_BYTES])
        partial = target.with_name(f".{stem}.{os.getpid()}.partial{path.suffix}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


def copy_file(source: PathLike, target: PathLike) -> None:
    with replacing(target) as partial, Path(source).open("rb") as original, partial.open("wb") as copy:
        shutil.copyfileobj(original, copy)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape")  # file names need not be UTF-8
