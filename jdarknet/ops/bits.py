"""Xnor convolution on packed signs: XOR and popcount in place of multiply and add."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.ops.arrays import Array, namespace
from jdarknet.ops.windows import Window, tap_views, total

WORD = 32


def pack(positive: Array, groups: int = 1) -> Array:
    """Packs the last axis of a boolean array into uint32 words. Each group of channels starts a word of its own."""
    xp, (*leading, channels) = namespace(positive), positive.shape
    grouped = positive.reshape(*leading, groups, channels // groups)
    bits = xp.pad(grouped, [(0, 0)] * (grouped.ndim - 1) + [(0, -grouped.shape[-1] % WORD)])
    if xp is np:
        return np.packbits(bits, axis=-1, bitorder="little").view("<u4").reshape(*leading, -1)
    values = jnp.where(bits.reshape(-1, WORD), np.uint32(1) << np.arange(WORD, dtype=np.uint32)[None], np.uint32(0))
    return lax.optimization_barrier(values.sum(1, dtype=jnp.uint32).reshape(*leading, -1))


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
    kernel = (
        pack(np.ascontiguousarray(by_tap.swapaxes(1, 2)))
        .swapaxes(1, 2)
        .reshape(len(by_tap), -1, 1, 1, 1, groups, filters // groups)
    )
    kernel = np.ascontiguousarray(kernel)
    views = [view.reshape(*view.shape[:3], groups, -1) for view in tap_views(words, window)]
    kernel = jnp.asarray(kernel)
    mismatches = total(
        lax.population_count(view[..., word : word + 1] ^ kernel[tap, word])
        for tap, view in enumerate(views)
        for word in range(view.shape[-1])
    )
    # Padding is stored as words of zeros, which read as -1: add back what those taps took away.
    tap_sums = 2 * by_tap.sum(1, dtype=np.float32) - channels
    offset = len(by_tap) * channels + (~window.inside(words.shape[1:3]) @ tap_sums).astype(np.int32)
    return offset[None] - 2 * mismatches.reshape(*mismatches.shape[:3], filters).astype(jnp.int32)
