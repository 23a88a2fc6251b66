"""Grouped convolution as a few dense ones, whose block-diagonal weights are wide enough to fill the vectors."""

import math

import jax.numpy as jnp
import numpy as np

from jdarknet.ops.arrays import Array
from jdarknet.ops.channels import LANES
from jdarknet.ops.lowerings import direct, winograd
from jdarknet.ops.lowerings.library import PANEL
from jdarknet.ops.target import how_many_fit
from jdarknet.ops.windows import Window


def convolve(x: Array, weights: Array, window: Window) -> Array:
    *size, group_channels, filters = weights.shape
    groups = x.shape[3] // group_channels
    merged = math.gcd(groups, how_many_fit(group_channels, 2 * LANES))
    blocks, block_filters = groups // merged, filters // groups * merged
    on_diagonal = np.arange(merged)[:, None, None] == np.arange(filters) // (filters // groups) % merged
    dense = (weights[:, :, None] * on_diagonal[None, None].astype(np.float32)).reshape(*size, -1, filters)
    if isinstance(dense, np.ndarray) and winograd.applies(window) and block_filters <= PANEL:
        return winograd.in_blocks(x, dense.reshape(3, 3, -1, blocks, block_filters).swapaxes(2, 3), window, tile=4)
    parts = zip(jnp.split(x, blocks, axis=3), range(0, filters, block_filters))
    return jnp.concatenate([direct.kernel(part, dense[..., at : at + block_filters], window) for part, at in parts], 3)
