"""Sheets of images, with a line of text under each and a legend above them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from jdarknet.results.captions import caption
from jdarknet.results.drawing import Colour, stamp

WHITE, GREEN, YELLOW, RED = (255, 255, 255), (60, 220, 90), (255, 215, 0), (255, 95, 95)
_TEXT, _LINE, _GAP = 14, 19, 6  # pixels


class Text(NamedTuple):
    words: str
    colour: Colour = WHITE
    kind: int | None = None  # the class that the words name
    note: str = ""

    @property
    def ink(self) -> np.ndarray:
        """A file's name is no reason to search for fonts."""
        words = self.words.encode("ascii", "replace").decode() if self.kind is None else self.words
        return caption(words, self.kind or 0, self.note, _TEXT)


class Cell(NamedTuple):
    pixels: np.ndarray
    lines: Sequence[Sequence[Text]]


def scaled(image: np.ndarray, side: int) -> np.ndarray:
    """With that as its longer side."""
    size = np.maximum(np.round(np.array(image.shape[1::-1]) * side / max(image.shape[:2])), 1).astype(int)
    return np.asarray(Image.fromarray(image).resize(size.tolist(), Image.Resampling.BICUBIC))


def _strip(texts: Sequence[Text], width: int) -> np.ndarray:
    strip, left = np.full((_LINE, width, 3), 255, np.uint8), _GAP // 2
    for text in texts:
        stamp(strip, text.ink, left, 0, text.colour)
        left += text.ink.shape[1] + _GAP
    return strip


def _row(cells: Sequence[Cell]) -> np.ndarray:
    """Each image is centred just above its text, in a cell as wide as its longer side."""
    height, framed = max(len(cell.pixels) for cell in cells), []
    for pixels, lines in cells:
        width = max(pixels.shape[:2]) + _GAP
        above, beside = height + _GAP - pixels.shape[0], width - pixels.shape[1]
        padded = np.pad(pixels, ((above, 0), (beside // 2, beside - beside // 2), (0, 0)), constant_values=255)
        framed.append(np.vstack([padded, *(_strip(line, width) for line in lines)]))
    return np.hstack(framed)


def captioned(legend: Sequence[Text], cells: Sequence[Cell], columns: int) -> np.ndarray:
    """Every cell has as many lines."""
    legend = legend if cells else [Text("No mistakes")]
    rows = [_strip(legend, sum(text.ink.shape[1] + _GAP for text in legend))]
    rows += [_row(cells[start : start + columns]) for start in range(0, len(cells), columns)]
    width = max(row.shape[1] for row in rows)
    return np.vstack([np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0)), constant_values=255) for row in rows])
