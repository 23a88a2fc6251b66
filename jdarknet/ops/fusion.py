"""Running a whole function through kernels, which then take over the work of their neighbours.

A kernel reads concatenated, sliced and upsampled maps where their pieces lie, does the elementwise equations that
follow it, and runs in one chain with the next, if that is its only reader. The rest stays with XLA.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jdarknet.kernels import bridge, plans
from jdarknet.kernels.host import Host
from jdarknet.kernels.jaxprs import Equation, Graph, Node, Values, needed_for
from jdarknet.kernels.maps import Source
from jdarknet.kernels.tails import Found, Tails
from jdarknet.kernels.threefry import Threefry
from jdarknet.kernels.views import Views
from jdarknet.ops.arrays import Array
from jdarknet.ops.primitives import OPS, Op, Sliding, host_for, is_shared_out, jvp_through
from jdarknet.kernels.winograd import TUNE
from jdarknet.ops.sweeps import SWEEP
from jdarknet.ops.target import may_use_kernels


def fused(function: Callable) -> Callable:
    """The same function of pytrees of arrays. For a CPU it is lowered as a whole; a derivative of it, op by op."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        program, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        is_closed = not program.effects and not any(isinstance(each, jax.core.Tracer) for each in program.consts)
        run = functools.partial(_FUSED.bind, jaxpr=program) if is_closed and may_use_kernels() else core.jaxpr_as_fun(program)
        return jax.tree.unflatten(jax.tree.structure(results), run(*jax.tree.leaves(arguments)))

    return call


def fused_with_gradient(function: Callable) -> Callable:
    """For a function that gives a number, and a pytree that takes no gradient. Its gradient is fused as a whole."""

    def forward(*arguments: Any) -> tuple[Any, list[Array | None]]:
        leaves, tree = jax.tree.flatten(arguments)
        moving = {index: leaf.value for index, leaf in enumerate(leaves) if leaf.perturbed}

        def of_moving(moving: dict[int, Array], values: list[Array]) -> Any:
            return function(*tree.unflatten(moving.get(index, value) for index, value in enumerate(values)))

        values = [leaf.value for leaf in leaves]
        results, gradients = fused(jax.value_and_grad(of_moving, has_aux=True))(moving, values)
        return results, tree.unflatten(gradients.get(index) for index in range(len(leaves)))

    def backward(gradients: Any, cotangents: tuple[Any, Any]) -> Any:
        factor = cotangents[0]
        return jax.tree.map(lambda g: None if isinstance(factor, SymbolicZero) else g * factor.astype(g.dtype), gradients)

    wrapped = jax.custom_vjp(lambda *arguments: function(*arguments))
    wrapped.defvjp(forward, backward, symbolic_zeros=True)
    return wrapped


def through_kernels(graph: Graph, host: Host) -> Graph:
    """The graph with calls of kernels in place of its ops."""
    types = [jax.ShapeDtypeStruct(node.shape, node.dtype) for node in graph.inputs]
    return Graph.of(jax.make_jaxpr(lambda *inputs: _Fusion(graph, host).run(inputs))(*types))


def _op(equation: Equation | None) -> Op | None:
    return OPS[equation.name] if equation and equation.name in OPS and not equation.params["mapped"] else None


class _Fusion:
    def __init__(self, graph: Graph, host: Host) -> None:
        self._graph, self._host, self._values, self._tails = graph, host, Values(), Tails(graph)
        self._views, self._fixed = Views(self._tails.writers), graph.fixed()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values, chains = self._values, {}
        values.update(zip(self._graph.inputs, inputs))
        for equation in self._graph.equations:
            op = _op(equation)
            if isinstance(op, Sliding) and equation not in self._tails.taken:
                chain = self._chain_from(equation)
                chains[self._tails.writers[chain[-1][1].result]] = chain  # by then all that it reads has been made
            if equation in chains:
                values[equation.results[0]] = self._run_chain(chains[equation])
            elif equation not in self._tails.taken:
                values.update(zip(equation.results, self._run_alone(equation, op)))
        return [values[node] for node in self._graph.outputs]

    def _chain_from(self, equation: Equation) -> list[tuple[Equation, Found]]:
        chain = []
        while True:
            self._tails.taken.add(equation)
            chain.append((equation, found := self._tails.after(equation.results[0])))
            reader = self._tails.only_reader(found.result)
            if reader is None or not isinstance(_op(reader), Sliding) or found.result in reader.operands[1:]:
                return chain
            equation = reader

    def _map(self, node: Node) -> plans.Map:
        if len(node.shape) != 4:
            return plans.Map.whole(self._values[node])
        pieces, nodes = zip(*self._views[node])
        return plans.Map(self._values[node], Source(*node.shape[:3], pieces), [self._values[each] for each in nodes])

    def _run_alone(self, equation: Equation, op: Op | None, **options: Any) -> Sequence[Array]:
        if Threefry.can_do(equation):
            key = jax.random.key_data(self._values[equation.operands[0]])
            return bridge.run(Threefry(self._host, equation.results[0].shape), key)
        if op is None:
            return equation.bind(*(self._values[node] for node in equation.operands))
        spec, maps = equation.params["spec"], op.maps(equation.params["spec"])
        operands = [*map(self._map, equation.operands[:maps]), *(self._values[n] for n in equation.operands[maps:])]
        if op.looks_back():
            pieces = [self._made_again(node, operands[1].pieces) for _, node in self._views[equation.operands[0]]]
            operands[0] = operands[0]._replace(pieces=pieces)
        return op.kernel(self._host, *operands, spec=spec, **options)

    def _made_again(self, node: Node, after: Sequence[Array]) -> Array:
        """Batch norm's input is kept for the backward pass anyway. Sweeping it again saves keeping its output too."""
        equation = self._tails.writers.get(node)
        if equation is None or _op(equation) is not SWEEP or TUNE("NOREMAT", 0):
            return self._values[node]
        return self._run_alone(equation, SWEEP, after=after)[equation.results.index(node)]

    def _run_chain(self, chain: Sequence[tuple[Equation, Found]]) -> Array:
        layers = []
        for equation, (tail, nodes, result) in chain:
            op, weights = OPS[equation.name], [self._values[node] for node in equation.operands[1:]]
            assert isinstance(op, Sliding)
            operands = [self._operand(node, kind, result.shape[3]) for node, kind in zip(nodes, tail.operands)]
            layer, is_fixed = op.layer(*weights, spec=equation.params["spec"]), equation.operands[-1] in self._fixed
            layers.append(layer._replace(is_fixed=is_fixed, tail=tail, operands=operands))
        return plans.forward(self._host, self._map(chain[0][0].operands[0]), layers)

    def _operand(self, node: Node, kind: str, channels: int) -> Array:
        value = self._values[node]
        if kind == "map" or (node.dtype == jnp.float32 and math.prod(node.shape) == channels):
            return value
        return jnp.broadcast_to(jnp.asarray(value, jnp.float32).ravel(), channels)


class Prepared(NamedTuple):
    """A graph whose work on constants alone, such as packing weights, is done. Its first inputs are the results."""

    graph: Graph
    arrays: Sequence[Array]

    @classmethod
    def of(cls, graph: Graph) -> "Prepared":
        constants = [node for node in graph.constants() if not node.is_number]
        known, ahead, rest = set(graph.constants()), [], []
        for equation in graph.equations:
            is_known = all(node in known for node in equation.operands) and not equation.original.effects
            if is_known and not _enlarges(equation):
                known.update(equation.results)
                ahead.append(equation)
            else:
                rest.append(equation)
        read = [*(node for equation in rest for node in equation.operands), *graph.outputs]
        needed = list(dict.fromkeys(node for node in read if node in known and not node.is_number))
        with jax.core.eval_context():
            arrays = jax.jit(Graph(constants, needed_for(needed, ahead), needed).run)(*(n.constant for n in constants))
        bare = {node: Node(node.shape, node.dtype) for node in needed}  # or they would keep the old constants alive
        rest = [Equation(each.original, tuple(bare.get(n, n) for n in each.operands), each.results) for each in rest]
        return cls(Graph([*bare.values(), *graph.inputs], rest, [bare.get(n, n) for n in graph.outputs]), arrays)


def _enlarges(equation: Equation) -> bool:
    """Whether it is a broadcast or the like, which costs less to do again than to read."""
    sizes = [[math.prod(node.shape) for node in nodes] for nodes in (equation.operands, equation.results)]
    return equation.name != "ffi_call" and max(sizes[1], default=0) > max([*sizes[0], 1 << 12])


def _plainly(*arrays: Array, jaxpr: core.ClosedJaxpr) -> Sequence[Array]:
    return core.jaxpr_as_fun(jaxpr)(*arrays)


def _on_cpu(context: mlir.LoweringRuleContext, *values: Any, jaxpr: core.ClosedJaxpr) -> Any:
    if (host := host_for(context)) is None or is_shared_out(context):
        return mlir.lower_fun(_plainly)(context, *values, jaxpr=jaxpr)
    graph = Graph.of(jaxpr)
    if graph.fixed().isdisjoint(each.operands[-1] for each in graph.equations if isinstance(_op(each), Sliding)):
        return mlir.lower_fun(lambda *inputs: _Fusion(graph, host).run(inputs))(context, *values)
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
