"""Writing the pictures that jdarknet draws. Each is signed, so that it can be told from a photograph."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import ExifTags, Image

from jdarknet.formats.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIGNATURE = "jdarknet"  # in the Software tag
_LONGEST_SIDES = {".jpg": 65_500, ".jpeg": 65_500, ".webp": 16_383, ".png": 1 << 30, ".tif": 1 << 30, ".tiff": 1 << 30}


def picture_name(image: Path) -> Path:
    """The image's own name, unless its format cannot hold a signed picture in colour."""
    return image if image.suffix.lower() in _LONGEST_SIDES else image.with_name(f"{image.name}.png")


def write_picture(path: Path, image: np.ndarray) -> None:
    """Takes grey, RGB or RGBA, and shrinks it if it is too long for its format."""
    picture, exif = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image[..., :3]), Image.Exif()
    picture.thumbnail((_LONGEST_SIDES[path.suffix.lower()],) * 2)
    exif[ExifTags.Base.Software] = SIGNATURE
    quality: dict[str, Any] = {} if path.suffix.lower().startswith(".tif") else {"quality": 95}
    with replacing(path) as partial:
        picture.save(partial, exif=exif, compress_level=1, **quality)


def new_figure(width: float, height: float) -> Figure:
    """Of that many hundred pixels."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def write_figure(path: Path, figure: Figure) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi="figure", metadata={"Software": SIGNATURE})


def is_drawn(path: Path) -> bool:
    """Whether a file is a picture or a chart that jdarknet drew."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            return SIGNATURE in (file.info.get("Software"), Image.Image.getexif(file).get(ExifTags.Base.Software))
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return False
