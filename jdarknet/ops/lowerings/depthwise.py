"""Depthwise convolution as a sum of shifted slices, some twenty times faster than XLA's grouped kernel on a CPU."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jdarknet.ops.arrays import Array
from jdarknet.ops.normalization import channel_sum
from jdarknet.ops.windows import Window, gather_back, tap_views, total


def convolve(x: Array, weights: Array, window: Window) -> Array:
    if weights.shape[3] != x.shape[3]:
        x = jnp.repeat(x, weights.shape[3] // x.shape[3], axis=3)
    return _shift_and_add(x, weights.reshape(-1, 1, 1, 1, weights.shape[3]), window)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _shift_and_add(x: Array, taps: Array, window: Window) -> Array:
    return total(view * tap for view, tap in zip(tap_views(x, window), taps))


def _backward(window: Window, residuals: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, taps = residuals
    g = lax.optimization_barrier(g)
    dx = gather_back(lambda tap, g: g * taps[tap], [g], window, x.shape[1:3])
    return dx, jnp.stack([channel_sum(view * g) for view in tap_views(x, window)]).reshape(taps.shape)


_shift_and_add.defvjp(lambda x, taps, window: (_shift_and_add(x, taps, window), (x, taps)), _backward)
