"""Rewriting a whole graph for the kernels, which take over the work of their neighbours.

A kernel reads concatenated, sliced and upsampled maps where their pieces lie, does the elementwise equations that
follow it, and runs in one chain with the next, if that is its only reader. The rest stays with XLA.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jdarknet.kernels import plans
from jdarknet.kernels.bridge import calls
from jdarknet.kernels.graphs.jaxprs import Equation, Graph, Node, Values
from jdarknet.kernels.graphs.tails import Found, Tails
from jdarknet.kernels.graphs.views import Views
from jdarknet.kernels.host import Host
from jdarknet.kernels.nests.maps import Source
from jdarknet.kernels.nests.threefry import Threefry
from jdarknet.ops.arrays import Array
from jdarknet.ops.convolution import WEIGHT_GRADIENT
from jdarknet.ops.primitives import OPS, Op, Sliding
from jdarknet.ops.sweeps import SWEEP


def through_kernels(graph: Graph, host: Host) -> Graph:
    """The graph with calls of kernels in place of its ops."""
    types = [jax.ShapeDtypeStruct(node.shape, node.dtype) for node in graph.inputs]
    return Graph.of(jax.make_jaxpr(lambda *inputs: Rewriting(graph, host).run(inputs))(*types))


def op_of(equation: Equation | None) -> Op | None:
    return OPS[equation.name] if equation and equation.name in OPS and not equation.params["mapped"] else None


class Rewriting:
    def __init__(self, graph: Graph, host: Host) -> None:
        self._graph, self._host, self._values, self._tails = graph, host, Values(), Tails(graph)
        self._views, self._fixed = Views(self._tails.writers), graph.fixed()
        self._latest: list[Array] = []

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values, chains = self._values, {}
        values.update(zip(self._graph.inputs, inputs))
        for equation in self._graph.equations:
            op = op_of(equation)
            if isinstance(op, Sliding) and equation not in self._tails.taken:
                chain = self._chain_from(equation)
                chains[self._tails.writers[chain[-1][1].result]] = chain  # by then all that it reads has been made
            if equation in chains:
                self._latest = [self._run_chain(chains[equation])]
                values.update(zip(equation.results, self._latest))
            elif equation not in self._tails.taken:
                values.update(zip(equation.results, self._run_alone(equation, op)))
        return [values[node] for node in self._graph.outputs]

    def _chain_from(self, equation: Equation) -> list[tuple[Equation, Found]]:
        chain = []
        while True:
            self._tails.taken.add(equation)
            chain.append((equation, found := self._tails.after(equation.results[0])))
            reader = self._tails.only_reader(found.result)
            if reader is None or not isinstance(op_of(reader), Sliding) or found.result in reader.operands[1:]:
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
            return calls.run(Threefry(self._host, equation.results[0].shape), key)
        if op is None:
            return equation.bind(*(self._values[node] for node in equation.operands))
        spec, maps = equation.params["spec"], op.maps(equation.params["spec"])
        operands = [*map(self._map, equation.operands[:maps]), *(self._values[n] for n in equation.operands[maps:])]
        if op is WEIGHT_GRADIENT:
            options["after"] = self._latest  # the weights have then been read, and can be updated in place
        if op.looks_back():
            pieces = [self._made_again(node, operands[1].pieces) for _, node in self._views[equation.operands[0]]]
            operands[0] = operands[0]._replace(pieces=pieces)
        return op.kernel(self._host, *operands, spec=spec, **options)

    def _made_again(self, node: Node, after: Sequence[Array]) -> Array:
        """Batch norm's input is kept for the backward pass anyway. Sweeping it again saves keeping its output too."""
        equation = self._tails.writers.get(node)
        if equation is None or op_of(equation) is not SWEEP:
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
