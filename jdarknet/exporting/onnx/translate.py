"""Walking a jaxpr."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper

from jdarknet.exporting.onnx.builder import BATCH, Builder, Value
from jdarknet.exporting.onnx.primitives import LAZY, WHOLE
from jdarknet.formats.errors import DarknetError

_NEVER_FOLDED = ("broadcast_in_dim", "rounded_weights")  # their results are larger than what they are made of


def _constant(array: Any, aval: Any) -> Value:
    return Value.of(np.asarray(array, aval.dtype), aval.shape)


def _translate(graph: Builder, program: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    values = {var: _constant(array, var.aval) for var, array in zip(jaxpr.constvars, constants)}
    values |= zip(jaxpr.invars, arguments)

    def read(var: Any) -> Value:
        return _constant(var.val, var.aval) if isinstance(var, core.Literal) else values[var]

    for equation in jaxpr.eqns:
        values |= zip(equation.outvars, _equation(graph, equation, [read(var) for var in equation.invars]))
    return [read(var) for var in jaxpr.outvars]


def _equation(graph: Builder, equation: Any, operands: list[Value]) -> list[Value]:
    primitive, params = equation.primitive, equation.params
    name = params.get("name") if params.get("name") in WHOLE else primitive.name
    shapes, inner = [var.aval.shape for var in equation.outvars], params.get("jaxpr", params.get("call_jaxpr"))
    if name in ("jit", "custom_vjp_call", "custom_jvp_call", "checkpoint", "remat2"):
        return _translate(graph, inner, operands)
    if name not in _NEVER_FOLDED and all(
        v.constant and v.shape == var.aval.shape for v, var in zip(operands, equation.invars)
    ):
        arrays = jax.tree.leaves(primitive.bind(*map(graph.tensor, operands), **params))
        return [_constant(array, var.aval) for array, var in zip(arrays, equation.outvars)]
    if name in WHOLE:
        operands = [graph.expanded(value, var.aval.shape) for value, var in zip(operands, equation.invars)]
    elif name not in LAZY:
        raise DarknetError(f"ONNX export does not cover this network, which uses `{name}`; export it as .stablehlo")
    # Every rule is given the shape anyway, and ONNX has no choice of accuracy.
    params = {key: value for key, value in params.items() if key not in ("shape", "accuracy")}
    several = primitive.multiple_results and inner is None
    results = (WHOLE.get(name) or LAZY[name])(graph, shapes if several else shapes[0], *operands, **params)
    return results if isinstance(results, list) else [results]


def to_onnx(function: Callable, shape: Sequence[int], input_name: str, output_names: Sequence[str]) -> onnx.ModelProto:
    """Translates a function of a batch of float arrays, each of the given shape."""

    def info(name: str, aval: Any) -> onnx.ValueInfoProto:
        sizes = ["batch", *aval.shape[1:]]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(aval.dtype), sizes)

    example = jax.ShapeDtypeStruct((BATCH, *shape), np.float32)
    program, graph = jax.make_jaxpr(function)(example), Builder(input_name)
    results = _translate(graph, program, [Value.of(input_name, example.shape)])
    outputs = [
        (graph.tensor(graph.expanded(value, aval.shape)), info(name, aval))
        for name, value, aval in zip(output_names, results, program.out_avals)
    ]
    return graph.model([info(input_name, example)], outputs)
