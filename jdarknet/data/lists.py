"""Finding the images that a list or a folder names."""

from pathlib import Path
from typing import NamedTuple

from jdarknet.data.images import images_under, unreadable
from jdarknet.data.parallel import ordered_map
from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import locate, read_lines


class Entry(NamedTuple):
    path: Path
    where: str  # the line that names it, as a prefix for messages


def list_images(source: Path, data_folder: Path, problems: list[str]) -> list[Entry]:
    """The images of a folder, or of a list whose paths start from the working folder, the list or the .data file."""
    if source.is_dir():
        entries = [Entry(path, "") for path in images_under(source)]
    else:
        entries = []
        for number, line in read_lines(source, limits.LIST_BYTES):
            try:
                entries.append(Entry(locate(line, source.parent, data_folder), f"{source}:{number}: "))
            except DarknetError as error:
                problems.append(f"{source}:{number}: {error}")
    if not entries and not problems:
        problems.append(f"{source}: holds no images")
    return entries


def unreadable_images(entries: list[Entry]) -> list[str]:
    distinct = {entry.path: entry.where for entry in reversed(entries)}
    reasons = ordered_map(unreadable, reversed(distinct))
    return [where + reason for where, reason in zip(reversed(distinct.values()), reasons) if reason]
