"""Bringing an image, [H, W, C], to another size."""

from typing import Literal, NamedTuple

import cv2
import numpy as np

Fit = Literal["stretch", "letterbox", "crop"]
_LONGEST_WARPED = 32_766  # OpenCV 4 counts a side in 16 bits


def warp(image: np.ndarray, to_source: np.ndarray, size: tuple[int, ...], fill: tuple[float, ...]) -> np.ndarray:
    """Samples an image bilinearly at `to_source @ (x, y, 1)`, for augmentation."""
    if max(image.shape) > _LONGEST_WARPED:
        down, across = (-(-side // _LONGEST_WARPED) for side in image.shape[:2])
        image, to_source = np.ascontiguousarray(image[::down, ::across]), to_source / [[across], [down]]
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


def fit(image: np.ndarray, size: tuple[int, ...], mode: Fit) -> Fitted:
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
