"""The one walk over the graph, which inference and training share."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jdarknet import ops
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.layers.base import Loss, Scope, Shape
from jdarknet.network.graph import INPUT, Network, Node
from jdarknet.network.variables import Params, State, advance, as_float, check_shapes
from jdarknet.ops import sharing
from jdarknet.ops.arrays import Array, Examples, Floats, Key, Scalar, numpy_promotion, require_shape
from jdarknet.ops.resampling import reinterpret

Carry = dict[str, Any]  # the hidden state of each recurrent layer
Outputs = tuple[Floats, ...]


class Pass(NamedTuple):
    outputs: Outputs
    state: State
    carry: Carry
    loss: Scalar | None  # per image; None without a truth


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
    x: Examples,
    *,
    train: bool = False,
    key: Key | None = None,
    truth: Floats | None = None,
    carry: Carry | None = None,
    layers: Sequence[int] | None = None,
    packed: bool = False,
) -> Pass:
    """Runs the layers in order. With `packed`, xnor layers work on bits, and int8 ones on integers."""
    x, nodes = _checked_input(net, x)
    leading = x.shape[: 1 + net.is_recurrent]
    check_shapes(net, params, state)
    if train:
        raise_all(net.training_faults())
    wanted = net.heads if layers is None else [_counted_from_start(index, len(nodes)) for index in layers]
    if not x.size:
        if train:
            raise ValueError(f"cannot train on an empty batch, of shape {x.shape}")
        return Pass(tuple(jnp.zeros((*leading, *nodes[i].shape), x.dtype) for i in wanted), state, carry or {}, None)
    if truth is not None:
        require_shape("the truth", truth, [*leading, ...], f"[{', '.join(map(str, leading))}, ...], like the input")
    if net.is_recurrent:
        x, truth = jax.tree.map(lambda array: lax.collapse(array, 0, 2), (x, truth))
    before = _scope(net, state, x.shape[1:3])
    if train:
        state = {**state, "seen": advance(state["seen"], x.shape[0] * sharing.devices(x))}
    shared = dataclasses.replace(
        before,
        train=train,
        packed=packed,
        truth=None if truth is None else jnp.asarray(truth, x.dtype),
        seen=as_float(state["seen"]),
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
                params=_frozen_before(net, params.get(node.name, {}), frozen_until[index], shared.seen),
                state=dict(state.get(node.name, {})),
                layers=tuple(net.layers[source] for source in node.sources),
                train=train and not (node.name in state and net.is_idle(index)),
                key=None if keys is None else _key_source(keys, index),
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
    with numpy_promotion():
        for start in range(0, len(nodes), stretch):
            part = functools.partial(run, range(len(nodes))[start : start + stretch])
            flow = (jax.checkpoint(part) if remat else part)(flow)
    outputs = tuple(flow.values[i].reshape(*leading, *nodes[i].shape).astype(_float_type(x)) for i in wanted)
    return Pass(outputs, flow.state, flow.carry, _mean_cost(flow.costs, x.shape[0]) if flow.costs else None)


def alone(net: Network, params: Params, state: State, node: Node, *inputs: Array) -> Array:
    """One layer, as inference runs it."""
    scope = dataclasses.replace(
        _scope(net, state, net.settings.input_shape[:2]),
        params=params.get(node.name, {}),
        state=dict(state.get(node.name, {})),
        layers=tuple(net.layers[source] for source in node.sources),
        packed=True,
    )
    with numpy_promotion():
        return _run_layer(net, node, scope, dict(zip(node.sources, inputs)), [])


def _scope(net: Network, state: State, input_size: Shape) -> Scope:
    """What every layer sees."""
    seen, settings = as_float(state["seen"]), net.settings
    done = seen // settings.images_per_iteration
    return Scope(
        params={},
        state={},
        dialect=net.rules,
        binarizer=net.binarizer,
        input_size=input_size,
        layers=(),
        time_steps=settings.time_steps,
        seen=seen,
        progress=done / settings.max_batches if settings.max_batches else jnp.ones_like(done),
    )


def _counted_from_start(index: int, count: int) -> int:
    if not -count <= index < count:
        raise IndexError(f"`layers` names layer {index}, but the network has {count}")
    return index % count


def _key_source(keys: Key, index: int) -> Callable[[], Key]:
    draws = itertools.count()

    def draw() -> Key:
        earlier = next(draws)
        return jax.random.fold_in(keys[index], earlier) if earlier else keys[index]

    return draw


def _run_layer(net: Network, node: Node, scope: Scope, values: dict[int, Array], costs: list[Array]) -> Array:
    layer = node.layer
    if not layer.is_built_in():  # ours also take the NumPy arrays of `inference`
        scope.params, scope.state = jax.tree.map(jnp.asarray, (scope.params, scope.state))
    inputs = [reinterpret(values[source], shape) for source, shape in zip(node.sources, node.inputs)]
    if isinstance(layer, Loss):
        inputs = [x.astype(_float_type(x)) for x in inputs]
    elif net.settings.precision == "bfloat16":
        inputs = [x.astype(jnp.bfloat16) for x in inputs]
    with jax.named_scope(node.name):
        y = layer(scope, *inputs)
        require_shape(f"the output of {node.name}", y, [None, *node.shape], f"{node.shape} for each image")
        if isinstance(layer, Loss) and scope.truth is not None:
            costs.append(layer.cost(scope, y, *inputs).astype(inputs[0].dtype))
    if scope.train:
        values[node.sources[0]] = layer.guard(scope, values[node.sources[0]])
    return lax.stop_gradient(y) if layer.onlyforward and scope.train else y


def _float_type(x: Array) -> Any:
    return jnp.float64 if x.dtype == jnp.float64 else jnp.float32


def _checked_input(net: Network, x: Examples) -> tuple[Array, tuple[Node, ...]]:
    x, expected, leading = jnp.asarray(x), net.settings.input_shape, 1 + net.is_recurrent
    free_axes = ["T"] * net.is_recurrent + ["B"] + ["H", "W"] * (len(expected) == 3)
    require_shape("x", x, [None] * len(free_axes) + [expected[-1]], f"[{', '.join(free_axes)}, {expected[-1]}]")
    shape: Shape = x.shape[leading:]
    if len(expected) == 3 and jnp.issubdtype(x.dtype, jnp.integer) and x.dtype != jnp.uint8:
        raise ValueError("pixels must be uint8, or floats in [0, 1]: other integers do not say which value is white")
    nodes = net.nodes if shape == expected else net.nodes_for(shape)
    if any(a.slots != b.slots for a, b in zip(nodes, net.nodes)):
        raise DarknetError(f"this network is not fully convolutional: it takes {expected}, not {shape}")
    return (x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 else x.astype(_float_type(x))), nodes


def _frozen_before(net: Network, params: dict[str, Array], first_iteration: float, seen: Array) -> dict[str, Array]:
    """The same values, which take a gradient from `first_iteration` on."""
    if first_iteration == math.inf:
        return lax.stop_gradient(params)
    if not first_iteration:
        return params
    # An iteration's images are counted as they go by, so its first subdivision is just past the previous one's end.
    live = seen > (first_iteration - 1) * net.settings.images_per_iteration
    return {name: jnp.where(live, array, lax.stop_gradient(array)) for name, array in params.items()}


def _mean_cost(costs: list[Scalar], images: int) -> Scalar:
    """Darknet prints the mean of the layers' costs, and follows the sum of their gradients."""
    total = sum(costs[1:], start=costs[0]) / images
    return total if len(costs) == 1 else ops.with_delta(total, total / len(costs), -jnp.ones_like(total))
