"""Which pixels a label file's boxes were measured on: the upright ones, or those stored before EXIF's turn."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jdarknet.data.decoding import Header
from jdarknet.formats.errors import DarknetError, warn_of
from jdarknet.formats.labels import Labels

# For each EXIF orientation, whether the upright image runs against the stored one: across, and down.
_MIRRORED = {2: (1, 0), 3: (1, 1), 4: (0, 1), 6: (1, 0), 7: (1, 1), 8: (0, 1)}


class Canvas(NamedTuple):
    size: tuple[float, float]  # the width and height, in the boxes' units
    orientation: int = 1

    def upright_shares(self, place: tuple[float, ...]) -> tuple[float, ...]:
        x, y, width, height = (value / side for value, side in zip(place, self.size * 2))
        if self.orientation > 4:
            x, y, width, height = y, x, height, width
        across, down = _MIRRORED.get(self.orientation, (0, 0))
        return 1 - x if across else x, 1 - y if down else y, width, height


def _same_shape(size: tuple[float, float], other: tuple[int, int]) -> bool:
    """Whether one is the other scaled, but for rounding to whole pixels."""
    slack = max(1 / min(*size, *other), 0.005)
    return abs(size[0] / size[1] * other[1] / other[0] - 1) <= slack


def _states_stored_size(labels: Labels, header: Header) -> bool | None:
    """Rather than the upright one. None if the size cannot tell."""
    if labels.size is None:
        return None
    upright = _same_shape(labels.size, header.size)
    stored = _same_shape(labels.size, header.size[::-1] if header.swaps_sides else header.size)
    if not upright and not stored:
        sizes = "{:g}x{:g}, but the upright image is {}x{}".format(*labels.size, *header.size)
        raise DarknetError(f"{labels.path} gives its size as {sizes}; it was turned, cropped or stretched since")
    return None if upright == stored else stored


def canvases(
    source: Path, sources: Mapping[Path, Sequence[Labels]], headers: Mapping[Path, Header], problems: list[str]
) -> dict[tuple[Path, int], Canvas]:
    """For each image and each of its sources, by number, but those whose size does not fit."""
    evidence = {}
    for path, header in headers.items():
        for index, labels in enumerate(sources[path]):
            try:
                evidence[path, index] = _states_stored_size(labels, header)
            except DarknetError as error:
                problems.append(f"{path}: {error}")
    # A half turn, or a square image, leaves the size as it is. The rest of the set may show what its tool does.
    shown = set(evidence.values()) - {None}
    habit = shown.pop() if len(shown) == 1 else None
    result, unsure = {}, []
    for (path, index), is_stored in evidence.items():
        labels, header = sources[path][index], headers[path]
        size = labels.size or (header.size if labels.in_pixels else (1, 1))
        if labels.upright:
            size, is_stored = size[::-1] if is_stored else size, False
        elif is_stored is None and labels.size:
            is_stored = habit
        if is_stored is None and header.orientation > 1 and labels.boxes:
            unsure.append(path)
        result[path, index] = Canvas(size, header.orientation if is_stored else 1)
    advice = "their labels must have been drawn that way up too, which a picture from `jd.batches` shows"
    warn_of(source, unsure, f"image(s) have an EXIF rotation and are read upright; {advice}")
    return result
