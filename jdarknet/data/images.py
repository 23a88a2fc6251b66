"""Reading images. An image is upright, RGB, and [H, W, C]."""

import os
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from jdarknet.data.decoding import Header, blaming, decoded, header_of, opened, upright
from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError, warn_of
from jdarknet.formats.files import PathLike, read_bytes, reading

ImageLike = PathLike | bytes | Image.Image | np.ndarray
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif", ".bmp", ".dib", ".jp2"}
SUFFIXES |= {".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm", ".pxm", ".pam", ".pfm", ".hdr", ".pic", ".ras", ".sr"}
_UNREAD_SUFFIXES = {".heic", ".heif", ".jxl", ".exr", ".tga", ".psd", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def images_among(files: list[Path], folder: Path) -> list[Path]:
    others = [path for path in files if path.suffix.lower() in _UNREAD_SUFFIXES]
    warn_of(folder, others, "picture(s) are in a format that cannot be read, and are left out")
    return list(filter(is_image, files))


def checksum(path: Path) -> int:
    """That of a file which has been checked to decode. A JPEG does so much faster at an eighth of its size."""
    data = read_bytes(path, limits.IMAGE_BYTES)
    with blaming(path):
        decoded(data, reduction=8)
    return zlib.crc32(data)


def read_image(source: ImageLike, channels: int = 3, reduction: int = 1, *, bgr: bool = False) -> np.ndarray:
    """A file, its bytes or a PIL image as uint8; or an array, of uint8 or of floats in [0, 1].

    A file's sides are divided by `reduction`, a power of two, and rounded up. `bgr` is about arrays alone.
    """
    if isinstance(source, str | os.PathLike):
        data = read_bytes(source, limits.IMAGE_BYTES)
        with blaming(source):
            return _as_array(decoded(data, reduction), channels)
    if isinstance(source, bytes | bytearray | memoryview):
        with blaming(f"{len(source):,} bytes"):
            return _as_array(decoded(bytes(source)), channels)
    if isinstance(source, Image.Image):
        with blaming("a PIL image"):
            return _as_array(upright(source), channels)
    array = _from_array(np.asarray(source))
    if bgr and array.shape[2] in (3, 4):
        array = np.stack([array[..., channel] for channel in (2, 1, 0, 3)[: array.shape[2]]], 2)
    return _with_channels(array, channels)


def is_one_image(images: object) -> bool:
    """A path, bytes and an array are iterable too. [N, H, W] is a stack of grey images, if neither end could be
    channels."""
    shape: tuple[int, ...] = getattr(images, "shape", ())
    is_array = len(shape) == 2 or (len(shape) == 3 and min(shape[::2]) <= 4)
    return is_array or isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image)


def read_header(path: Path) -> Header:
    """Decodes the pixels only where Pillow does not know the format."""
    with reading(path, limits.IMAGE_BYTES) as file, blaming(path):
        picture = opened(file)
        return header_of(picture) if picture else Header(decoded(path.read_bytes()).size)


def _from_array(array: np.ndarray) -> np.ndarray:
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(f"an image has shape [H, W] or [H, W, C], not {array.shape}")
    if array.dtype == np.uint8:
        return np.atleast_3d(array)
    if array.dtype.kind != "f" or array.max() > 2:
        raise ValueError(f"an image is uint8, or floats in [0, 1]; this is {array.dtype}, up to {array.max()}")
    return np.atleast_3d(array).astype(np.float32, copy=False)


def _require_convertible(have: int, want: int) -> None:
    if have not in _MODES or want not in _MODES:
        raise DarknetError(f"the network takes {want} channels, and this image has {have}")


def _as_array(picture: Image.Image, channels: int) -> np.ndarray:
    _require_convertible(len(picture.mode), channels)
    converted = picture if picture.mode == _MODES[channels] else picture.convert(_MODES[channels])
    return np.atleast_3d(np.asarray(converted))


def _with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    if image.shape[2] == channels:
        return image
    _require_convertible(image.shape[2], channels)
    if image.dtype == np.uint8:
        return _as_array(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image), channels)
    rgb = np.broadcast_to(image[..., :3], (*image.shape[:2], 3))
    if channels == 1:
        return rgb @ _LUMA[:, None]
    return np.pad(rgb, [(0, 0), (0, 0), (0, channels - 3)], constant_values=1)
