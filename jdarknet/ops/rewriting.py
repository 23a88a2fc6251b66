"""Rewriting a whole graph for the kernels, which take over the work of their neighbours.

A kernel reads concatenated, sliced and upsampled maps where their pieces lie, does the elementwise equations that
follow it, and runs in one chain with the next, if that is its only reader. The rest stays with XLA.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from jdarknet.kernels import plans
from jdarknet.kernels.bridge import calls
from jdarknet.kernels.graphs.formulas import Formula
from jdarknet.kernels.graphs.jaxprs import REMAT, Equation, Graph, Node, Values
from jdarknet.kernels.graphs.tails import Found, Tails
from jdarknet.kernels.graphs.views import Views
from jdarknet.kernels.host import Host
from jdarknet.kernels.nests.maps import Source
from jdarknet.kernels.nests.threefry import Threefry
from jdarknet.ops.arrays import Array
from jdarknet.ops.primitives import OPS, Op, Sliding
from jdarknet.ops.sweeps import SWEEP

_LEAST_SWEPT = 1 << 15  # values
_LEAST_TERMS = 32


def through_kernels(graph: Graph, host: Host) -> Graph:
    """The graph with calls of kernels in place of its ops."""
    types = [jax.ShapeDtypeStruct(node.shape, node.dtype) for node in graph.inputs]
    return Graph.of(jax.make_jaxpr(lambda *inputs: Rewriting(graph, host).run(inputs))(*types))


def op_of(equation: Equation | None) -> Op | None:
    return OPS[equation.name] if equation and equation.name in OPS and not equation.params["mapped"] else None


def _formulas(graph: Graph) -> dict[Node, Formula]:
    """The maps, such as batch norm's output, that a kernel can compute from one other as it reads."""
    sweeps = ((each.results, each.params["spec"]) for each in graph.equations if op_of(each) is SWEEP)
    return {y: spec.formula for (y, *others), spec in sweeps if spec.maps == 1 and len(y.shape) == 4 and not others}


def _long_sum(equation: Equation) -> tuple[int, int] | None:
    """The sizes before and after the axes of a sum that XLA would round differently for each number of cores."""
    if equation.name != "reduce_sum" or equation.operands[0].dtype != jnp.float32 or not equation.params["axes"]:
        return None
    shape, axes = equation.operands[0].shape, sorted(equation.params["axes"])
    before, after = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
    terms = math.prod(shape[axis] for axis in axes)
    is_one_run = before * terms * after == math.prod(shape) > 0
    return (before, after) if is_one_run and terms >= _LEAST_TERMS and (after > 1 or before == 1) else None


class Rewriting:
    """Runs a graph in a program that is being traced. None of its kernels starts before the arrays `after` are made."""

    def __init__(self, graph: Graph, host: Host, after: Sequence[Array] = ()) -> None:
        self._graph, self._host, self._values, self._tails = graph, host, Values(), Tails(graph)
        self._views, self._fixed = Views(self._tails.writers, _formulas(graph)), graph.fixed()
        self._waiting: dict[Node, Callable[[], Array]] = {}  # by the result
        self._after = after
        self.progress = after  # the latest chain's result: what a kernel waits for, if it must not run early

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values, tails = self._values, self._tails
        values.update(zip(self._graph.inputs, inputs))
        for equation in self._graph.equations:
            if not (equation in tails.taken or self._start_kernel(equation)):
                values.update(zip(equation.results, self._run_alone(equation)))
            elif call := self._waiting.pop(equation.results[0], None):
                values[equation.results[0]] = call()
        return [values[node] for node in self._graph.outputs]

    def _start_kernel(self, equation: Equation) -> bool:
        """Whether a kernel takes this equation, perhaps with later ones. Its call waits for the last of them."""
        start = next(filter(self._is_worth_sweeping, equation.operands), None)
        if isinstance(op_of(equation), Sliding):
            chain = self._chain_from(equation)
            self._waiting[chain[-1][1].result] = functools.partial(self._run_chain, chain)
        elif start and (found := self._tails.beside(start, equation)).result is not start:
            self._waiting[found.result] = functools.partial(self._run_sweep, start, found)
        return equation in self._tails.taken

    def _is_worth_sweeping(self, node: Node) -> bool:
        """XLA fuses what it makes itself. A loop over channels alone is small, but it is slow for XLA to compile."""
        writer = self._tails.writers.get(node)
        is_from_kernel = op_of(writer) is not None or writer in self._tails.taken
        return is_from_kernel and (math.prod(node.shape) >= _LEAST_SWEPT or len(node.shape) == 1)

    def _chain_from(self, equation: Equation) -> list[tuple[Equation, Found]]:
        chain = []
        while True:
            self._tails.taken.add(equation)
            found = self._tails.after(equation.results[0])
            chain.append((equation, found))
            reader = self._tails.only_reader(found.result)
            if reader is None or not isinstance(op_of(reader), Sliding) or found.result in reader.operands[1:]:
                return chain
            equation = reader

    def _map(self, node: Node) -> plans.Map:
        whole = plans.Map.whole(self._values[node])._replace(after=self._after)
        if len(node.shape) != 4:
            return whole
        pieces, inputs = zip(*self._views[node])
        operands = [self._values[each] for each in itertools.chain(*inputs)]
        return whole._replace(source=Source(*node.shape[:3], pieces), operands=operands)

    def _run_alone(self, equation: Equation) -> Sequence[Array]:
        operands = [self._values[node] for node in equation.operands]
        if op := op_of(equation):
            return self._run_op(equation, op)
        if Threefry.can_do(equation):
            return calls.run(Threefry(self._host, equation.results[0].shape), jax.random.key_data(*operands))
        if sizes := _long_sum(equation):
            return [plans.total(self._host, jnp.asarray(*operands), *sizes).reshape(equation.results[0].shape)]
        if equation.name == REMAT:
            stretch = Rewriting(Graph.of(equation.params["jaxpr"]), self._host, self.progress)
            results, self.progress = stretch.run(operands), stretch.progress
            return results
        return equation.bind(*operands)

    def _run_op(self, equation: Equation, op: Op) -> Sequence[Array]:
        """A weight gradient waits for the kernel that last reads those weights, so they can be updated in place."""
        spec, count = equation.params["spec"], op.maps(equation.params["spec"])
        first, *maps = map(self._map, equation.operands[:count])
        others = [self._values[node] for node in equation.operands[count:]]
        after = self.progress if op.looks_back() else self._after
        return op.kernel(self._host, first._replace(after=after), *maps, *others, spec=spec)

    def _run_chain(self, chain: Sequence[tuple[Equation, Found]]) -> Array:
        layers = []
        for equation, (tail, nodes, result) in chain:
            op, weights = OPS[equation.name], [self._values[node] for node in equation.operands[1:]]
            assert isinstance(op, Sliding)
            operands = [self._operand(node, kind, result.shape[3]) for node, kind in zip(nodes, tail.operands)]
            layer, is_fixed = op.layer(*weights, spec=equation.params["spec"]), equation.operands[-1] in self._fixed
            layers.append(layer._replace(is_fixed=is_fixed, tail=tail, operands=operands))
        self.progress = [plans.forward(self._host, self._map(chain[0][0].operands[0]), layers)]
        return self.progress[0]

    def _run_sweep(self, start: Node, found: Found) -> Array:
        kinds = list(zip(found.operands, found.tail.operands))
        maps = [self._map(start)] + [self._map(node) for node, kind in kinds if kind == "map"]
        by_channel = [self._operand(node, kind, start.shape[-1]) for node, kind in kinds if kind == "channel"]
        return plans.sweep(self._host, found.tail.formula, maps, by_channel, summed=False)[0]

    def _operand(self, node: Node, kind: str, channels: int) -> Array:
        value = self._values[node]
        if kind == "map" or (node.dtype == jnp.float32 and math.prod(node.shape) == channels):
            return value
        return jnp.broadcast_to(jnp.asarray(value, jnp.float32).ravel(), channels)
