"""Depthwise convolution as a sum of shifted slices, some twenty times faster than XLA's grouped kernel on a CPU."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jdarknet.ops.arrays import Array
from jdarknet.ops.channels import fenced_reshape, is_narrow, repeated, sums_in_one_pass
from jdarknet.ops.windows import Window, gather_back, tap_views, total


def convolve(x: Array, weights: Array, window: Window) -> Array:
    channels = weights.shape[3]
    if channels != x.shape[3]:
        x = jnp.repeat(x, channels // x.shape[3], axis=3)
    taps, width = weights.reshape(-1, 1, 1, 1, channels), window.output_size(x.shape[1:3])[1]
    if not is_narrow(channels) or window.stride[1] > 1 or width != x.shape[2]:
        return _shift_and_add(x, taps, window)
    # A row of few channels is one long vector, along which neighbours are `channels` apart.
    vertical, (left, right) = window.padding
    dilation = window.dilation[0], window.dilation[1] * channels
    rows = window._replace(padding=(vertical, (left * channels, right * channels)), dilation=dilation)
    taps = repeated(taps, width).swapaxes(3, 4)
    y = _shift_and_add(fenced_reshape(x, (*x.shape[:2], -1, 1)), taps, rows)
    return fenced_reshape(y, (*y.shape[:2], width, channels))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _shift_and_add(x: Array, taps: Array, window: Window) -> Array:
    return _sum_of_taps(x, taps, window)


@functools.partial(jax.jit, static_argnames="window")  # layers of one shape share a trace
def _sum_of_taps(x: Array, taps: Array, window: Window) -> Array:
    return total(view * taps[tap] for tap, view in enumerate(tap_views(x, window)))


def _forward(x: Array, taps: Array, window: Window) -> tuple[Array, tuple[Array, Array]]:
    return _sum_of_taps(x, taps, window), (x, taps)


@functools.partial(jax.jit, static_argnums=0)
def _backward(window: Window, residuals: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    (x, g), taps = lax.optimization_barrier((residuals[0], g)), residuals[1]  # or XLA keeps the forward pass's slices
    dx = gather_back(lambda tap, g: g * taps[tap], [g], window, x.shape[1:3])
    products = [(view * g).reshape(*g.shape[:2], -1, taps[0].size) for view in tap_views(x, window)]
    dtaps = jnp.stack(sums_in_one_pass(products, taps[0].size))
    return lax.optimization_barrier((dx, dtaps.reshape(taps.shape)))


_shift_and_add.defvjp(_forward, _backward)
