"""Doing once what a graph computes from its constants alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jdarknet.kernels.graphs.jaxprs import Equation, Graph, Node, needed_for


class Prepared(NamedTuple):
    """A graph whose work on constants alone, such as packing weights, is done. Its first inputs are the results."""

    graph: Graph
    arrays: Sequence[jax.Array]

    @classmethod
    def of(cls, graph: Graph) -> Prepared:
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
