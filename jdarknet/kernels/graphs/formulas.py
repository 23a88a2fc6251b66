"""Elementwise arithmetic, translated from a jaxpr, for a kernel to do while the values are in registers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.lax import RoundingMethod

from jdarknet.kernels.graphs.jaxprs import Equation, Graph, Node
from jdarknet.kernels.language.elementary import RULES, at_least, at_most
from jdarknet.kernels.language.vectors import Floats, Mask

_IDENTITIES = ("stop_gradient", "copy", "broadcast_in_dim")
_TRANSCENDENTAL = ("exp", "expm1", "log", "log1p", "tanh", "logistic")


class Step(NamedTuple):
    name: str  # a key of RULES, or "float" or "bool" for a constant
    operands: tuple[int, ...] = ()  # inputs are numbered first, then steps
    constant: str = ""  # in hexadecimal, which unlike a float tells 0 from -0, and lets NaN equal itself


def is_translatable(equation: Equation) -> bool:
    """Whether it treats every element alike and alone, in float32 and truth values."""
    name, operands = equation.name, equation.operands
    if name not in (*RULES, *_IDENTITIES, "integer_pow"):
        return False
    (result,) = equation.results
    if any(node.dtype not in (np.float32, np.bool_) for node in (*operands, result)):
        return False
    if name == "broadcast_in_dim":
        rank = len(result.shape)
        return equation.params["broadcast_dimensions"] == tuple(range(rank - len(operands[0].shape), rank))
    if name in ("and", "or", "not", "select_n", *_IDENTITIES):
        return True
    if name == "convert_element_type":
        return result.dtype == np.float32
    if name == "round" and equation.params["rounding_method"] != RoundingMethod.TO_NEAREST_EVEN:
        return False
    if name == "integer_pow" and not 1 <= abs(equation.params["y"]) <= 8:
        return False
    return operands[0].dtype == np.float32


class Formula(NamedTuple):
    inputs: int = 1
    steps: tuple[Step, ...] = ()
    outputs: tuple[int, ...] = (0,)

    @classmethod
    def of(cls, graph: Graph) -> Formula:
        """The graph's equations must be translatable, and its constants single numbers. Truth comes in as 0 or 1."""
        numbers, steps = {node: index for index, node in enumerate(graph.inputs)}, []

        def step(*fields: Any) -> int:
            steps.append(Step(*fields))
            return len(graph.inputs) + len(steps) - 1

        def number(node: Node) -> int:
            if node not in numbers:
                return step("bool" if node.dtype == np.bool_ else "float", (), float(node.constant).hex())
            return numbers[node]

        for node in graph.inputs:
            if node.dtype == np.bool_:
                numbers[node] = step("ne", (numbers[node], step("float", (), "0")))
        for equation in graph.equations:
            name, operands = equation.name, tuple(map(number, equation.operands))
            result = operands[0]
            if name == "integer_pow":
                for _ in range(abs(equation.params["y"]) - 1):
                    result = step("mul", (result, operands[0]))
                if equation.params["y"] < 0:
                    result = step("div", (step("float", (), "1"), result))
            elif name not in _IDENTITIES:
                result = step(name, operands)
            numbers[equation.results[0]] = result
        outputs = tuple(map(number, graph.outputs))
        return cls(len(graph.inputs), tuple(steps), outputs)

    @property
    def is_long(self) -> bool:
        """Whether it is too long to be written out once for each register of a tile."""
        return len(self.steps) > 12 or any(step.name in _TRANSCENDENTAL for step in self.steps)

    def __call__(self, *inputs: Floats) -> list[Floats]:
        values: list[Any] = list(inputs)
        for step in self.steps:
            if step.constant:
                kind = Mask if step.name == "bool" else Floats
                values.append(kind.full(inputs[0].lanes, float.fromhex(step.constant)))
            else:
                values.append(self._computed(step, values))
        return [values[index] for index in self.outputs]

    def _computed(self, step: Step, values: Sequence[Any]) -> Any:
        if step.name in ("add", "max", "min"):
            for a, b in step.operands, step.operands[::-1]:
                if step.name == "add" and self._step(a).name == "mul":
                    factor, other = self._step(a).operands
                    return values[factor].fma(values[other], values[b])
                if step.name != "add" and self._is_nan_only_with(b, a):
                    return (at_least if step.name == "max" else at_most)(values[a], values[b])
        return RULES[step.name](*(values[index] for index in step.operands))

    def _step(self, index: int) -> Step:
        return self.steps[index - self.inputs] if index >= self.inputs else Step("input")

    def _is_nan_only_with(self, value: int, other: int) -> bool:
        """Whether a value is a constant, or a multiple of the other. Rectifiers then take one instruction."""
        step = self._step(value)
        if step.name == "mul" and other in step.operands:
            factors = [float.fromhex(self._step(index).constant or "0") for index in step.operands]
            return any(0 < abs(factor) < math.inf for factor in factors)
        return step.name == "float" and not math.isnan(float.fromhex(step.constant))
