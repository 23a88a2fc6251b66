"""Elementwise functions of maps, each as one pass over memory."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jdarknet.kernels import plans
from jdarknet.kernels.graphs.formulas import Formula, is_translatable
from jdarknet.kernels.graphs.jaxprs import Graph
from jdarknet.kernels.host import Host
from jdarknet.ops.arrays import Array, Floats, PerChannel
from jdarknet.ops.primitives import Op


def per_channel(values: PerChannel, like: Floats) -> Floats:
    """Readies [C] values for broadcasting against an array of C channels."""
    return values.astype(like.dtype).reshape((1,) * (like.ndim - 1) + (-1,))


def sweep(
    function: Callable[..., Sequence[Array]], maps: Sequence[Array], by_channel: Sequence[Array], summed: bool = False
) -> Sequence[Array]:
    """`function(*maps, *by_channel)`, or with `summed` each result's sum for each channel.

    Args:
        function: written in `jax.numpy`. One that a kernel cannot do, as it is not elementwise, stays with XLA.
        maps: arrays of one shape, [B, ..., C].
        by_channel: arrays of shape [C].
        summed: whether to sum the results over every axis but the last.
    """
    shapes = [*(x.shape for x in maps), *[(1,) * (maps[0].ndim - 1) + maps[0].shape[-1:]] * len(by_channel)]
    types = (jax.ShapeDtypeStruct(shape, array.dtype) for shape, array in zip(shapes, (*maps, *by_channel)))
    formula = _translated(jax.make_jaxpr(function)(*types), maps[0].shape)
    spec = _Spec(function, formula, len(maps), summed)
    return (SWEEP if formula else SWEEP.plain)(*maps, *by_channel, spec=spec)


def _translated(program: Any, shape: tuple[int, ...]) -> Formula | None:
    graph = Graph.of(program)
    is_whole = len(shape) > 1 and all(node.shape == shape and node.dtype == jnp.float32 for node in graph.outputs)
    is_closed = all(node.is_number for node in graph.constants())
    return Formula.of(graph) if is_whole and is_closed and all(map(is_translatable, graph.equations)) else None


@dataclasses.dataclass(frozen=True)
class _Spec:
    function: Callable[..., Sequence[Array]]
    formula: Any
    maps: int
    summed: bool


class _Sweep(Op):
    def maps(self, spec: _Spec) -> int:
        return spec.maps

    def is_summed(self, spec: _Spec) -> bool:
        return spec.summed

    def plain(self, *arrays: Array, spec: _Spec) -> Sequence[Array]:
        leading = tuple(range(arrays[0].ndim - 1))
        results = spec.function(*arrays[: spec.maps], *(jnp.expand_dims(v, leading) for v in arrays[spec.maps :]))
        return [y.sum(leading) for y in results] if spec.summed else results

    def kernel(self, host: Host, *arrays: Any, spec: _Spec) -> Sequence[Array]:
        return plans.sweep(host, spec.formula, arrays[: spec.maps], arrays[spec.maps :], spec.summed)


SWEEP = _Sweep("jdarknet_sweep")
