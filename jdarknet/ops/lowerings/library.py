"""Steering YNNPACK, the library that XLA calls on a CPU for matrix products and convolutions.

In JAX 0.10 it shares out the rows and columns of one product among the cores, but never a batch of small
ones, be they Winograd's or a convolution's rows. It does share out a step fused after them, and they follow along.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.ops.arrays import Array
from jdarknet.ops.target import fusing

PANEL = 64  # the columns that its widest kernel computes at once
_FEW_ROWS = 64  # up to about this many, it reads the right-hand side where it lies


def product(a: Array, b: Array) -> Array:
    """a @ b, kept apart from its neighbours, for which XLA writes better loops than the library."""
    if not fusing.value:
        return a @ b
    return lax.optimization_barrier(jnp.matmul(*lax.optimization_barrier((a, b))))


def batched_product(a: Array, weights: Array) -> Array:
    """[P, M, K] times [P, K, N], as [P, panels, M, N/panels].

    Weights known ahead are negated, so that negating the result can be the fused step. For few rows they are also
    stored panel by panel, and so stream from memory.
    """
    if not (fusing.value and isinstance(weights, np.ndarray)):
        return lax.optimization_barrier(product(a, weights))[:, None]
    a, (count, depth, columns) = lax.optimization_barrier(a), weights.shape
    if a.shape[1] > _FEW_ROWS or columns % PANEL or columns == PANEL:
        return lax.optimization_barrier(-(a @ -weights))[:, None]
    panels = weights.reshape(count, depth, -1, PANEL).swapaxes(1, 2)
    repeated = lax.broadcast_in_dim(a, (*panels.shape[:2], *a.shape[1:]), (0, 2, 3))
    return lax.optimization_barrier(-(repeated @ -panels))


def on_all_cores(y: Array) -> Array:
    """A convolution's output, through the only step that XLA will fuse after one: a reduction.

    A weighted sum would be simpler, but the library gets it wrong. Its maximum turns NaN into -inf, which is undone,
    so a true -inf becomes NaN.
    """
    if y.shape[3] > PANEL or min(y.shape[1:]) < 16:  # wide ones are shared out already, and small ones gain nothing
        return y
    y = lax.optimization_barrier(lax.broadcast_in_dim(y, (*y.shape[:2], 2, *y.shape[2:]), (0, 1, 3, 4)).max(2))
    return jnp.where(y == -np.inf, np.nan, y)
