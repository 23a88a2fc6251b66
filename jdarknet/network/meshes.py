"""Running on arrays that a caller has divided among devices."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jdarknet.network.variables import State, advance
from jdarknet.ops import sharing
from jdarknet.ops.arrays import Examples, Key


def explicit_mesh(arrays: Any) -> AbstractMesh | None:
    """The mesh, if the types of the arrays show that any is divided along its axes."""
    shardings = (jax.typeof(array).sharding for array in jax.tree.leaves(arrays) if isinstance(array, jax.Array))
    return next((sharding.mesh for sharding in shardings if any(sharding.spec)), None)


def by_batch(mesh: AbstractMesh, x: Examples, axes: int) -> NamedSharding:
    """Divided as x is along its first `axes` axes."""
    return NamedSharding(mesh, PartitionSpec(*jax.typeof(x).sharding.spec[:axes]))


def replicated(mesh: AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def shardings_of(mesh: AbstractMesh, arrays: Any) -> Any:
    return jax.tree.map(lambda array: NamedSharding(mesh, jax.typeof(array).sharding.spec), arrays)


def with_automatic_axes(function: Callable, shardings: Any, *arguments: Any) -> Any:
    """Leaves the division of all but the results to XLA, so that no layer has to state one. `shardings` is a prefix."""
    return jax.sharding.auto_axes(function, out_sharding=shardings)(*arguments)


def batch_axes(x: Any, shared: Any) -> tuple[str, ...]:
    """Inside `shard_map`, the axes along which x varies while `shared` does not."""

    def varying(arrays: Any) -> frozenset[str]:
        traced = (array for array in jax.tree.leaves(arrays) if isinstance(array, jax.core.Tracer))
        return frozenset().union(*(jax.typeof(array).mat.varying for array in traced))

    return tuple(sorted(varying(x) - varying(shared)))


def key_of_device(key: Key | None, x: Examples) -> Key | None:
    """Inside `shard_map`, devices that share a key and divide the batch must not all drop the same places."""
    axes = tuple(axis for axis in batch_axes(x, key) if axis != sharing.AXIS)  # there, layers draw for all
    return jax.random.fold_in(key, lax.axis_index(axes)) if axes and key is not None else key


def merged(before: State, after: State, x: Examples, images: int) -> State:
    """Inside `shard_map`, a state that the devices share comes back shared, with all of their images counted."""
    if not (axes := batch_axes(x, before)):
        return after
    others = math.prod(lax.axis_size(axis) for axis in axes) - 1

    def mean(array: jax.Array) -> jax.Array:
        is_own = batch_axes(array, before) and jnp.issubdtype(array.dtype, jnp.floating)
        return lax.pmean(array, axes) if is_own else array

    return jax.tree.map(mean, after) | {"seen": advance(after["seen"], others * images)}
