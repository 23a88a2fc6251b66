"""Pooling over NHWC maps."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.ops.arrays import Array
from jdarknet.ops.target import on_cpu
from jdarknet.ops.windows import Pair, Window, gather_back, pair, tap_views, total


def pool_window(size: int, stride: int | Pair, padding: int | None = None) -> Window:
    """Darknet's pooling window: `padding` is a total, size-1 by default, and its smaller half goes before."""
    padding = size - 1 if padding is None else padding
    sides = padding // 2, padding - padding // 2
    return Window((size, size), pair(stride), (sides, sides))


def _trimmed(window: Window, x: Array) -> Window:
    """The window without the trailing padding that no output reads."""
    outputs = window.output_size(x.shape[1:3])
    ends = [max(0, (o - 1) * s + k - p[0] - n) for o, n, k, s, p, _ in zip(outputs, x.shape[1:3], *window)]
    return window._replace(padding=((window.padding[0][0], ends[0]), (window.padding[1][0], ends[1])))


def maxpool(x: Array, size: int, stride: int | Pair, padding: int | None = None) -> Array:
    """Padding never wins, and the first maximum in reading order takes all of the gradient.

    Args:
        x: [B, H, W, C].
        size: the side of the window.
        stride: one number, or (vertical, horizontal).
        padding: the total for each axis; size-1 by default.
    """
    x = jnp.asarray(x)
    return _window_maximum(x, _trimmed(pool_window(size, stride, padding), x))


def column_maximum(x: Array) -> Array:
    """[B, H, W, C] to [B, H, 1, C], with the gradient of `maxpool`."""
    return _window_maximum(x, Window((1, x.shape[2])))


def _window_maximum(x: Array, window: Window) -> Array:
    (height, width), (down, across), (vertical, horizontal), _ = window
    if not on_cpu() or width > 255:  # the winning tap is kept as a byte
        padding = ((0, 0), vertical, horizontal, (0, 0))
        return lax.reduce_window(x, -np.inf, lax.max, (1, height, width, 1), (1, down, across, 1), padding)
    if height > 2:  # along rows, then down columns, finds the same first maximum with 2k taps in place of k²
        x = _first_maximum(Window((1, width), (1, across), ((0, 0), horizontal)), x.shape[1:3], x)
        window = Window((height, 1), (down, 1), (vertical, (0, 0)))
    return _first_maximum(window, x.shape[1:3], x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _first_maximum(window: Window, size: Pair, x: Array) -> Array:
    return lax.optimization_barrier(functools.reduce(jnp.maximum, tap_views(x, window, -np.inf)))


def _forward(window: Window, size: Pair, x: Array) -> tuple[Array, Array]:
    views = tap_views(x, window, -np.inf)
    y = lax.optimization_barrier(functools.reduce(jnp.maximum, views))
    winner = jnp.full(y.shape, len(views) - 1, jnp.uint8)
    for tap in reversed(range(len(views) - 1)):
        winner = jnp.where(views[tap] == y, np.uint8(tap), winner)
    return lax.optimization_barrier((y, winner))  # together, or XLA keeps x until the backward pass


def _backward(window: Window, size: Pair, winner: Array, g: Array) -> tuple[Array]:
    return (gather_back(lambda tap, winner, g: jnp.where(winner == tap, g, 0), (winner, g), window, size),)


_first_maximum.defvjp(_forward, _backward)


def maxpool_bits(words: Array, size: int, stride: int | Pair, padding: int | None = None) -> Array:
    """`maxpool` of packed signs: a maximum is not negative if any of its inputs is not."""
    views = tap_views(words, _trimmed(pool_window(size, stride, padding), words))
    return functools.reduce(jnp.bitwise_or, views)


def avgpool(x: Array) -> Array:
    """The mean of each channel: [B, H, W, C] to [B, C]."""
    return jnp.mean(x, axis=(1, 2))


def local_avgpool(x: Array, size: int, stride: int | Pair, padding: int | None = None) -> Array:
    """The mean of each window, leaving the padding out."""
    window = _trimmed(pool_window(size, stride, padding), x)
    return total(tap_views(x, window)) / window.inside(x.shape[1:3]).sum(-1)[None, :, :, None].astype(x.dtype)
