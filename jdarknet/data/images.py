"""Reading images. An image is upright, RGB, and [H, W, C]."""

import contextlib
import io
import os
import re
import struct
import threading
import warnings
import zlib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError, warn, warn_of
from jdarknet.formats.files import PathLike, read_bytes

ImageLike = PathLike | np.ndarray
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif", ".bmp", ".dib", ".jp2"}
SUFFIXES |= {".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm", ".pxm", ".pam", ".pfm", ".hdr", ".pic", ".ras", ".sr"}
_UNREAD_SUFFIXES = {".heic", ".heif", ".jxl", ".exr", ".tga", ".psd", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
_AS_STORED = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH  # grey or BGR, and still upright
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
CACHE_BYTES = 256 << 20
_TO_CHANNELS = {
    (1, 3): cv2.COLOR_GRAY2RGB,
    (1, 4): cv2.COLOR_GRAY2RGBA,
    (3, 1): cv2.COLOR_RGB2GRAY,
    (3, 4): cv2.COLOR_RGB2RGBA,
    (4, 1): cv2.COLOR_RGBA2GRAY,
    (4, 3): cv2.COLOR_RGBA2RGB,
}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def images_among(files: list[Path], folder: Path) -> list[Path]:
    others = [path for path in files if path.suffix.lower() in _UNREAD_SUFFIXES]
    warn_of(folder, others, "picture(s) are in a format that cannot be read, and are left out")
    return list(filter(is_image, files))


def _decoded(data: bytes, flags: int) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None


def _has_every_scan(data: bytes) -> bool:
    """Whether a JPEG is progressive, with a scan for the last bit of all 64 coefficients of each component."""
    if (start := data.rfind(b"\xff\xc2")) < 0:
        return False
    finished = 0
    for scan in re.finditer(rb"(?s)\xff\xda\0.(\x01..|\x02.{4}|\x03.{6}|\x04.{8})(...)", data[start:]):
        components, (first, last, bits) = scan[1][0], scan[2]
        finished += components * (last - first + 1) if bits % 16 == 0 else 0
    return finished > 0 and finished == 64 * data[start + 9]


def _unended_jpeg(data: bytes, flags: int) -> np.ndarray | None:
    """Some cameras leave out the end marker. The picture is whole if nothing that follows the data changes it."""
    if not _has_every_scan(data):
        return _decoded(data + bytes(16), flags)  # the decoder looks a few bytes ahead
    first, second = (_decoded(data + filler + _JPEG_END, flags) for filler in (b"", b"\xaa\xaa"))
    return first if first is not None and second is not None and np.array_equal(first, second) else None


def _decode(path: PathLike, data: bytes, flags: int) -> np.ndarray:
    image = _decoded(data, flags)
    if image is None and data.startswith(_JPEG_START) and not data.endswith(_JPEG_END):
        image = _unended_jpeg(data, flags)
    if image is None:
        raise DarknetError(f"{path}: cannot be read as an image: it is damaged, too large, or no image")
    return image


def _to_eight_bits(image: np.ndarray) -> np.ndarray:
    """Scales by the bits in use, as cameras keep 10 to 14 in a 16-bit file. Raw counts that would still look blank
    are stretched over the whole range, but for the odd dead or hot pixel."""
    if image.dtype == np.uint8:
        return image
    if image.dtype == np.uint16 and not (image % 257).any():  # widened from 8 bits
        return (image >> 8).astype(np.uint8)
    values = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    sample = values[::2, ::2]
    scene = sample[(sample > values.min()) & (sample < values.max())]  # without borders and burnt-in text
    low, high = np.quantile(scene if scene.size else values, [0.001, 0.999])
    bits = next((bits for bits in (8, 10, 12, 14) if high < 1 << bits), 16)
    full = 1 if image.dtype.kind == "f" else 1 << bits
    is_raw = low < high and (low < 0 or high > full or high - low < full / 8)
    if is_raw:
        usual = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
        values = (values - usual.min()) * (255 / np.ptp(usual)) + 0.5
    else:
        values *= 256 / full
    if is_raw or 1 < full < 1 << 16:
        warn("images of more than 8 bits that use only part of their range are scaled to fill it")
    return values.clip(0, 255).astype(np.uint8)


def checksum(path: Path) -> int:
    """That of a file which has been checked to decode. A JPEG does so much faster at an eighth of its size."""
    data = read_bytes(path, limits.IMAGE_BYTES)
    is_jpeg = data.startswith(_JPEG_START)
    _to_eight_bits(_decode(path, data, cv2.IMREAD_REDUCED_GRAYSCALE_8 if is_jpeg else _AS_STORED))
    return zlib.crc32(data)


def read_image(source: ImageLike, channels: int = 3) -> np.ndarray:
    """A file as uint8; or an RGB array, of uint8 or of floats in [0, 1], with the channels asked for."""
    if not isinstance(source, str | os.PathLike):
        return _with_channels(_from_array(np.asarray(source)), channels)
    data = read_bytes(source, limits.IMAGE_BYTES)
    if data.startswith(_JPEG_START):
        return _with_channels(_decode(source, data, cv2.IMREAD_COLOR_RGB), channels)
    image = np.atleast_3d(_to_eight_bits(_decode(source, data, _AS_STORED)))
    if data[4:12] == b"ftypavif":  # the one format whose rotation OpenCV ignores
        with Image.open(io.BytesIO(data)) as file:
            return _with_channels(np.array(ImageOps.exif_transpose(file).convert("RGBA")), channels)
    image = _with_channels(cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if image.shape[2] > 1 else image, channels)
    if channels == 4:  # OpenCV will keep the alpha channel or follow the EXIF orientation, but not both
        with contextlib.suppress(UnidentifiedImageError), Image.open(io.BytesIO(data)) as file:
            image[..., 3] = ImageOps.exif_transpose(file).convert("RGBA").getchannel("A")
    return image


class Header(NamedTuple):
    size: tuple[int, int]  # the width and height of the upright image
    orientation: int = 1  # EXIF's, from 1 to 8: how the stored pixels are turned upright

    @property
    def swaps_sides(self) -> bool:
        return self.orientation > 4


def read_header(path: Path) -> Header:
    """Decodes the pixels only where Pillow does not know the format."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            exif = Image.Exif()  # `getexif` would decode a whole PNG, and follow XMP, which the decoder does not
            exif.load(file.info.get("exif", b""))
            tag = getattr(file, "tag_v2", exif).get(ExifTags.Base.Orientation, 1)
            header = Header(file.size, tag if tag in range(1, 9) else 1)
            is_stored_size = header.swaps_sides and file.format != "TIFF"
            return header._replace(size=file.size[::-1]) if is_stored_size else header
    except (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError):
        height, width = read_image(path).shape[:2]
        return Header((width, height))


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
