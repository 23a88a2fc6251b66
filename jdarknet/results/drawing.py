"""Boxes drawn on pictures."""

import colorsys
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jdarknet.results.captions import caption

type Colour = tuple[int, ...]


class Mark(NamedTuple):
    edges: Sequence[int]  # left, top, right and bottom, within the image
    colour: Colour
    name: str = ""  # none draws no caption
    kind: int = 0  # the class that `name` stands for
    note: str = ""  # in ASCII, after the name
    bold: bool = False


def colour_of(kind: int) -> Colour:
    hue = kind * 0.618034 % 1  # the golden ratio keeps neighbouring classes far apart
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.65, 1))


def _pen(height: int, width: int) -> tuple[int, int]:
    """The thickness of lines and the size of text."""
    side = min(max(height, width), 2 * min(height, width))
    return max(round(side / 350), 1), max(round(side / 45), 11)


def marked(image: np.ndarray, marks: Iterable[Mark]) -> np.ndarray:
    """A copy of a uint8 image with three channels. Later marks cover earlier ones."""
    image, (height, width) = image.copy(), image.shape[:2]
    thickness, text_size = _pen(height, width)
    for (left, top, right, bottom), colour, name, kind, note, bold in marks:
        box, line = image[top:bottom, left:right], 3 * thickness if bold else thickness
        box[:line] = box[-line:] = box[:, :line] = box[:, -line:] = colour
        if name:
            ink = caption(name, kind, note, text_size)
            stamp(image, ink, min(left, width - ink.shape[1]), top - len(ink), colour)
    return image


def listed(image: np.ndarray, rows: Iterable[tuple[str, int, float]]) -> np.ndarray:
    """A copy of an image, with each class's name and score down its top left corner."""
    image, (_, text_size) = image.copy(), _pen(*image.shape[:2])
    for row, (name, kind, score) in enumerate(rows):
        ink = caption(name, kind, f"{score:.2f}", 2 * text_size)
        stamp(image, ink, 0, row * len(ink), colour_of(kind))
    return image


def stamp(image: np.ndarray, ink: np.ndarray, left: int, top: int, colour: Colour) -> None:
    """Writes a caption into the image, in black on a colour, as far as it fits."""
    place = image[max(top, 0) :, max(left, 0) :][: ink.shape[0], : ink.shape[1]]
    place[:] = (1 - ink[: place.shape[0], : place.shape[1], None]) * np.uint8(colour)


def sheet(images: Sequence[np.ndarray]) -> np.ndarray:
    """Images of one size, in a grid."""
    columns = math.ceil(math.sqrt(len(images)))
    cells = np.pad(np.stack(images), ((0, -len(images) % columns), (2, 2), (2, 2), (0, 0)), constant_values=255)
    return np.vstack([np.hstack(row) for row in cells.reshape(-1, columns, *cells.shape[1:])])
