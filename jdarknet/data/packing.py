"""Laying decoded images end to end for a device. Lengths are powers of two, so few programs are compiled."""

import itertools
import mmap
from collections.abc import Sequence

import numpy as np

from jdarknet.ops.painting import SLACK

_LEAST_PIXELS = 1 << 16
_ALIGNMENT = 64  # bytes. On a CPU, JAX then needs no copy


def padded_length(pixels: int) -> int:
    enough = pixels + SLACK
    return max(min(1 << (enough - 1).bit_length(), np.iinfo(np.int32).max), _LEAST_PIXELS)


def packed(images: Sequence[np.ndarray], rows: Sequence[np.ndarray | None] = ()) -> tuple[np.ndarray, list[int]]:
    """The pixels, followed by some of no set value, and the start of each image. All have one dtype.

    Of an image that has `rows`, only those are set.
    """
    *starts, end = itertools.accumulate((image.shape[0] * image.shape[1] for image in images), initial=0)
    dtype, channels = images[0].dtype, images[0].shape[2]
    size = padded_length(end) * channels * dtype.itemsize + _ALIGNMENT
    is_sparse = any(each is not None for each in rows)  # NumPy asks for huge pages, each of which is cleared whole
    room = (
        np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8) if is_sparse else np.empty(size, np.uint8)
    )
    pixels = room[-room.ctypes.data % _ALIGNMENT :][: len(room) - _ALIGNMENT].view(dtype).reshape(-1, channels)
    for image, start, stop, needed in itertools.zip_longest(images, starts, [*starts[1:], end], rows):
        copy = pixels[start:stop].reshape(image.shape)
        for row in [slice(None)] if needed is None else needed.tolist():
            copy[row] = image[row]
    return pixels, starts
