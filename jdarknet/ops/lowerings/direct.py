"""Lowerings that do the plain number of multiplications."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jdarknet.ops.arrays import Array
from jdarknet.ops.windows import Window, gather_back, tap_views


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
    return jnp.concatenate(tap_views(x, window), axis=-1)


def matrix_product(x: Array, weights: Array, window: Window) -> Array:
    """Patches times weights: for 1×1 layers, and for so few channels that XLA's kernel cannot fill a vector."""
    columns = patches(x, window)
    y = columns.reshape(-1, columns.shape[3]) @ weights.reshape(-1, weights.shape[3])
    return y.reshape(*columns.shape[:3], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def tapwise_backward(x: Array, weights: Array, window: Window) -> Array:
    """XLA's convolution, with gradients as one matrix product a tap, which beats its transposed convolutions."""
    return plain(x, weights, window)


def _backward(window: Window, residuals: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, weights = residuals
    matrices, rows = weights.reshape(-1, *weights.shape[2:]), g.reshape(-1, g.shape[3])
    dweights = jnp.stack([view.reshape(-1, x.shape[3]).T @ rows for view in tap_views(x, window)])
    dx = gather_back(lambda tap, g: g @ matrices[tap].T, [g], window, x.shape[1:3])
    return dx, dweights.reshape(weights.shape)


tapwise_backward.defvjp(lambda x, weights, window: (plain(x, weights, window), (x, weights)), _backward)


def by_group(x: Array, weights: Array, window: Window) -> Array:
    return plain(x, weights, window)
