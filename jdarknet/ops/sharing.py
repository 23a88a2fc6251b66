"""A subdivision that a run's devices divide among them, inside `shard_map`. Elsewhere these change nothing.

What works across the images of a batch goes through here, so that the number of devices does not change the result.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jdarknet.ops.arrays import Array

AXIS = "jdarknet_batch"


def devices(x: Array) -> int:
    """How many hold an equal part of the batch that x is a part of."""
    return lax.axis_size(AXIS) if isinstance(x, jax.core.Tracer) and AXIS in jax.typeof(x).mat.varying else 1


def total(sums: Any, x: Array) -> Any:
    """From sums over x to those over its whole batch."""
    return lax.pcast(lax.psum(sums, AXIS), AXIS, to="varying") if devices(x) > 1 else sums


def own_rows(whole: Array, x: Array, steps: int = 1) -> Array:
    """The inverse of `gathered`, for the device that has x."""
    if devices(x) == 1:
        return whole
    by_device = whole.reshape(steps, devices(x), -1, *whole.shape[1:])
    return lax.dynamic_index_in_dim(by_device, lax.axis_index(AXIS), 1).reshape(-1, *whole.shape[1:])


def for_whole_batch(make: Callable[[tuple[int, ...]], Array], shape: tuple[int, ...], x: Array) -> Array:
    """`make(shape)`, such as random numbers for each image of x, as this device's rows of the whole batch's."""
    return own_rows(make((devices(x) * shape[0], *shape[1:]) if shape else ()), x)


def by_sequence(function: Callable[[Array], Array], x: Array, steps: int) -> Array:
    """Applies a function that draws `for_whole_batch` to rows that go by time first, where a device's are apart."""

    def regrouped(rows: Array, groups: int) -> Array:
        return rows.reshape(groups, -1, *rows.shape[1:]).swapaxes(0, 1).reshape(rows.shape)

    return function(x) if steps == 1 else regrouped(function(regrouped(x, steps)), len(x) // steps)


def gathered(x: Array, steps: int) -> Array:
    """The whole batch, on every device. Its rows go by `steps` in time, and then by image."""
    if devices(x) == 1:
        return x
    by_time = lax.all_gather(x.reshape(steps, -1, *x.shape[1:]), AXIS, axis=1, tiled=True)
    return by_time.reshape(-1, *x.shape[1:])
