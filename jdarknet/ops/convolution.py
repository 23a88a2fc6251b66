"""One `conv`, and the choice of how to compute it."""

import functools

import jax.numpy as jnp

from jdarknet.ops.arrays import Array
from jdarknet.ops.lowerings import depthwise, direct, grouped, winograd
from jdarknet.ops.target import on_cpu
from jdarknet.ops.windows import Pair, Window


def conv(
    x: Array, weights: Array, stride: int | Pair = 1, padding: int | Pair = 0, dilation: int = 1, groups: int = 1
) -> Array:
    """Convolution as Darknet means it (cross-correlation), by the fastest lowering for the shape and platform.

    Args:
        x: [B, H, W, C].
        weights: [height, width, C/groups, filters].
        stride: one number, or (vertical, horizontal).
        padding: the zeros on each side.
        dilation: the spacing of the taps.
        groups: how many independent slices the channels and filters form.
    """
    x = jnp.asarray(x)
    if x.ndim != 4 or weights.ndim != 4 or x.shape[3] != weights.shape[2] * groups or weights.shape[3] % groups:
        raise ValueError(f"cannot convolve NHWC {x.shape} with HWIO {weights.shape} in {groups} group(s)")
    window = Window.of(weights.shape[:2], stride, padding, dilation)
    lowering = choose(x.shape, weights.shape, window) if on_cpu() and x.dtype == jnp.float32 else direct.plain
    return lowering(x, weights.astype(x.dtype, copy=False), window)


def choose(x: tuple[int, ...], weights: tuple[int, ...], window: Window) -> direct.Lowering:
    """Picks a lowering for a CPU."""
    batch, channels, (group_channels, filters) = x[0], x[3], weights[2:]
    height, width = window.output_size(x[1:3])
    if group_channels == 1 and channels > 1:
        return depthwise.convolve
    if group_channels != channels:
        return grouped.convolve
    if channels * len(window.taps) <= THIN or (channels <= 4 and len(window.taps) <= 9):
        return direct.multiply_add
    if window.size == (1, 1) or channels <= 4:
        return direct.matrix_product
    if (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1)) and min(channels, filters) >= WMIN:
        return functools.partial(
            winograd.convolve, tile=4 if batch * height * width >= T4 else T3 if batch * height * width >= 400 else T2
        )
    return direct.kernel


THIN, WMIN, T4, T3, T2 = 16, 32, 1024, 4, 2
