"""A rule for each ONNX operator. A rule takes the builder, the result's shape, the inputs and the attributes.

Shapes and axes are ONNX's. A value's `order` says how LiteRT stores it, so that maps stay NHWC from end to end.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from jax import lax
from onnx import helper

from jdarknet.exporting.litert.builder import Builder, Tensor, int32
from jdarknet.exporting.onnx.builder import Order, Value
from jdarknet.exporting.onnx.primitives import order_of
from jdarknet.exporting.onnx.single import Graph
from jdarknet.layers.base import Shape

NHWC = (0, 2, 3, 1)


def _plain(shape: Shape) -> Order:
    return tuple(range(len(shape)))


def _number(number: float) -> Value:
    return Value.of(np.array(number, np.float32), ())


def _elementwise(op: str, model: Builder, shape: Shape, *operands: Value, **more: Any) -> Value:
    order = order_of(shape, *operands)
    return model.add(op, [model.tensor(each, order) for each in operands], shape, order, **more)


def _where(model: Builder, shape: Shape, which: Value, yes: Value, no: Value) -> Value:
    dtype = model.dtypes[yes.tensor] if isinstance(yes.tensor, str) else yes.tensor.dtype
    return _elementwise("SELECT_V2", model, shape, which, yes, no, dtype=dtype)


def _clip(model: Builder, shape: Shape, x: Value, low: Value, high: Value) -> Value:
    if (low.scalar, high.scalar) == (0, 6):
        return _elementwise("RELU6", model, shape, x)
    return _elementwise("MINIMUM", model, shape, _elementwise("MAXIMUM", model, shape, x, low), high)


def _mish(model: Builder, shape: Shape, x: Value) -> Value:
    """tanh(softplus(x)) = q/(2-q), with q = p(2-p) and p the logistic. Nothing in that overflows a GPU's float16."""

    def apply(op: str, *operands: Value) -> Value:
        return _elementwise(op, model, shape, *operands)

    p = apply("LOGISTIC", x)
    q = apply("MUL", p, apply("SUB", _number(2), p))
    return apply("MUL", x, apply("DIV", q, apply("SUB", _number(2), q)))


def _padded(model: Builder, x: Value, pads: Any, fill: float) -> Value:
    sides = np.reshape(pads, (2, -1)).T
    shape, inputs = tuple((x.shape + sides.sum(1)).tolist()), [x.tensor, int32(x.stored(list(sides)))]
    if fill:
        return model.add("PADV2", [*inputs, np.array(fill, np.float32)], shape, x.order)
    return model.add("PAD", inputs, shape, x.order)


def _for_windows(
    model: Builder, x: Value, reach: Shape, strides: Shape, pads: Shape, fill: float
) -> tuple[Tensor, int]:
    """The input of a convolution or a pool, and which of LiteRT's two paddings completes it."""
    top, left, bottom, right = pads
    if [(top, bottom), (left, right)] == lax.padtype_to_pads(x.shape[2:], reach, strides, "SAME"):
        return model.tensor(x, NHWC), schema.Padding.SAME
    padded = _padded(model, x, [0, 0, top, left, 0, 0, bottom, right], fill) if any(pads) else x
    return model.tensor(padded, NHWC), schema.Padding.VALID


def _convolution(model: Builder, shape: Shape, x: Value, weights: Value, *biases: Value, **given: Any) -> Value:
    strides, dilations = given["strides"], given["dilations"]
    reach = tuple((size - 1) * dilation + 1 for size, dilation in zip(given["kernel_shape"], dilations))
    source, padding = _for_windows(model, x, reach, strides, given["pads"], 0)
    geometry = {"padding": padding, "strideH": strides[0], "strideW": strides[1]}
    geometry |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
    bias = biases[0].tensor if biases else np.zeros(shape[1], np.float32)
    if 1 < given["group"] == x.shape[1]:
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=shape[1] // x.shape[1], **geometry)
        return model.add("DEPTHWISE_CONV_2D", [source, model.tensor(weights, (1, 2, 3, 0)), bias], shape, NHWC, options)
    inputs = [source, model.tensor(weights, NHWC), bias]  # their shapes tell the groups
    return model.add("CONV_2D", inputs, shape, NHWC, schema.Conv2DOptionsT(**geometry))


def _max_pool(model: Builder, shape: Shape, x: Value, kernel_shape: Shape, strides: Shape, pads: Shape) -> Value:
    source, padding = _for_windows(model, x, kernel_shape, strides, pads, -np.inf)
    options = schema.Pool2DOptionsT(padding, *strides[::-1], *kernel_shape[::-1])
    return model.add("MAX_POOL_2D", [source], shape, NHWC, options)


def _resize(model: Builder, shape: Shape, x: Value, scales: Value, **_: Any) -> Value:
    return model.add("RESIZE_NEAREST_NEIGHBOR", [model.tensor(x, NHWC), int32(shape[2:])], shape, NHWC)


def _matmul(model: Builder, shape: Shape, *operands: Value) -> Value:
    inputs = [model.tensor(each, _plain(each.shape)) for each in operands]
    return model.add("BATCH_MATMUL", inputs, shape, _plain(shape), schema.BatchMatMulOptionsT())


def _reshape(model: Builder, shape: Shape, x: Value, *_: Value) -> Value:
    return model.add("RESHAPE", [model.tensor(x, _plain(x.shape)), int32(shape)], shape, _plain(shape))


def _expand(model: Builder, shape: Shape, x: Value, _: Value) -> Value:
    return model.add("BROADCAST_TO", [x.tensor, int32(x.stored(shape))], shape, x.order)


def _transpose(model: Builder, shape: Shape, x: Value, perm: list[int]) -> Value:
    return Value(x.tensor, shape, tuple(map(perm.index, x.order)))


def _slice(model: Builder, shape: Shape, x: Value, starts: Value, ends: Value, axes: Value, steps: Value) -> Value:
    bounds = np.array([(0, size, 1) for size in x.shape])
    bounds[np.asarray(axes.tensor)] = np.transpose([starts.tensor, ends.tensor, steps.tensor])
    inputs = [x.tensor, *int32(x.stored(list(bounds))).T]
    return model.add("STRIDED_SLICE", inputs, shape, x.order, schema.StridedSliceOptionsT())


def _concat(model: Builder, shape: Shape, *parts: Value, axis: int) -> Value:
    order = order_of(shape, *parts)
    options = schema.ConcatenationOptionsT(order.index(axis))
    return model.add("CONCATENATION", [model.tensor(part, order) for part in parts], shape, order, options)


def _reduce(op: str, model: Builder, shape: Shape, x: Value, axes: Value, keepdims: int) -> Value:
    reduced = np.asarray(axes.tensor).tolist()
    kept = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
    inputs = [x.tensor, int32([x.order.index(axis) for axis in reduced])]
    return _reshape(model, shape, model.add(op, inputs, kept, x.order, schema.ReducerOptionsT(keepDims=True)))


def _top_k(model: Builder, shape: Shape, x: Value, k: Value) -> list[Value]:
    results = [model.declare(shape, dtype) for dtype in (np.float32, np.int32)]
    model.connect("TOPK_V2", [model.tensor(x, _plain(shape)), int32(k.scalar)], results)
    return [Value.of(each, shape) for each in results]


def _gather_elements(model: Builder, shape: Shape, x: Value, indices: Value, axis: int) -> Value:
    """With that axis last, all the others are a batch."""
    last = len(shape) - 1
    order = (*(each for each in _plain(shape) if each != axis), axis)
    inputs = [model.tensor(x, order), model.tensor(indices, order)]
    return model.add("GATHER", inputs, shape, order, schema.GatherOptionsT(axis=last, batchDims=last))


_ELEMENTWISE = {
    **{op: op.upper() for op in ("Abs", "Neg", "Exp", "Log", "Sqrt", "Floor", "Round", "Tanh", "Relu")},
    **{op: op.upper() for op in ("Add", "Sub", "Mul", "Div", "Pow")},
    **{op: f"LOGICAL_{op.upper()}" for op in ("And", "Or", "Not")},
    **{"Sigmoid": "LOGISTIC", "Max": "MAXIMUM", "Min": "MINIMUM"},
}
_COMPARISONS = {
    **{op: op.upper() for op in ("Equal", "Greater", "Less")},
    **{"GreaterOrEqual": "GREATER_EQUAL", "LessOrEqual": "LESS_EQUAL"},
}
_REDUCTIONS = {"ReduceSum": "SUM", "ReduceMax": "REDUCE_MAX", "ReduceMin": "REDUCE_MIN"}

_RULES: dict[str, Callable[..., Any]] = {
    **{op: functools.partial(_elementwise, theirs) for op, theirs in _ELEMENTWISE.items()},
    **{op: functools.partial(_elementwise, theirs, dtype=bool) for op, theirs in _COMPARISONS.items()},
    **{op: functools.partial(_reduce, theirs) for op, theirs in _REDUCTIONS.items()},
    "LeakyRelu": lambda model, shape, x, alpha: _elementwise(
        "LEAKY_RELU", model, shape, x, options=schema.LeakyReluOptionsT(alpha)
    ),
    "Cast": lambda model, shape, x, to: _elementwise(
        "CAST", model, shape, x, dtype=helper.tensor_dtype_to_np_dtype(to)
    ),
    "Reciprocal": lambda model, shape, x: _elementwise("DIV", model, shape, _number(1), x),
    "Pad": lambda model, shape, x, pads, fill: _padded(model, x, pads.tensor, fill.scalar),
    "Identity": lambda model, shape, x: Value.of(model.tensor(x, _plain(shape)), shape),
    "Where": _where,
    "Clip": _clip,
    "Mish": _mish,
    "Conv": _convolution,
    "MaxPool": _max_pool,
    "Resize": _resize,
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Unsqueeze": _reshape,
    "Expand": _expand,
    "Transpose": _transpose,
    "Slice": _slice,
    "Concat": _concat,
    "TopK": _top_k,
    "GatherElements": _gather_elements,
}


def to_litert(graph: Graph) -> bytes:
    """A .tflite file, whose input is [1, H, W, C]."""
    graph.require("LiteRT", _RULES)
    model, images = Builder(), Value(graph.input, graph.shapes[graph.input], NHWC)
    model.declare(images.stored(images.shape), np.float32, graph.input)
    values = {graph.input: images}
    for node in graph.nodes:
        inputs = [values[each] if isinstance(each, str) else Value.of(each, each.shape) for each in node.inputs]
        results = _RULES[node.op](model, graph.shapes[node.outputs[0]], *inputs, **node.attributes)
        values |= zip(node.outputs, results if isinstance(results, list) else [results])
    return model.serialized(graph.input, {name: values[name].tensor for name in graph.outputs})
