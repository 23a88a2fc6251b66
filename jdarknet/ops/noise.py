"""Dropout."""

import jax
import jax.numpy as jnp

from jdarknet.ops.arrays import Array


def dropout(x: Array, key: Array, probability: float) -> Array:
    """y = 0 where a uniform draw is below p, else x/(1-p). The gradient has the same mask and scale.

    Example:
        y = jd.ops.dropout(x, jax.random.key(0), 0.5)
    """
    if isinstance(probability, int | float) and not 0 <= probability < 1:
        raise ValueError(f"the probability of dropout must be in [0, 1), not {probability}")
    dropped = jax.random.uniform(key, jnp.shape(x)) < probability
    return jnp.where(dropped, 0, x / (1 - probability))
