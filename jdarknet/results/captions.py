"""Class names as pixels, in any script that a font on the machine has."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jdarknet.formats.errors import warn


@functools.cache
def _font_files() -> list[str]:
    """DejaVu Sans, which comes with matplotlib, and then the machine's own, the plain ones first."""
    import matplotlib.font_manager

    installed = sorted(matplotlib.font_manager.findSystemFonts())
    installed.sort(key=lambda file: ("Sans" not in file, "Regular" not in file))
    return [str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")), *installed]


def _files_with(text: str) -> Iterator[str]:
    from matplotlib.ft2font import FT2Font

    for file in _font_files():
        try:
            font = FT2Font(file)
        except OSError, RuntimeError:
            continue
        if font.scalable and all(font.get_char_index(ord(letter)) for letter in text):
            yield file


@functools.cache
def _font_file(name: str) -> str | None:
    return next(_files_with(name), None)


@functools.lru_cache(64)
def _font(file: str | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)


@functools.lru_cache(512)
def _ink(text: str, file: str | None, size: int) -> np.ndarray:
    font, margin = _font(file, size), size // 6
    image = Image.new("L", (round(font.getlength(text)) + 2 * margin, size + 2 * margin))
    ImageDraw.Draw(image).text((margin, size - margin // 2), text, 255, font, anchor="ls")
    return np.asarray(image, np.float32) / 255


def caption(name: str, kind: int, score: str, size: int) -> np.ndarray:
    """[H, W] from 0 to 1. A name that no font can draw gives way to its class number, with a warning."""
    file = None if name.isascii() else _font_file(name)  # Pillow's own font spares the search
    if not name.isascii() and not file:
        warn(f"no installed font has the letters of {name}, so it is drawn as `class {kind}`; Noto's fonts would do")
        name = f"class {kind}"
    return np.hstack([_ink(name, file, size), *([_ink(score, None, size)] if score else [])])
