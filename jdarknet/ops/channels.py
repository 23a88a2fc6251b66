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
    return channels % LANES != 0 and channels < 4 * LANES and on_cpu()


def fenced_reshape(x: Array, shape: Sequence[int]) -> Array:
    """A reshape that XLA cannot fuse through, which would put a division in every read."""
    return lax.optimization_barrier(lax.optimization_barrier(x).reshape(shape))


def widely(function: Callable[[Array], Array], x: Array) -> Array:
    """Applies a function that treats all positions alike to [..., C], as [rows, k·C] where that is quicker."""
    if x.ndim != 4 or not is_narrow(x.shape[3]) or x.size < 1 << 14:
        return function(x)
    width = math.gcd(math.prod(x.shape[:3]), LANES) * x.shape[3]
    return fenced_reshape(function(fenced_reshape(x, (-1, width))), x.shape)


def repeated(values: Array, times: int) -> Array:
    """Copies side by side along the last axis, in memory: fused, they would put a division in every read."""
    values = namespace(values).tile(values, times)
    return values if namespace(values) is np else lax.optimization_barrier(values)


def per_channel(values: Array, like: Array) -> Array:
    """Readies [C] values for broadcasting against an array of C channels, widened or not."""
    values = values.astype(like.dtype)
    if 1 < len(values) < like.shape[-1]:
        values = repeated(values, like.shape[-1] // len(values))
    return values.reshape((1,) * (like.ndim - 1) + (-1,))


def channel_sum(x: Array, channels: int) -> Array:
    """The sum over everything but the channels, widened or not."""
    sums = x.reshape(-1, x.shape[-1]).sum(0)
    return sums if len(sums) == channels else lax.optimization_barrier(sums).reshape(-1, channels).sum(0)


def sums_in_one_pass(terms: Sequence[Array], channels: int) -> list[Array]:
    """The `channel_sum` of several arrays of one shape, without storing any of them.

    XLA fuses whatever computes the terms into a joint reduction, and vectorises that if it is short.
    """
    if not on_cpu():
        return [channel_sum(term, channels) for term in terms]
    chunks = [term.reshape(-1, math.gcd(len(term), 8), *term.shape[1:]) for term in terms]
    zeros = [np.zeros((), term.dtype) for term in terms]
    partial = lax.reduce(chunks, zeros, lambda a, b: list(map(lax.add, a, b)), [1])
    return [channel_sum(each, channels) for each in partial]
