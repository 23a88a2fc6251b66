"""Arithmetic by channel that fills a CPU's vectors.

XLA vectorises along the last axis only. With few channels, several positions are put side by side on that axis, which
moves no data, and per-channel values are repeated to match.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from jdarknet.ops.arrays import Array, namespace
from jdarknet.ops.target import on_cpu

LANES = 16  # floats in the widest vector


def is_narrow(channels: int) -> bool:
    return channels % LANES != 0 and channels < NARROW and on_cpu()


NARROW = 64
MINW = 128


def fenced_reshape(x: Array, shape: Sequence[int]) -> Array:
    """A reshape that XLA cannot fuse through, which would put a division in every read."""
    return lax.optimization_barrier(lax.optimization_barrier(x).reshape(shape))


def widely(function: Callable[[Array], Array], x: Array) -> Array:
    """Applies a function that treats all positions alike to [..., C], as [rows, k·C] where that is quicker."""
    if x.ndim != 4 or not is_narrow(x.shape[3]) or x.size < 1 << 14:
        return function(x)
    width = math.gcd(math.prod(x.shape[:3]), LANES) * x.shape[3]
    return fenced_reshape(function(fenced_reshape(x, (-1, width))), x.shape)


def per_channel(values: Array, like: Array) -> Array:
    """Readies [C] values for broadcasting against an array of C channels, widened or not."""
    values = values.astype(like.dtype)
    if 1 < len(values) < like.shape[-1]:
        values = namespace(values).tile(values, like.shape[-1] // len(values))
        values = values if namespace(values) is np else lax.optimization_barrier(values)
    return values.reshape((1,) * (like.ndim - 1) + (-1,))


def channel_sum(x: Array, channels: int) -> Array:
    """The sum over everything but the channels, widened or not."""
    sums = x.reshape(-1, x.shape[-1]).sum(0)
    return sums if len(sums) == channels else lax.optimization_barrier(sums).reshape(-1, channels).sum(0)
