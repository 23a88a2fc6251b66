"""One `conv`, and the choice of how to compute it."""

import functools
import math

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
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise ValueError(f"cannot convolve {x.dtype}: the weights would be rounded to it; convert x to floats")
    window = Window.of(weights.shape[:2], stride, padding, dilation)
    lowering = choose(x.shape, weights.shape, window) if on_cpu() and x.dtype == jnp.float32 else direct.plain
    return lowering(x, weights.astype(x.dtype, copy=False), window)


def choose(x: tuple[int, ...], weights: tuple[int, ...], window: Window) -> direct.Lowering:
    """Picks a lowering for a CPU."""
    channels, (group_channels, filters), taps = x[3], weights[2:], len(window.taps)
    positions = x[0] * math.prod(window.output_size(x[1:3]))
    if group_channels == 1 and channels > 1:
        return depthwise.convolve
    if group_channels != channels:
        return grouped.convolve
    if channels * taps <= 16 or (channels <= 4 and taps <= 9):
        return direct.multiply_add
    if channels <= 4 and window.dilation == (1, 1):
        return direct.by_rows
    if taps == 1 or positions <= 32:
        return direct.matrix_product
    if winograd.applies(window) and min(channels, filters) >= 32:
        # Larger tiles save multiplications but enlarge the weights, whose reading dominates on small maps.
        return functools.partial(winograd.convolve, tile=4 if positions >= 250 else 2)
    # XLA's kernel goes through all the weights for each row of the map, which is slow when rows are short.
    return direct.matrix_product if (positions <= 700 and channels >= 128) or positions <= 64 else direct.kernel
