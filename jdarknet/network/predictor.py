"""Inference with the work that depends on the weights alone done once."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.kernels.bridge.calls import usable_host
from jdarknet.kernels.graphs.jaxprs import Graph
from jdarknet.kernels.graphs.prepared import Prepared
from jdarknet.kernels.kernel import power_of_two
from jdarknet.layers.base import Shape
from jdarknet.network import meshes
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import Outputs, walk
from jdarknet.ops.arrays import Array, Examples
from jdarknet.ops.fusion import fused
from jdarknet.ops.rewriting import through_kernels
from jdarknet.ops.target import may_use_kernels, on_cpu, require_own_process

Forward = Callable[[Examples], Outputs]
_SLICE_VALUES = 1 << 21  # on a CPU, a batch runs in slices whose largest map stays about this small, and so in cache
_SMALL = 1 << 14  # an array up to this size costs more as an argument of every call than as a constant


def inference(
    net: Network, params: Params, state: State, packed: bool = True, layers: list[int] | None = None
) -> Forward:
    """The forward pass over copies of the arrays. They are NumPy's, so that folding them compiles nothing."""
    params, state = jax.tree.map(lambda array: np.array(array, order="C"), (params, state))
    return lambda x: walk(net, params, state, x, layers=layers, packed=packed).outputs


def slice_size(net: Network) -> int:
    """How many images to run at once."""
    largest = max(math.prod(node.shape) for node in net.nodes)
    return min(power_of_two(_SLICE_VALUES * (1 if on_cpu() else 16) // largest), 256)


def _slice_by_slice(function: Callable[[Array], Any], size: int | None, x: Array) -> Any:
    """The last slice overlaps the one before it, so that all have one shape."""
    if size is None or len(x) <= size:
        return function(x)
    count, function = -(-len(x) // size), jax.jit(function)

    def one(index: Array, results: Any) -> Any:
        ys = function(lax.dynamic_slice_in_dim(x, index * size, size))
        return jax.tree.map(lambda all, y: lax.dynamic_update_slice_in_dim(all, y, index * size, 0), results, ys)

    like = function.eval_shape(x[:size])
    return lax.fori_loop(0, count, one, jax.tree.map(lambda y: jnp.empty((len(x), *y.shape[1:]), y.dtype), like))


def _tracing_context() -> tuple:
    """What a caller can set that changes the traced program, or where its constants lie."""
    config: Any = jax.config
    return may_use_kernels(), config.jax_default_matmul_precision, config.jax_default_device


def specialize(function: Callable[..., Any], most: int | None = None, leading: int = 1) -> Callable[..., Any]:
    """Like `jax.jit`, but what `function` computes from the arrays that it closes over is computed only once.

    The large results become arguments, as constants would compile slowly. It runs on `most` images at a time.
    The input and the results have their first `leading` axes in common. Any further arguments are float32 numbers.
    """
    require_own_process()

    @functools.cache
    def prepared(shape: Shape, dtype: np.dtype, count: int, is_local: bool, context: tuple) -> tuple[Prepared, Any]:
        arguments = jax.ShapeDtypeStruct(shape, dtype), *np.zeros(count, np.float32)
        program, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        graph, host = Graph.of(program), usable_host() if is_local else None
        return Prepared.of(through_kernels(graph, host) if host else graph), jax.tree.structure(results)

    @functools.cache
    def compiled(shape: Shape, dtype: np.dtype, count: int, is_local: bool, context: tuple) -> Callable[..., Any]:
        size = most if is_local and shape and most and shape[0] > most else None
        (graph, arrays), tree = prepared((size, *shape[1:]) if size else shape, dtype, count, is_local, context)

        def predict(large: dict[int, Array], x: Array, *numbers: Array) -> Any:
            inputs = [large.get(index, array) for index, array in enumerate(arrays)]
            return tree.unflatten(_slice_by_slice(lambda x: graph.run(*inputs, x, *numbers), size, x))

        large = {index: array for index, array in enumerate(arrays) if array.size > _SMALL}
        return functools.partial(jax.jit(predict), large)

    @jax.jit
    def on_explicit_mesh(x: Array, *numbers: Array) -> Any:
        by_batch = meshes.by_batch(jax.typeof(x).sharding.mesh, x, leading)
        return meshes.with_automatic_axes(fused(function), by_batch, x, *numbers)

    lock = threading.Lock()  # threads that meet a new shape together prepare it once

    def call(x: Array, *numbers: np.float32) -> Any:
        require_own_process()
        if meshes.explicit_mesh(x):
            return on_explicit_mesh(x, *numbers)
        if isinstance(x, jax.core.Tracer):
            return fused(function)(x, *numbers)
        is_local = on_cpu() and len(getattr(x, "devices", list)()) <= 1
        with lock:
            run = compiled(x.shape, jax.dtypes.canonicalize_dtype(x.dtype), len(numbers), is_local, _tracing_context())
        return run(x, *numbers)

    return call


def predictor(net: Network, params: Params, state: State, packed: bool = True) -> Forward:
    """Prepares fast inference: batch norm is folded into the weights, which are packed for their kernels once.

    Args:
        net: the network.
        params: from `load` or a run. They are copied.
        state: likewise.
        packed: whether xnor layers work on bits, and int8 layers on integers, on a CPU.

    Returns:
        `predict(x)`, which gives the outputs of `apply`. It compiles once for each shape of input.

    Example:
        >>> predict = jd.predictor(net, params, state)
        >>> len(predict(x)) == len(net.heads)
        True
    """
    forward = inference(net, params, state, packed)
    return specialize(forward, leading=2) if net.is_recurrent else specialize(forward, slice_size(net))
