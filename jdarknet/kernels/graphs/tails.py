"""Finding the elementwise equations after a kernel that it can do itself."""

import collections
import math
from typing import Literal, NamedTuple

import numpy as np

from jdarknet.kernels.graphs.formulas import Formula, is_translatable
from jdarknet.kernels.graphs.jaxprs import Equation, Graph, Node
from jdarknet.kernels.nests.maps import Tail

_MOST_EQUATIONS = 64


class Found(NamedTuple):
    tail: Tail
    operands: list[Node]
    result: Node


class Tails:
    """Hands out each of a graph's equations to one kernel at most."""

    def __init__(self, graph: Graph) -> None:
        self.writers = {node: equation for equation in graph.equations for node in equation.results}
        self.taken: set[Equation] = set()
        self._order = {equation: index for index, equation in enumerate(graph.equations)}
        self._outputs = set(graph.outputs)
        self._readers: dict[Node, set[Equation]] = collections.defaultdict(set)
        for equation in graph.equations:
            for node in equation.operands:
                self._readers[node].add(equation)

    def only_reader(self, node: Node) -> Equation | None:
        readers = self._readers[node]
        return next(iter(readers)) if len(readers) == 1 and node not in self._outputs else None

    def after(self, start: Node) -> Found:
        """The longest tail of which nothing but the last value is read elsewhere."""
        return self._grown(start, set() if start in self._outputs else set(self._readers[start]))

    def beside(self, start: Node, first: Equation) -> Found:
        """Likewise from one of its readers on, for a map that is stored anyway."""
        return self._grown(start, {first})

    def _grown(self, start: Node, waiting: set[Equation]) -> Found:
        inside, equations, length = {start}, list[Equation](), 0
        while waiting and len(equations) < _MOST_EQUATIONS:
            equation = min(waiting, key=self._order.__getitem__)
            if not self._fits(equation, inside, start.shape):
                break
            equations.append(equation)
            waiting.remove(equation)
            (result,) = equation.results
            if not waiting and result.dtype == np.float32:
                length = len(equations)
            if result in self._outputs:
                break
            inside.add(result)
            waiting |= self._readers[result]
        self.taken.update(equations[:length])
        return self._found(start, equations[:length])

    def _fits(self, equation: Equation, inside: set[Node], shape: tuple[int, ...]) -> bool:
        if equation in self.taken or not is_translatable(equation) or equation.results[0].shape != shape:
            return False
        others = (self._unspread(node)[0] for node in equation.operands if node not in inside)
        return all(_kind(node, shape) for node in others)

    def _unspread(self, node: Node) -> tuple[Node, list[Equation]]:
        """The array that a node is a broadcast of, and the equations between them."""
        equation = self.writers.get(node)
        if equation is None or equation.name != "broadcast_in_dim" or not is_translatable(equation):
            return node, []
        origin, between = self._unspread(equation.operands[0])
        return origin, [*between, equation]

    def _found(self, start: Node, equations: list[Equation]) -> Found:
        inside = {start, *(equation.results[0] for equation in equations)}
        others = [self._unspread(node) for equation in equations for node in equation.operands if node not in inside]
        arrays = dict.fromkeys(node for node, _ in others if not node.is_number)
        operands = sorted(arrays, key=lambda node: _kind(node, start.shape) != "map")  # as a sweep takes them
        broadcasts = [equation for _, between in others for equation in between]
        result = equations[-1].results[0] if equations else start
        formula = Formula.of(Graph([start, *operands], [*broadcasts, *equations], [result]))
        return Found(Tail(formula, tuple(_kind(node, start.shape) or "map" for node in operands)), operands, result)


def _kind(node: Node, shape: tuple[int, ...]) -> Literal["map", "channel", None]:
    if math.prod(node.shape[:-1]) == 1:
        return "channel"
    return "map" if node.shape == shape and node.dtype == np.float32 else None
