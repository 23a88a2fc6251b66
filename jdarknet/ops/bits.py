"""Xnor convolution on packed signs: XOR and popcount in place of multiply and add."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.ops.arrays import Array
from jdarknet.ops.channels import LANES, fenced_reshape
from jdarknet.ops.lowerings.library import product
from jdarknet.ops.windows import Window, tap_views, total

_BLOCK_BYTES = 20 << 10


def pack(positive: Array, groups: int = 1) -> Array:
    """Packs the last axis of a boolean array into uint32 words. Each group of channels starts a word of its own."""
    leading, channels = positive.shape[:-1], positive.shape[-1] // groups
    if isinstance(positive, np.ndarray):
        padded = np.pad(positive.reshape(-1, channels), [(0, 0), (0, -channels % 32)])
        return np.packbits(padded, axis=1, bitorder="little").view("<u4").reshape(*leading, -1)
    # XLA would add the bits up one by one. A matrix product with powers of two is vectorised, and exact for 16 bits.
    ones = lax.optimization_barrier(positive.astype(jnp.float32)).reshape(-1, channels)
    if channels != 16:
        ones = jnp.pad(ones, [(0, 0), (0, -channels % 32)])
    side_by_side = math.gcd(ones.size // 16, 16)
    powers = np.kron(np.eye(side_by_side), 2.0 ** np.arange(16)[:, None]).astype(np.float32)
    halves = lax.optimization_barrier(product(ones.reshape(-1, len(powers)), powers)).ravel()
    halves = halves.astype(jnp.int32).astype(jnp.uint32)  # the signed conversion is the quick one
    return fenced_reshape(halves if channels == 16 else halves[::2] | halves[1::2] << 16, (*leading, -1))


def _blocked_kernel(by_tap: np.ndarray, groups: int) -> Array:
    """[groups, blocks, taps·words, 1, 1, 1, filters in a block], from signs of shape [taps, channels, filters].

    Filters are the vector axis, in blocks whose words stay in the nearest cache while all positions go by.
    """
    words, count = pack(np.ascontiguousarray(by_tap.swapaxes(1, 2))), by_tap.shape[2] // groups
    most = max(_BLOCK_BYTES // words[:, 0].nbytes, LANES)
    block = max(n for n in range(1, most + 1) if count % n == 0)
    blocked = words.swapaxes(1, 2).reshape(-1, groups, count // block, 1, 1, 1, block)
    return jnp.asarray(np.ascontiguousarray(np.moveaxis(blocked, 0, 2)))


def conv_bits(words: Array, positive: np.ndarray, window: Window, groups: int = 1) -> Array:
    """The convolution of ±1 inputs with ±1 weights, exactly, as int32. Padding counts as 0.

    Args:
        words: [B, H, W, words], from `pack` with the same groups.
        positive: [height, width, C/groups, filters], the signs of the weights.
        window: the geometry.
        groups: as for `conv`.
    """
    channels, filters = positive.shape[2:]
    by_tap = positive.reshape(-1, channels, filters)
    kernel = _blocked_kernel(by_tap, groups)
    by_group = lax.collapse(jnp.moveaxis(words.reshape(*words.shape[:3], groups, -1), 3, 0), 0, 2)
    # The loop over words is unrolled: XLA vectorises this sum, and would not a reduction.
    mismatches = total(
        lax.population_count(view.reshape(groups, 1, -1, *view.shape[1:]) ^ kernel[:, :, index])
        for index, view in enumerate(tap_views(by_group, window, parts=by_group.shape[3]))
    )
    if kernel.shape[-1] < filters:
        mismatches = lax.optimization_barrier(mismatches)  # or the loops would follow the order of the result
    mismatches = mismatches.transpose(2, 3, 4, 0, 1, 5)
    # Padding is stored as words of zeros, which read as -1: add back what those taps took away.
    tap_sums = 2 * by_tap.sum(1, dtype=np.float32) - channels
    offset = len(by_tap) * channels + (~window.inside(words.shape[1:3]) @ tap_sums).astype(np.int32)
    return offset[None] - 2 * mismatches.reshape(*mismatches.shape[:3], filters).astype(jnp.int32)
