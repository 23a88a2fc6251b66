"""The one walk over the graph, which inference and training share."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jdarknet import ops
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.layers.base import Loss, Scope, Shape
from jdarknet.network.graph import INPUT, Network, Node
from jdarknet.network.variables import Params, State, advance, approximately, check_shapes
from jdarknet.ops.arrays import Array
from jdarknet.ops.resampling import reinterpret

Carry = dict[str, Any]  # the hidden state of each recurrent layer


class Pass(NamedTuple):
    outputs: tuple[Array, ...]
    state: State
    carry: Carry
    loss: Array  # per image; None without a truth


class _Flow(NamedTuple):
    """What is handed from layer to layer."""

    values: dict[int, Array]
    state: State
    carry: Carry
    costs: list[Array]


def walk(
    net: Network,
    params: Params,
    state: State,
    x: Array,
    *,
    train: bool = False,
    key: Array = None,
    truth: Array = None,
    carry: Carry | None = None,
    layers: Sequence[int] | None = None,
    packed: bool = False,
) -> Pass:
    """Runs the layers in order. With `packed`, xnor layers work on bits."""
    x, nodes = _checked_input(net, x)
    leading = x.shape[: 1 + net.is_recurrent]
    check_shapes(net, params, state)
    if train:
        raise_all(net.training_faults())
    wanted = net.heads if layers is None else [range(len(nodes))[index] for index in layers]
    if not x.size:
        if train:
            raise ValueError(f"cannot train on an empty batch, of shape {x.shape}")
        return Pass(tuple(jnp.zeros((*leading, *nodes[i].shape), x.dtype) for i in wanted), state, carry or {}, None)
    if truth is not None and truth.shape[: len(leading)] != leading:
        raise ValueError(f"the truth has shape {truth.shape}, but the input's leading axes are {leading}")
    if net.is_recurrent:
        x, truth = jax.tree.map(lambda array: lax.collapse(array, 0, 2), (x, truth))
    if train:
        state = {**state, "seen": advance(state["seen"], x.shape[0])}
    shared = Scope(
        params={},
        state={},
        dialect=net.rules,
        binarizer=net.binarizer,
        input_size=x.shape[1:3],
        layers=(),
        time_steps=net.settings.time_steps,
        train=train,
        packed=packed,
        key=key,
        truth=None if truth is None else jnp.asarray(truth, jnp.float32),
        seen=approximately(state["seen"]),
        steps=leading[0] if net.is_recurrent else 1,
    )
    keys = None if key is None else jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(len(nodes)))
    frozen_until = net.frozen_until if train else [0] * len(nodes)

    def run(indices: range, flow: _Flow) -> _Flow:
        values, state, carry, costs = dict(flow.values), dict(flow.state), dict(flow.carry), list(flow.costs)
        for index in indices:
            node = nodes[index]
            scope = dataclasses.replace(
                shared,
                params=_thawed(net, params.get(node.name, {}), frozen_until[index], shared.seen),
                state=dict(state.get(node.name, {})),
                layers=tuple(net.layers[source] for source in node.sources),
                train=train and not (node.name in state and net.is_idle(index)),
                key=None if key is None else functools.partial(operator.getitem, keys, index),
                carry=carry.get(node.name),
            )
            values[index] = _run_layer(net, node, scope, values, costs)
            if scope.state:
                state[node.name] = scope.state
            if scope.carry is not None:
                carry[node.name] = scope.carry
        needed = {*wanted, *(source for node in nodes[indices.stop :] for source in node.sources)}
        return _Flow({index: y for index, y in values.items() if index in needed}, state, carry, costs)

    # Rematerialising in √n stretches keeps only their ends, and one stretch at a time, for the backward pass.
    remat = train and net.settings.remat
    stretch = math.isqrt(len(nodes)) if remat else len(nodes)
    flow = _Flow({INPUT: x}, state, carry or {}, [])
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        for start in range(0, len(nodes), stretch):
            part = functools.partial(run, range(len(nodes))[start : start + stretch])
            flow = (jax.checkpoint(part) if remat else part)(flow)
    outputs = tuple(flow.values[i].reshape(*leading, *nodes[i].shape).astype(_wide(x)) for i in wanted)
    return Pass(outputs, flow.state, flow.carry, _mean_cost(flow.costs, x.shape[0]) if flow.costs else None)


def _run_layer(net: Network, node: Node, scope: Scope, values: dict[int, Array], costs: list[Array]) -> Array:
    layer = node.layer
    inputs = [reinterpret(values[source], shape) for source, shape in zip(node.sources, node.inputs)]
    if isinstance(layer, Loss):
        inputs = [x.astype(_wide(x)) for x in inputs]
    elif net.settings.precision == "bfloat16":
        inputs = [x.astype(jnp.bfloat16) for x in inputs]
    with jax.named_scope(node.name):
        y = layer(scope, *inputs)
        if isinstance(layer, Loss) and scope.truth is not None:
            costs.append(layer.cost(scope, y, *inputs))
    if scope.train:
        values[node.sources[0]] = layer.guard(scope, values[node.sources[0]])
    return lax.stop_gradient(y) if layer.onlyforward and scope.train else y


def _wide(x: Array) -> Any:
    return jnp.float64 if x.dtype == jnp.float64 else jnp.float32


def _checked_input(net: Network, x: Array) -> tuple[Array, tuple[Node, ...]]:
    x, expected, leading = jnp.asarray(x), net.settings.input_shape, 1 + net.is_recurrent
    shape: Shape = x.shape[leading:]
    if len(shape) != len(expected) or shape[-1] != expected[-1]:
        layout = ["T"] * net.is_recurrent + ["B"] + ["H", "W"] * (len(expected) == 3) + [str(expected[-1])]
        raise ValueError(f"x must have shape [{', '.join(layout)}], not {x.shape}")
    if len(expected) == 3 and jnp.issubdtype(x.dtype, jnp.integer) and x.dtype != jnp.uint8:
        raise ValueError("pixels must be uint8, or floats in [0, 1]: other integers do not say which value is white")
    nodes = net.nodes if shape == expected else net.nodes_for(shape)
    if any(a.slots != b.slots for a, b in zip(nodes, net.nodes)):
        raise DarknetError(f"this network is not fully convolutional: it takes {expected}, not {shape}")
    return (x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 else x.astype(_wide(x))), nodes


def _thawed(net: Network, params: dict[str, Array], first_iteration: float, seen: Array) -> dict[str, Array]:
    """The same values, which take a gradient from `first_iteration` on."""
    if first_iteration == math.inf:
        return lax.stop_gradient(params)
    if not first_iteration:
        return params
    # An iteration's images are counted as they go by, so its first subdivision is just past the previous one's end.
    live = seen > (first_iteration - 1) * net.settings.images_per_iteration
    return {name: jnp.where(live, array, lax.stop_gradient(array)) for name, array in params.items()}


def _mean_cost(costs: list[Array], images: int) -> Array:
    """Darknet prints the mean of the layers' costs, and follows the sum of their gradients."""
    total = functools.reduce(jnp.add, costs) / images
    return ops.with_delta(total, total / len(costs), -jnp.ones_like(total))
