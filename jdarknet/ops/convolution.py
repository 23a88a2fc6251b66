"""One `conv`, and the choice of how to compute it."""

import functools
from collections.abc import Callable

import jax.numpy as jnp

from jdarknet.ops.arrays import Array
from jdarknet.ops.lowerings import depthwise, direct, winograd
from jdarknet.ops.target import on_cpu
from jdarknet.ops.windows import Pair, Window

Lowering = Callable[[Array, Array, Window], Array]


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


def choose(x: tuple[int, ...], weights: tuple[int, ...], window: Window) -> Lowering:
    """Picks a lowering for a CPU. scripts/benchmark_convolution.py times them all."""
    batch, channels, (group_channels, filters) = x[0], x[3], weights[2:]
    height, width = window.output_size(x[1:3])
    if group_channels == 1 and channels > 1:
        return depthwise.convolve
    if group_channels != channels:
        return direct.by_group
    if window.size == (1, 1) or channels <= 4:
        return direct.matrix_product
    if (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1)) and min(channels, filters) >= 64:
        return functools.partial(winograd.convolve, tile=4 if batch * height * width >= 1024 else 2)
    return direct.tapwise_backward
