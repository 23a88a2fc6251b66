"""Reading, writing and resizing images. An image is upright, RGB, and [H, W, C]."""

import os
import threading
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, read_bytes, replacing

ImageLike = PathLike | np.ndarray
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
CACHE_BYTES = 256 << 20
_TO_CHANNELS = {
    (1, 3): cv2.COLOR_GRAY2RGB,
    (1, 4): cv2.COLOR_GRAY2RGBA,
    (3, 1): cv2.COLOR_RGB2GRAY,
    (3, 4): cv2.COLOR_RGB2RGBA,
    (4, 1): cv2.COLOR_RGBA2GRAY,
    (4, 3): cv2.COLOR_RGBA2RGB,
}


def images_under(folder: Path) -> list[Path]:
    """Every image in a folder and its subfolders, hidden ones aside, in order."""
    paths = (Path(root, name) for root, _, names in os.walk(folder, followlinks=True) for name in names)
    return sorted(
        path
        for path in paths
        if path.suffix.lower() in SUFFIXES and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _decode(path: PathLike, flags: int) -> np.ndarray:
    try:
        image = cv2.imdecode(np.frombuffer(read_bytes(path, limits.IMAGE_BYTES), np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise DarknetError(f"{path}: cannot be read as an image: it is damaged, too large, or no image")
    return image


def unreadable(path: Path) -> str | None:
    """Why an image cannot be read, if it cannot. A JPEG decodes much faster at an eighth of its size."""
    try:
        _decode(path, cv2.IMREAD_REDUCED_GRAYSCALE_8 if path.suffix.lower() in SUFFIXES[:2] else cv2.IMREAD_GRAYSCALE)
    except DarknetError as error:
        return str(error)
    return None


def read_image(source: ImageLike, channels: int = 3) -> np.ndarray:
    """A file as uint8; or an RGB array, of uint8 or of floats in [0, 1], with the channels asked for."""
    if not isinstance(source, str | os.PathLike):
        return _with_channels(_from_array(np.asarray(source)), channels)
    image = _with_channels(_decode(source, cv2.IMREAD_COLOR_RGB), channels)
    if channels == 4:  # OpenCV will keep the alpha channel or follow the EXIF orientation, but not both
        from PIL import Image, ImageOps

        with Image.open(source) as file:
            image[..., 3] = ImageOps.exif_transpose(file).convert("RGBA").getchannel("A")
    return image


def _from_array(array: np.ndarray) -> np.ndarray:
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(f"an image has shape [H, W] or [H, W, C], not {array.shape}")
    if array.dtype == np.uint8:
        return np.atleast_3d(array)
    if array.dtype.kind != "f" or array.max() > 2:
        raise ValueError(f"an image is uint8, or floats in [0, 1]; this is {array.dtype}, up to {array.max()}")
    return np.atleast_3d(array).astype(np.float32, copy=False)


def _with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    if image.shape[2] == channels:
        return image
    if (image.shape[2], channels) not in _TO_CHANNELS:
        raise DarknetError(f"the network takes {channels} channels, and this image has {image.shape[2]}")
    return np.atleast_3d(cv2.cvtColor(image, _TO_CHANNELS[image.shape[2], channels]))


def write_image(path: PathLike, image: np.ndarray) -> None:
    encoded = cv2.imencode(Path(path).suffix, cv2.cvtColor(_with_channels(image, 3), cv2.COLOR_RGB2BGR))[1]
    with replacing(path) as partial:
        partial.write_bytes(encoded.data)


class ImageCache:
    """Keeps decoded images until it is full. Each epoch visits every image once, so evicting would gain nothing."""

    def __init__(self, channels: int, capacity: int = CACHE_BYTES) -> None:
        self._channels, self._room = channels, capacity
        self._images: dict[PathLike, np.ndarray] = {}
        self._lock = threading.Lock()

    def __getitem__(self, source: ImageLike) -> np.ndarray:
        if isinstance(source, np.ndarray):
            return _with_channels(np.atleast_3d(source), self._channels)
        if source in self._images:
            return self._images[source]
        image = read_image(source, self._channels)
        with self._lock:
            if image.nbytes <= self._room and source not in self._images:
                self._images[source] = image
                self._room -= image.nbytes
        return image


def warp(image: np.ndarray, to_source: np.ndarray, size: tuple[int, ...], fill: tuple[float, ...]) -> np.ndarray:
    """Samples an image bilinearly at `to_source @ (x, y, 1)`, for augmentation."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_source, (size[1], size[0]), None, flags, cv2.BORDER_CONSTANT, fill).reshape(
        *size[:2], -1
    )


def _neighbours(have: int, want: int, kept: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new position, with the corners aligned: the old one before it, the one after, and the latter's share."""
    places = np.linspace(0, have - 1, want)[kept]
    before = places.astype(np.intp)
    return before, np.minimum(before + 1, have - 1), (places - before).astype(np.float32)


def resize(image: np.ndarray, size: tuple[int, ...], kept: tuple[slice, slice] = (slice(None),) * 2) -> np.ndarray:
    """Darknet's bilinear resize, to floats in [0, 1]; only the `kept` rows and columns of the result.

    OpenCV rounds positions to 1/32 of a pixel and values to whole numbers, which moves scores by several percent.
    """
    (height, width, channels), scale = image.shape, np.float32(1 / 255 if image.dtype == np.uint8 else 1)
    if (height, width) == size[:2]:
        return image[kept] * scale
    flat, (above, below, share) = image.reshape(height, -1), _neighbours(height, size[0], kept[0])
    upper, rows = flat[above].astype(np.float32), flat[below].astype(np.float32)
    rows -= upper
    rows *= share[:, None]
    rows += upper
    left, right, share = _neighbours(width, size[1], kept[1])
    columns = (np.add.outer(side * channels, range(channels)).ravel() for side in (left, right))
    first, second = (rows.take(side, 1, mode="clip") for side in columns)
    first *= np.repeat((1 - share) * scale, channels)
    second *= np.repeat(share * scale, channels)
    first += second
    return first.reshape(len(rows), -1, channels)


class Fitted(NamedTuple):
    pixels: np.ndarray  # floats
    share: tuple[float, float]  # of the width and the height that the image takes, about the centre


def fit(image: np.ndarray, size: tuple[int, ...], mode: Literal["stretch", "letterbox", "crop"]) -> Fitted:
    """Brings an image to a network's height and width. Letterboxing fills with 0.5."""
    (height, width), (have_height, have_width) = size[:2], image.shape[:2]
    if mode == "stretch":
        return Fitted(resize(image, size), (1, 1))
    if (width / have_width < height / have_height) == (mode == "letterbox"):
        rows, columns = max(have_height * width // have_width, 1), width
    else:
        rows, columns = height, max(have_width * height // have_height, 1)
    top, left = abs(height - rows) // 2, abs(width - columns) // 2
    if mode == "crop":
        pixels = resize(image, (rows, columns), (slice(top, top + height), slice(left, left + width)))
    else:
        pixels = np.full((height, width, image.shape[2]), 0.5, np.float32)
        pixels[top : top + rows, left : left + columns] = resize(image, (rows, columns))
    return Fitted(pixels, (columns / width, rows / height))
