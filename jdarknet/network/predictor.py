"""Inference with the work that depends on the weights alone done once."""

import concurrent.futures
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import walk
from jdarknet.ops import Binarizer
from jdarknet.ops.arrays import Array
from jdarknet.ops.target import cores, fusing, how_many_fit, on_cpu, tuned_jit

_SLICE_VALUES = 1 << 19  # on a CPU, a batch runs in slices whose largest map stays about this small, and so in cache


def inference(net: Network, params: Params, state: State, packed: bool = True) -> Callable[[Array], tuple[Array, ...]]:
    """The forward pass over NumPy copies of the arrays, which layers fold, transform and pack while it is traced."""
    params, state = jax.tree.map(lambda array: np.array(array, order="C"), (params, state))
    return lambda x: walk(net, params, state, x, packed=packed and on_cpu()).outputs


def may_fuse(net: Network) -> bool:
    """A user's own binarizer could hold a product that XLA would fuse wrongly."""
    return net.binarizer == Binarizer()


def specialize(function: Callable[[Array], Any], fuse: bool, one_core: bool = False) -> Callable[[Array], Any]:
    """Like `jax.jit`, but the arrays that `function` closes over become arguments: as constants they compile slowly."""

    @functools.cache
    def program(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[Array], Any]:
        example = jax.ShapeDtypeStruct(shape, dtype)
        with fusing(fuse and on_cpu()):
            traced, output = jax.make_jaxpr(function, return_shape=True)(example)
        tree, jaxpr = jax.tree.structure(output), traced.jaxpr
        constants = jax.device_put(traced.consts)

        def predict(constants: list[Array], x: Array) -> Any:
            return jax.tree.unflatten(tree, jax.core.eval_jaxpr(jaxpr, constants, x))

        return functools.partial(tuned_jit(predict, fuse, one_core).lower(constants, example).compile(), constants)

    lock = threading.Lock()  # threads that meet a new shape together compile it once

    def call(x: Array) -> Any:
        if isinstance(x, jax.core.Tracer):
            return function(x)
        with lock:
            compiled = program(x.shape, jax.dtypes.canonicalize_dtype(x.dtype))
        return compiled(x)

    return call


def slice_size(net: Network) -> int:
    """How many images to run at once."""
    largest = max(math.prod(node.shape) for node in net.nodes)
    return min(how_many_fit(largest, _SLICE_VALUES * (1 if on_cpu() else 256)), 256)


@functools.cache
def _workers() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(cores())


def predictor(net: Network, params: Params, state: State, packed: bool = True) -> Callable[[Array], tuple[Array, ...]]:
    """Returns `predict(x)`, which gives the outputs of `apply`, fast. It compiles once for each shape of input.

    Batch norm is folded into the weights, which are transformed for their lowering once. On a CPU, xnor layers work
    on packed bits unless `packed` is false.

    Example:
        outputs = jd.predictor(net, params, state)(images)
    """
    forward, size = inference(net, params, state, packed), slice_size(net)
    run, run_on_one_core = (specialize(forward, may_fuse(net), one_core) for one_core in (False, True))

    def predict(x: Array) -> tuple[Array, ...]:
        if not on_cpu() or net.is_recurrent or isinstance(x, jax.core.Tracer) or len(x) <= size or x.ndim < 2:
            return run(x)
        images = np.asarray(x)
        # The last slice overlaps the one before it, so that all have one shape.
        starts = [min(start, len(x) - size) for start in range(0, len(x), size)]
        each = run_on_one_core if len(starts) >= cores() else run
        parts = list(_workers().map(lambda start: jax.device_get(each(images[start : start + size])), starts))
        fresh = [slice(None)] * (len(parts) - 1) + [slice(-len(x) % size, None)]
        return tuple(jax.device_put(np.concatenate([y[rows] for y, rows in zip(ys, fresh)])) for ys in zip(*parts))

    return predict
