"""The gradient of one iteration: summed over its subdivisions, and then once over its devices."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from jdarknet.formats.errors import DarknetError
from jdarknet.network import functions, meshes
from jdarknet.network.functions import LossFunction
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.ops import sharing
from jdarknet.ops.arrays import Array, Key, Scalar
from jdarknet.ops.fusion import fused


def gradient(
    net: Network,
    loss: LossFunction | None,
    mesh: Mesh | None,
    params: Params,
    state: State,
    batch: Any,
    key: Key | None,
) -> tuple[Scalar, Params, State]:
    """The loss, its gradient and the new state. The devices of a mesh each take a part of every subdivision."""
    parts = jax.tree.map(functools.partial(_subdivided, net), batch)
    over_devices = functools.partial(_over_devices, net, loss)
    if mesh is None:
        return over_devices(params, state, parts, key)
    whole, divided = PartitionSpec(), PartitionSpec(*[None] * (1 + net.is_recurrent), sharing.AXIS)
    shared_out = jax.shard_map(over_devices, mesh=mesh, in_specs=(whole, whole, divided, whole), out_specs=whole)
    return shared_out(params, state, parts, key)


def _subdivided(net: Network, array: Array) -> Array:
    axis, count = int(net.is_recurrent), min(net.settings.subdivisions, net.settings.batch)
    size, rest = divmod(array.shape[axis], count)
    if rest:
        raise DarknetError(f"a batch of {array.shape[axis]} does not divide into subdivisions={count}")
    return jnp.moveaxis(array.reshape(*array.shape[:axis], count, size, *array.shape[axis + 1 :]), axis, 0)


def _over_devices(
    net: Network, loss: LossFunction | None, params: Params, state: State, parts: Any, key: Key | None
) -> tuple[Scalar, Params, State]:
    """Inside `shard_map`, each device differentiates its own copy of the params, which needs no other device."""
    x = parts[0]
    axes, key = meshes.batch_axes(x, params), meshes.key_of_device(key, x)
    if not axes:
        return _over_subdivisions(net, loss, params, state, parts, key)
    own = functools.partial(lax.pcast, axis_name=axes, to="varying")
    if sharing.AXIS not in axes:  # the caller's own mesh, on which `jd.loss` keeps the state shared
        value, grads, state = _over_subdivisions(net, loss, own(params), state, parts, key)
        return lax.pmean(value, axes), lax.pmean(grads, axes), state

    def merged(array: Array) -> Array:
        return (lax.pmean if jnp.issubdtype(array.dtype, jnp.floating) else lax.pmax)(array, axes)

    return jax.tree.map(merged, _over_subdivisions(net, loss, own(params), own(state), parts, key))


def _value_and_state(result: Any, state: State) -> tuple[Scalar, State]:
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not (is_pair and isinstance(result[1], dict) and result[1].keys() == state.keys()):
        raise TypeError("`loss` must return the loss and the network's new state, as `jd.loss` does")
    return result


def _over_subdivisions(
    net: Network, loss: LossFunction | None, params: Params, state: State, parts: Any, key: Key | None
) -> tuple[Scalar, Params, State]:
    count = len(jax.tree.leaves(parts)[0])
    inputs = *parts, None if key is None else jax.random.split(key, count)

    def of_one(params: Params, state: State, inputs: tuple) -> tuple[Scalar, State]:
        return _value_and_state((loss or functions.loss)(net, params, state, *inputs), state)

    differentiated = jax.value_and_grad(of_one, has_aux=True)
    if loss is not None:  # Darknet's fuses itself
        differentiated = fused(differentiated)

    def accumulate(carry: tuple, inputs: tuple) -> tuple[tuple, Scalar]:
        state, total = carry
        (value, state), grads = differentiated(params, state, inputs)
        return (state, optax.tree.add_scale(total, 1 / count, grads)), value

    if count == 1:
        (value, state), grads = differentiated(params, state, jax.tree.map(lambda array: array[0], inputs))
        return value, grads, state
    (state, grads), values = lax.scan(accumulate, (state, optax.tree.zeros_like(params)), inputs)
    return values.mean(), grads, state
