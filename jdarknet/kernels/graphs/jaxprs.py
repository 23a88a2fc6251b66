"""A jaxpr as a flat graph, with its calls inlined, that is easy to search and to run in part."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

REMAT = "remat2"
_CALLS = ("jit", "closed_call", "custom_vjp_call", "custom_jvp_call", "fused", REMAT)


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """An array in a graph."""

    shape: tuple[int, ...]
    dtype: Any
    constant: Any = None

    @property
    def is_number(self) -> bool:
        return self.constant is not None and not self.shape and not isinstance(self.constant, jax.core.Tracer)


@dataclasses.dataclass(frozen=True, eq=False)
class Equation:
    original: core.JaxprEqn
    operands: tuple[Node, ...]
    results: tuple[Node, ...]

    @property
    def name(self) -> str:
        return self.original.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.original.params

    def bind(self, *operands: Any) -> Sequence[Any]:
        primitive = self.original.primitive
        with self.original.ctx.manager:
            results = primitive.bind(*operands, **primitive.get_bind_params(self.params))
        return results if primitive.multiple_results else [results]


class Graph(NamedTuple):
    inputs: Sequence[Node]
    equations: Sequence[Equation]
    outputs: Sequence[Node]

    @classmethod
    def of(cls, program: core.ClosedJaxpr | core.Jaxpr) -> Graph:
        """Custom derivatives are lost, so a graph is only for running."""
        inputs, equations = [_node(var.aval) for var in program.invars], list[Equation]()
        outputs = _inlined(program, inputs, equations)
        return cls(inputs, needed_for(outputs, equations), outputs)

    def run(self, *inputs: Any) -> list[Any]:
        values = Values(zip(self.inputs, inputs))
        for equation in self.equations:
            values.update(zip(equation.results, equation.bind(*(values[node] for node in equation.operands))))
        return [values[node] for node in self.outputs]

    def constants(self) -> list[Node]:
        read = [*(node for equation in self.equations for node in equation.operands), *self.outputs]
        return list(dict.fromkeys(node for node in read if node.constant is not None))

    def fixed(self) -> set[Node]:
        """All that does not depend on the inputs."""
        fixed = set(self.constants())
        for equation in self.equations:
            if fixed.issuperset(equation.operands):
                fixed.update(equation.results)
        return fixed


class Values(dict[Node, Any]):
    def __missing__(self, node: Node) -> Any:
        if node.constant is None:
            raise KeyError(node)
        return node.constant


def needed_for(outputs: Iterable[Node], equations: Sequence[Equation]) -> list[Equation]:
    needed, kept = set(outputs), []
    for equation in reversed(equations):
        if equation.original.effects or needed.intersection(equation.results):
            needed.update(equation.operands)
            kept.append(equation)
    return kept[::-1]


def _node(aval: Any, constant: Any = None) -> Node:
    return Node(aval.shape, aval.dtype, constant)


def _inlined(program: Any, inputs: Sequence[Node], equations: list[Equation]) -> list[Node]:
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    nodes = {var: _node(var.aval, constant) for var, constant in zip(jaxpr.constvars, constants)}
    nodes.update(zip(jaxpr.invars, inputs))

    def read(var: Any) -> Node:
        return _node(var.aval, var.val) if isinstance(var, core.Literal) else nodes[var]

    for original in jaxpr.eqns:
        equation = Equation(original, tuple(map(read, original.invars)), tuple(_node(v.aval) for v in original.outvars))
        params, results = equation.params, list(equation.results)
        # A stretch that is computed again for the backward pass stays whole, to be kept apart from the first time.
        if equation.name in _CALLS and not (params.get("differentiated") and params["prevent_cse"]):
            results = _inlined(params.get("jaxpr", params.get("call_jaxpr")), equation.operands, equations)
        elif equation.name == "convert_element_type" and equation.operands[0].is_number:
            results = [Node((), results[0].dtype, np.asarray(equation.operands[0].constant).astype(results[0].dtype))]
        else:
            equations.append(equation)
        nodes.update(zip(original.outvars, results))
    return [read(var) for var in jaxpr.outvars]
