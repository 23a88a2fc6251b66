"""Lowerings that do the plain number of multiplications."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jdarknet.ops.arrays import Array
from jdarknet.ops.channels import LANES
from jdarknet.ops.lowerings.library import on_all_cores, product
from jdarknet.ops.target import how_many_fit
from jdarknet.ops.windows import Pair, Window, gather_back, pad_map, tap_views, total

Lowering = Callable[[Array, Array, Window], Array]


def plain(x: Array, weights: Array, window: Window) -> Array:
    """XLA's own convolution: cuDNN on a GPU, and what every other lowering is tested against."""
    return lax.conv_general_dilated(
        x,
        weights,
        window.stride,
        window.padding,
        rhs_dilation=window.dilation,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[3] // weights.shape[2],
    )


def patches(x: Array, window: Window) -> Array:
    """[B, output height, output width, taps·C]: all that each output position sees."""
    return jnp.concatenate(tap_views(x, window), axis=3)


def _kernel(x: Array, weights: Array, window: Window) -> Array:
    return on_all_cores(plain(lax.optimization_barrier(x), weights, window))


def _matrix_product(x: Array, weights: Array, window: Window) -> Array:
    columns = patches(x, window)
    y = product(lax.collapse(columns, 0, 3), lax.collapse(weights, 0, 3))
    return y.reshape(*columns.shape[:3], -1)


def _by_rows(x: Array, weights: Array, window: Window) -> Array:
    """XLA's kernel is slow on few channels. A row of the window is contiguous, so it can be one long channel."""
    (height, width, channels, _), padded = weights.shape, pad_map(x, window.padding)
    rows = Window((height, width * channels), (window.stride[0], window.stride[1] * channels))
    return _kernel(padded.reshape(*padded.shape[:2], -1, 1), weights.reshape(*rows.size, 1, -1), rows)


def _multiply_add(x: Array, weights: Array, window: Window) -> Array:
    rows = weights.reshape(-1, 1, 1, 1, weights.shape[3])
    return total(plane * row for plane, row in zip(tap_views(x, window, parts=x.shape[3]), rows))


def _sum_of_outer_products(a: Array, b: Array) -> Array:
    """aᵀb for [N, C] and [N, F]. Narrow ones go several rows at a time, of which the diagonal blocks are kept."""
    (count, height), width = a.shape, b.shape[1]
    if height > width:  # the transposed side is the slow one to read
        return lax.optimization_barrier(_sum_of_outer_products(b, a)).T
    rows = math.gcd(count, how_many_fit(width, 2 * LANES))
    blocks = (a.reshape(-1, rows * height).T @ b.reshape(-1, rows * width)).reshape(rows, height, rows, width)
    return total(blocks[row, :, row] for row in range(rows))


def _with_backward(forward: Lowering) -> Lowering:
    """Gives a lowering gradients as matrix products, which are far quicker than XLA's transposed convolutions."""
    lowering = jax.custom_vjp(forward, nondiff_argnums=(2,))

    def backward(window: Window, residuals: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
        (x, g), weights = lax.optimization_barrier((residuals[0], g)), residuals[1]
        if x.shape[3] <= 4 and len(window.taps) > 1:  # too few channels to copy quickly: copy whole planes
            planes = jnp.stack(tap_views(x, window, parts=x.shape[3]))
            dweights = lax.optimization_barrier(planes).reshape(len(planes), -1) @ lax.collapse(g, 0, 3)
        else:
            dweights = _sum_of_outer_products(lax.collapse(patches(x, window), 0, 3), lax.collapse(g, 0, 3))
        dx = _input_gradient(g, weights, window, x.shape[1:3])
        return lax.optimization_barrier((dx, dweights.reshape(weights.shape)))  # or XLA puts one off, and keeps g

    lowering.defvjp(lambda x, weights, window: (forward(x, weights, window), (x, weights)), backward)
    return lowering


def _input_gradient(g: Array, weights: Array, window: Window, size: Pair) -> Array:
    channels = weights.shape[2]
    if window.stride == (1, 1) and window.size != (1, 1):
        vertical, horizontal = ((d * (k - 1) - p[0], d * (k - 1) - p[1]) for k, _, p, d in zip(*window))
        padding = vertical, horizontal
        return _kernel(
            g, lax.optimization_barrier(weights[::-1, ::-1].swapaxes(2, 3)), window._replace(padding=padding)
        )

    def columns(g: Array) -> Array:
        flat = lax.dot_general(lax.collapse(g, 0, 3), lax.collapse(weights, 0, 3), (([1], [1]), ([], [])))
        return flat.reshape(*g.shape[:3], -1)

    return gather_back(lambda tap, view: view[..., tap * channels : (tap + 1) * channels], [g], window, size, columns)


kernel = _with_backward(_kernel)
matrix_product = _with_backward(_matrix_product)
by_rows = _with_backward(_by_rows)
multiply_add = _with_backward(_multiply_add)
