"""Marking a function to be lowered for a CPU as a whole, inside any program."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jdarknet.kernels.bridge.calls import varying_alike
from jdarknet.kernels.graphs.jaxprs import Graph
from jdarknet.kernels.graphs.prepared import Prepared
from jdarknet.ops.arrays import Array
from jdarknet.ops.derivatives import backwards_only
from jdarknet.ops.primitives import Sliding, host_for, is_shared_out, jvp_through
from jdarknet.ops.rewriting import Rewriting, op_of, through_kernels
from jdarknet.ops.target import may_use_kernels


def fused(function: Callable) -> Callable:
    """The same function of pytrees of arrays. For a CPU it is lowered as a whole; a derivative of it, op by op."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        program, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        is_closed = not program.effects and not any(isinstance(each, jax.core.Tracer) for each in program.consts)
        run = core.jaxpr_as_fun(program)
        if is_closed and may_use_kernels():
            run = functools.partial(_FUSED.bind, jaxpr=program)
        return jax.tree.unflatten(jax.tree.structure(results), run(*jax.tree.leaves(arguments)))

    return call


def fused_with_gradient(function: Callable, rule: str) -> Callable:
    """Like `jax.jit`, with the gradient fused. The function gives a number, and a pytree that takes no gradient."""

    @functools.partial(jax.jit, static_argnums=0)
    def with_gradients(tree: Any, moving: dict[int, Array], still: dict[int, Array]) -> Any:
        def of_moving(moving: dict[int, Array], still: dict[int, Array]) -> Any:
            return function(*jax.tree.unflatten(tree, [value for _, value in sorted((moving | still).items())]))

        return fused(jax.value_and_grad(of_moving, has_aux=True))(moving, still)

    def forward(*arguments: Any) -> tuple[Any, Any]:
        leaves, tree = jax.tree.flatten(arguments)
        moving = {index: leaf.value for index, leaf in enumerate(leaves) if leaf.perturbed and _is_float(leaf.value)}
        still = {index: leaf.value for index, leaf in enumerate(leaves) if index not in moving}
        results, gradients = with_gradients(tree, moving, still)
        return results, jax.tree.unflatten(tree, map(gradients.get, range(len(leaves))))

    def backward(gradients: Any, cotangents: tuple[Any, Any]) -> Any:
        factor = 0 if isinstance(cotangents[0], SymbolicZero) else cotangents[0]
        return jax.tree.map(lambda gradient: gradient * jnp.asarray(factor, gradient.dtype), gradients)

    compiled = jax.jit(function)
    wrapped = jax.custom_vjp(lambda *arguments: compiled(*arguments))
    wrapped.defvjp(forward, backward, symbolic_zeros=True)

    def call(*arguments: Any) -> Any:
        # Inside `shard_map`, each device's gradient is then scaled by its own cotangent before they are summed.
        leaves, tree = jax.tree.flatten(arguments)
        marked = [alike if _is_float(leaf) else leaf for leaf, alike in zip(leaves, varying_alike(leaves))]
        traced = {index: leaf for index, leaf in enumerate(marked) if isinstance(leaf, jax.core.Tracer)}
        guarded = backwards_only(rule, traced)
        return wrapped(*jax.tree.unflatten(tree, [guarded.get(index, leaf) for index, leaf in enumerate(marked)]))

    return call


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(jax.typeof(array).dtype, jnp.floating)


def _plainly(*arrays: Array, jaxpr: core.ClosedJaxpr) -> Sequence[Array]:
    return core.jaxpr_as_fun(jaxpr)(*arrays)


def _on_cpu(context: mlir.LoweringRuleContext, *values: Any, jaxpr: core.ClosedJaxpr) -> Any:
    if (host := host_for(context)) is None or is_shared_out(context):
        return mlir.lower_fun(_plainly)(context, *values, jaxpr=jaxpr)
    graph = Graph.of(jaxpr)
    weights = (each.operands[-1] for each in graph.equations if isinstance(op_of(each), Sliding))
    if graph.fixed().isdisjoint(weights) or jax.sharding.get_abstract_mesh().manual_axes:
        return mlir.lower_fun(lambda *inputs: Rewriting(graph, host).run(inputs))(context, *values)
    graph, arrays = Prepared.of(through_kernels(graph, host))
    return mlir.lower_fun(functools.partial(graph.run, *arrays))(context, *values)


def _batched(arrays: Sequence[Array], axes: Sequence[int | None], jaxpr: core.ClosedJaxpr) -> Any:
    results = jax.vmap(core.jaxpr_as_fun(jaxpr), tuple(axes))(*arrays)
    return results, [0] * len(results)


_FUSED = core.Primitive("fused")
_FUSED.multiple_results = True
_FUSED.def_impl(_plainly)
_FUSED.def_abstract_eval(lambda *types, jaxpr: jaxpr.out_avals)
mlir.register_lowering(_FUSED, mlir.lower_fun(_plainly))
mlir.register_lowering(_FUSED, _on_cpu, platform="cpu")
batching.primitive_batchers[_FUSED] = _batched
ad.primitive_jvps[_FUSED] = lambda primals, tangents, jaxpr: jvp_through(core.jaxpr_as_fun(jaxpr), primals, tangents)
