"""Dropout, of single values or of blocks."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jdarknet.ops import sharing
from jdarknet.ops.arrays import Floats, Key, Map, require_shape


def dropout(x: Floats, key: Key, probability: float) -> Floats:
    """y = 0 where a uniform draw is below p, else x/(1-p). The gradient has the same mask and scale.

    Args:
        x: of any shape.
        key: for the draws.
        probability: p, which may be traced.

    Returns:
        y.

    Example:
        >>> np.unique(jd.ops.dropout(jnp.ones(100), key, 0.5)).tolist()
        [0.0, 2.0]
    """
    if isinstance(probability, int | float) and not 0 <= probability < 1:
        raise ValueError(f"the probability of dropout must be in [0, 1), not {probability}")
    dropped = sharing.for_whole_batch(lambda shape: jax.random.uniform(key, shape), jnp.shape(x), x) < probability
    return jnp.where(dropped, 0, x / (1 - probability))


def dropblock(x: Map, key: Key, probability: ArrayLike, size: ArrayLike) -> Map:
    """AlexeyAB's DropBlock, in which each channel of each image loses at most one square.

    Every position draws a uniform number. The lowest marks a square's corner, if it is below probability/size². A
    corner past the last place where the square fits is moved back by that place's index, and then to that place at
    most. Each image is divided by the share of it that is kept. The gradient has the same mask and scale.

    Args:
        x: [B, H, W, C].
        key: for the draws.
        probability: about the share that is dropped, until most channels have their square.
        size: the side of a square, from 1 to the shorter side of the map. Both may be traced.

    Returns:
        x with the squares zeroed, and scaled.

    Example:
        >>> y = jd.ops.dropblock(jnp.ones((1, 8, 8, 16)), key, 0.2, 3)
        >>> np.unique((y == 0).sum((1, 2))).tolist()
        [0, 9]
    """
    require_shape("x", x, [None] * 4, "[B, H, W, C]")
    batch, height, width, channels = x.shape
    size = jnp.asarray(size, jnp.int32)
    # The lowest of n uniform draws is below p with probability 1 - (1-p)ⁿ, and lies anywhere. So two draws serve.
    chance = jnp.asarray(probability, jnp.float32) / (size * size).astype(jnp.float32)
    chance_key, place_key = jax.random.split(key)
    shape = batch, 1, 1, channels
    draws = sharing.for_whole_batch(lambda shape: jax.random.uniform(chance_key, shape, jnp.float32), shape, x)
    has_square = draws < -jnp.expm1(height * width * jnp.log1p(-chance))
    place = sharing.for_whole_batch(lambda shape: jax.random.randint(place_key, shape, 0, height * width), shape, x)

    def covered(corner: jax.Array, axis: int) -> jax.Array:
        last = x.shape[axis] - size
        start = jnp.minimum(jnp.where(corner > last, corner - last, corner), last)
        positions = jnp.indices((1, height, width, 1), jnp.int32, sparse=True)[axis]
        return (start <= positions) & (positions < start + size)

    dropped = has_square & covered(place // width, 1) & covered(place % width, 2)
    kept_share = 1 - dropped.mean((1, 2, 3), jnp.float32, keepdims=True)
    return jnp.where(dropped, 0, x / jnp.where(kept_share > 0, kept_share, 1).astype(x.dtype))
