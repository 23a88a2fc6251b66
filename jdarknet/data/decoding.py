"""From an image file's bytes to its pixels."""

import contextlib
import functools
import io
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from jdarknet.data.deep_images import read_deep, to_eight_bits
from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError

_FORMATS = "JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "SUN"
# Decoders meet damage with errors of every kind.
_FAULTS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    LookupError,
    TypeError,
    RuntimeError,
    ArithmeticError,
    struct.error,
    zlib.error,
    Image.DecompressionBombError,
)
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_FILLER = b"\xaa\xaa" + b"".join(b"\xff%c\xaa\xaa" % restart for restart in range(0xD0, 0xD8))
_UPRIGHT = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Header(NamedTuple):
    size: tuple[int, int]  # the width and height of the upright image
    orientation: int = 1  # EXIF's, from 1 to 8: how the stored pixels are turned upright

    @property
    def swaps_sides(self) -> bool:
        return self.orientation > 4


@contextlib.contextmanager
def blaming(name: object) -> Iterator[None]:
    try:
        yield
    except DarknetError:
        raise
    except _FAULTS:
        raise DarknetError(f"{name}: cannot be read as an image: it is damaged, too large, or no image") from None


@functools.cache
def _plugin(name: str) -> tuple:
    Image.preinit()
    if name not in Image.OPEN:
        Image.init()
    return Image.OPEN[name]


def opened(file: BinaryIO) -> ImageFile.ImageFile | None:
    """Like `Image.open`, with our limit on pixels. Pillow's own is lower, and belongs to the whole process."""
    start = file.read(16)
    for factory, accepts in map(_plugin, _FORMATS):
        if accepts(start):
            file.seek(0)
            try:
                picture = factory(file, "")
            except _FAULTS:  # a kind that it does not know, metadata that it chokes on, or a TIFF past its limit
                return None
            if not 0 < picture.width * picture.height <= limits.IMAGE_PIXELS:
                raise ValueError("too large")
            return picture
    return None


def header_of(picture: Image.Image) -> Header:
    """`getexif` would decode a whole PNG, and follow XMP, which Darknet's decoder does not."""
    tags = getattr(picture, "tag_v2", {})
    if exif := picture.info.get("exif"):
        with contextlib.suppress(*_FAULTS):
            tags = Image.Exif()
            tags.load(exif)
    orientation = tags.get(ExifTags.Base.Orientation)
    header = Header(picture.size, orientation if orientation in _UPRIGHT else 1)
    return header._replace(size=picture.size[::-1]) if header.swaps_sides and picture.format != "TIFF" else header


def decoded(data: bytes, reduction: int = 1) -> Image.Image:
    """Upright, with eight bits a channel. Its sides are divided by `reduction`, a power of two, and rounded up."""
    picture = opened(io.BytesIO(data))
    if picture is None and data.startswith(_JPEG_START):
        data = _without_notes(data)
        picture = opened(io.BytesIO(data))
    # Pillow turns a TIFF itself.
    orientation = header_of(picture).orientation if picture and picture.format != "TIFF" else 1
    if picture is None or _has_deep_colour(picture, data):
        values, of_tiff = read_deep(data)
        result, orientation = _plain(Image.fromarray(to_eight_bits(values))), max(orientation, of_tiff)
    elif picture.format in ("JPEG", "MPO"):
        result, reduction = _jpeg(picture, data, reduction)
    else:
        result = _plain(picture)
    result = _turned(result, orientation)
    if reduction > 1 and result.mode == "RGBA":  # together, Pillow would blacken what is transparent
        return Image.merge("RGBA", [band.reduce(reduction) for band in result.split()])
    return result.reduce(reduction) if reduction > 1 else result


def upright(picture: Image.Image) -> Image.Image:
    """A caller's own image, as `decoded` gives a file's."""
    return _turned(_plain(picture), 1 if picture.format == "TIFF" else header_of(picture).orientation)


def _turned(picture: Image.Image, orientation: int) -> Image.Image:
    return picture.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else picture


def _plain(picture: Image.Image) -> Image.Image:
    if isinstance(picture, TiffImagePlugin.TiffImageFile):  # it takes these for the type of the other sign
        kind = picture.mode, picture.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0]
        if dtype := {("L", 2): np.int8, ("I", 1): np.uint32}.get(kind):
            return Image.fromarray(to_eight_bits(np.asarray(picture).view(dtype)))
    if picture.mode.startswith(("I", "F")):
        return Image.fromarray(to_eight_bits(np.asarray(picture)))
    picture.load()
    is_plain = picture.mode in ("L", "RGB", "RGBA") and "transparency" not in picture.info
    return picture if is_plain else picture.convert("RGBA" if picture.has_transparency_data else "RGB")


def _jpeg(picture: ImageFile.ImageFile, data: bytes, reduction: int) -> tuple[Image.Image, int]:
    """With the reduction that is left to do. The decoder does up to 8, and is then several times as fast."""
    scale = min(reduction, 8) if min(picture.size) >= 8 else 1

    def loaded(picture: ImageFile.ImageFile | None, scale: int) -> Image.Image:
        assert picture
        picture.draft(None, (picture.width // scale, picture.height // scale))
        picture.decodermaxblock = len(data)  # one call, in which other threads run
        return _plain(picture)

    try:
        return loaded(picture, scale), reduction // scale
    except OSError:
        if data.endswith(_JPEG_END) or (picture.info.get("progressive") and not _has_every_scan(data)):
            raise
    # Some cameras leave out the end marker. The picture is whole if nothing that follows the data changes it.
    first, second = (loaded(opened(io.BytesIO(data + filler + _JPEG_END)), 1) for filler in (b"", _JPEG_FILLER))
    if first.tobytes() != second.tobytes():
        raise EOFError
    return first, reduction


def _without_notes(data: bytes) -> bytes:
    """A JPEG without its opening application segments, but for those that can matter: EXIF's, and a whole Adobe one."""
    kept, start = [_JPEG_START], len(_JPEG_START)
    while data[start] == 0xFF and (marker := data[start + 1]) in range(0xE0, 0xF0):
        length = int.from_bytes(data[start + 2 : start + 4])
        if marker == 0xE1 or (marker == 0xEE and length >= 14):
            kept.append(data[start : start + 2 + length])
        start += 2 + length
    return b"".join([*kept, data[start:]])


def _has_every_scan(data: bytes) -> bool:
    """Whether a progressive JPEG has a scan for the last bit of all 64 coefficients of each component."""
    start, finished = data.rfind(b"\xff\xc2"), 0
    for scan in re.finditer(rb"(?s)\xff\xda\0.(\x01..|\x02.{4}|\x03.{6}|\x04.{8})(...)", data[start:]):
        components, (first, last, bits) = scan[1][0], scan[2]
        finished += components * (last - first + 1) if bits % 16 == 0 else 0
    return finished > 0 and finished == 64 * data[start + 9]


def _has_deep_colour(picture: ImageFile.ImageFile, data: bytes) -> bool:
    """In the top byte of these, which Pillow keeps, a 12-bit camera's picture is nearly black."""
    if picture.mode not in ("RGB", "RGBA", "LA"):
        return False
    if isinstance(picture, TiffImagePlugin.TiffImageFile):
        return max(picture.tag_v2[TiffImagePlugin.BITSPERSAMPLE]) > 8
    if picture.format == "JPEG2000" and (box := data.find(b"ihdr", 0, 1 << 10)) > 0:
        return data[box + 14] >= 8  # one less than the bits
    if picture.format == "PPM":
        decoder: Any = picture.tile[0]
        return decoder.codec_name != "raw" and decoder.args[-1] > 255  # its largest value
    return picture.format == "PNG" and data[24] > 8
