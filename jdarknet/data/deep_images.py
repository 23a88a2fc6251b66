"""The images that are beyond Pillow, most of them for having more than eight bits a colour."""

import io
from typing import Any

import numpy as np

from jdarknet.formats import limits
from jdarknet.formats.errors import warn

_FFMPEG_CODECS = {  # by how a file starts
    b"\x89PNG": "png",
    b"P3": "ppm",
    b"P6": "ppm",
    b"P7": "pam",
    b"PF": "pfm",
    b"#?": "hdr",
    b"\0\0\0\x0cjP": "jpeg2000",
}
_TIFF_STARTS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"


def read_deep(data: bytes) -> tuple[np.ndarray, int]:
    """Grey, RGB or RGBA as stored, and a TIFF's orientation. A file that cannot be read raises a `ValueError`."""
    if data.startswith(_TIFF_STARTS):
        return _tiff(data)
    if data.startswith(b"P7"):  # FFmpeg wants a tuple type, which OpenCV leaves out
        data = b"P7\nTUPLTYPE ANY" + data[2:]
    for start, codec in _FFMPEG_CODECS.items():  # FFmpeg's own guess could follow a playlist to other files
        if data.startswith(start):
            return _by_ffmpeg(data, codec), 1
    raise ValueError("no image")


def _tiff(data: bytes) -> tuple[np.ndarray, int]:
    """tifffile alone lacks LZW and the predictor for floats. FFmpeg has them, but misreads tiles and most types."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if page.imagewidth * page.imagelength > limits.IMAGE_PIXELS or page.samplesperpixel > 4 or page.imagedepth > 1:
            raise ValueError("too large")
        if page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
            raise ValueError("neither grey nor RGB")
        is_beyond = page.compression == tifffile.COMPRESSION.LZW or page.predictor == tifffile.PREDICTOR.FLOATINGPOINT
        if is_beyond and not page.is_tiled and page.dtype in (np.uint8, np.uint16, np.int16, np.float32):
            values = _by_ffmpeg(data, "tiff").view(page.dtype)[..., : page.samplesperpixel]
        else:
            values = page.asarray()
            values = np.moveaxis(values, 0, -1) if page.axes.startswith("S") else values
        return values, int(page.tags.valueof("Orientation", 1))


def _by_ffmpeg(data: bytes, name: str) -> np.ndarray:
    import av

    try:
        codec: Any = av.CodecContext.create(name, "r")
        codec.options = {"max_pixels": str(limits.IMAGE_PIXELS)}
        frame = (codec.decode(av.Packet(data)) + codec.decode())[0]
        if "f32" not in frame.format.name:
            frame = frame.reformat(format="rgba64le" if frame.format.components[0].bits > 8 else "rgba")
        return np.atleast_3d(frame.to_ndarray())
    except av.FFmpegError as error:
        raise ValueError(error.strerror) from None


def to_eight_bits(image: np.ndarray) -> np.ndarray:
    """[H, W] for grey, and else [H, W, C]. Alpha has the whole range of its type."""
    if image.ndim == 3 and image.shape[2] in (2, 4) and image.dtype != np.uint8:
        opaque = 1 if image.dtype.kind == "f" else np.iinfo(image.dtype).max
        alpha = (image[..., -1] / opaque).clip(0, 1) * 255 + 0.5
        return np.dstack([_scaled(image[..., :-1]), alpha.astype(np.uint8)])
    image = image[..., 0] if image.shape[2:] == (1,) else image
    return image if image.dtype == np.uint8 else _scaled(image)


def _scaled(image: np.ndarray) -> np.ndarray:
    """Scales by the bits in use, as cameras keep 10 to 14 in a 16-bit file. Raw counts that would still look blank
    are stretched over the whole range, but for the odd dead or hot pixel."""
    if (
        image.dtype in (np.uint16, np.dtype(">u2"), np.int32)
        and image.min() >= 0
        and image.max() < 1 << 16
        and not (image % 257).any()
    ):
        return (image >> 8).astype(np.uint8)  # it was widened from 8 bits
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
