"""Reading text files, finding the files they name, and writing files whole."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jdarknet.formats.errors import DarknetError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike, limit: int) -> bytes:
    try:
        if Path(path).stat().st_size > limit:
            raise DarknetError(f"{path}: larger than the limit of {limit >> 20} MiB for this kind of file")
        return Path(path).read_bytes()
    except OSError as error:
        raise DarknetError(f"{path}: {error.strerror}") from None


def read_lines(path: PathLike, limit: int, comments: str = "") -> list[tuple[int, str]]:
    """Returns (line number, stripped text) for each line that holds more than blanks and a comment.

    Args:
        path: a UTF-8 file. Its comments may be in any encoding.
        limit: its largest size, in bytes.
        comments: a pattern for where a comment starts.
    """
    text = read_bytes(path, limit).decode("utf-8-sig", "surrogateescape")
    lines = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = (re.split(comments, line, maxsplit=1)[0] if comments else line).strip()
        if re.search("[\0\udc80-\udcff]", line):
            raise DarknetError(f"{path}:{number}: not UTF-8 text; if this is the right file, save it as UTF-8")
        if line:
            lines.append((number, line))
    return lines


def locate(name: str, *folders: Path) -> Path:
    """Finds a file or folder that another file names: from the working folder, then from each of `folders`."""
    spellings = dict.fromkeys([name, name.strip('"').replace("\\", "/")])
    candidates = dict.fromkeys(folder / spelling for folder in (Path(), *folders) for spelling in spellings)
    for candidate in candidates:
        if os.path.exists(candidate):  # noqa: PTH110, Path.exists raises on an overlong name
            return candidate
    raise DarknetError(f"cannot find {name}; tried {', '.join(str(path.absolute()) for path in candidates)}")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a path to write to, which then takes the place of `path` in one step, or not at all."""
    path = Path(path)
    if path.is_char_device() or path.is_fifo():  # /dev/stdout cannot be renamed over
        yield path
        return
    target = path.resolve()
    partial = target.with_name(f".{target.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise DarknetError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape")  # file names need not be UTF-8
