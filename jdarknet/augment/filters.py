"""Blur and noise."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jdarknet.augment.sources import Labels, Picture, checked_labels, require_pictures
from jdarknet.ops.arrays import Array, Key, numpy_promotion
from jdarknet.ops.painting import to_bytes

_MOST_DEVIATION = 127


def blurred(image: Picture, size: ArrayLike, widest: int) -> Array:
    """`size` may be traced, and is at most `widest`. The deviation and the mirrored border are OpenCV's."""
    reach, radius = widest // 2, jnp.asarray(size) // 2
    distances = np.abs(np.arange(-reach, reach + 1, dtype=np.float32))
    weights = jnp.exp(-0.5 * (distances / (0.3 * (radius - 1) + 0.8)) ** 2) * (distances <= radius)
    weights /= weights.sum()
    height, width, channels = image.shape
    rows, columns = (np.pad(np.arange(side), reach, "reflect") for side in (height, width))

    def along(axis: int, values: Array, length: int, step: int) -> Array:
        taps = [
            weight * lax.slice_in_dim(values, tap * step, tap * step + length, axis=axis)
            for tap, weight in enumerate(weights)
        ]
        return sum(taps[1:], start=taps[0])

    def smoothed(image: Array) -> Array:
        lines = image[rows][:, columns].reshape(len(rows), -1).astype(jnp.float32)  # XLA vectorises a long axis
        return to_bytes(along(1, along(0, lines, height, 1), width * channels, channels)).reshape(image.shape)

    return lax.cond(radius > 0, smoothed, lambda image: image, image)


def in_boxes(boxes: Array, height: int, width: int) -> Array:
    """[H, W, 1]: whether the centre of each pixel lies in any."""

    def along(side: int, centres: Array, lengths: Array) -> Array:
        return (jnp.abs((np.arange(side, dtype=np.float32) + 0.5) / side - centres) < lengths / 2).astype(jnp.float32)

    _, x, y, w, h = boxes.T[..., None]
    return (along(height, y, h).T @ along(width, x, w) > 0)[..., None]


@numpy_promotion()
def blur(image: Picture, size: int, *, spared: Labels | None = None) -> Array:
    """A Gaussian blur.

    Args:
        image: [H, W, C] of uint8.
        size: the side of the kernel. An even one counts as the next.
        spared: [M, 5] boxes that stay sharp.

    Returns:
        The new image.

    Example:
        >>> jd.augment.blur(image, 17, spared=boxes).shape
        (48, 64, 3)
    """
    require_pictures(image)
    result = blurred(image, size, size)
    return result if spared is None else jnp.where(in_boxes(checked_labels(spared), *image.shape[:2]), image, result)


@numpy_promotion()
def add_noise(key: Key, image: Picture, deviation: ArrayLike) -> Array:
    """Adds Gaussian noise to each value.

    Args:
        key: for the draws.
        image: [H, W, C] of uint8.
        deviation: out of 255. More than 127 counts as that.

    Returns:
        The new image.

    Example:
        >>> print(jd.augment.add_noise(key, image, 10).dtype)
        uint8
    """
    require_pictures(image)
    noise = jnp.minimum(deviation, _MOST_DEVIATION) * jax.random.normal(key, image.shape, jnp.float32)
    return to_bytes(noise + image)
