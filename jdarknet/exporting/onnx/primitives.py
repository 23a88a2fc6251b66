"""A rule for each JAX primitive. A rule takes the builder, the result's shape, the operands and the parameters."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from jdarknet.exporting.onnx.builder import NCHW, Builder, Order, Value, integers
from jdarknet.ops import int8

Shape = tuple[Any, ...]


def order_of(shape: Shape, *operands: Value) -> Order:
    """That of the largest operand, which is then not transposed."""
    leader = max(
        operands, key=lambda value: (not value.constant, sum(size != 1 for size in value.shape), len(value.shape))
    )
    return leader.order if leader.shape else tuple(range(len(shape)))


def _elementwise(op: str, graph: Builder, shape: Shape, *operands: Value, attributes: Any = None, **_: Any) -> Value:
    order = order_of(shape, *operands)
    actual = tuple(n if any(v.shape and v.shape[axis] != 1 for v in operands) else 1 for axis, n in enumerate(shape))
    tensors = [np.reshape(v.tensor, ()) if v.scalar is not None else graph.tensor(v, order) for v in operands]
    return Value(graph.add(op, *tensors, **(attributes or {})), actual, order)


def _add(graph: Builder, shape: Shape, x: Value, y: Value, **_: Any) -> Value:
    conv = graph.maker(x.tensor, "Conv")
    if conv and len(conv.inputs) == 2 and y.constant and y.shape == (1, 1, 1, shape[3]):
        return x._replace(tensor=graph.add("Conv", *conv.inputs, np.ravel(y.tensor), **conv.attributes))
    return _elementwise("Add", graph, shape, x, y)


def _max(graph: Builder, shape: Shape, x: Value, y: Value, **_: Any) -> Value:
    """Rectifiers get their own operators, which runtimes fuse into the convolution before them."""
    x, y = sorted((x, y), key=lambda value: value.constant)
    if y.scalar == 0:
        return x._replace(tensor=graph.add("Relu", x.tensor))
    if product := graph.maker(y.tensor, "Mul"):
        same, leak = sorted(product.inputs, key=lambda tensor: not isinstance(tensor, str))
        if same is x.tensor and not isinstance(leak, str) and leak.size == 1 and 0 < leak.item() < 1:
            return x._replace(tensor=graph.add("LeakyRelu", same, alpha=leak.item()))
    return _elementwise("Max", graph, shape, x, y)


def _min(graph: Builder, shape: Shape, x: Value, y: Value, **_: Any) -> Value:
    x, y = sorted((x, y), key=lambda value: value.constant)
    if y.scalar is None:
        return _elementwise("Min", graph, shape, x, y)
    relu, high = graph.maker(x.tensor, "Relu"), np.reshape(y.tensor, ())
    low = np.array(0 if relu else np.finfo(high.dtype).min, high.dtype)
    return x._replace(tensor=graph.add("Clip", relu.inputs[0] if relu else x.tensor, low, high))


def _select(graph: Builder, shape: Shape, which: Value, no: Value, yes: Value) -> Value:
    if which.constant:  # OpenCV 4 reads no boolean constant
        marks = np.asarray(graph.tensor(which, order := order_of(shape, no, yes)), np.float32)
        which = Value(graph.add("Greater", marks, np.array(0, np.float32)), which.shape, order)
    return _elementwise("Where", graph, shape, which, yes, no)


def _then(first: Callable[..., Value], op: str) -> Callable[..., Value]:
    return lambda graph, shape, *operands, **_: _elementwise(op, graph, shape, first(graph, shape, *operands))


def _plus(graph: Builder, shape: Shape, x: Value, number: float) -> Value:
    return _elementwise("Add", graph, shape, x, Value.of(np.array(number, np.float32), ()))


_negated_erf = _then(functools.partial(_elementwise, "Erf"), "Neg")


def _conv(graph: Builder, shape: Shape, x: Value, weights: Value, **params: Any) -> Value:
    (top, bottom), (left, right) = params["padding"]
    kernel = graph.tensor(weights, (3, 2, 0, 1))
    geometry = {"kernel_shape": weights.shape[:2], "dilations": params["rhs_dilation"]}
    if params["lhs_dilation"] == (1, 1):
        geometry |= {"strides": params["window_strides"], "group": params["feature_group_count"]}
        tensor = graph.add("Conv", graph.tensor(x, NCHW), kernel, pads=[top, left, bottom, right], **geometry)
    else:
        pads = [kernel.shape[2] - 1 - side for side in (top, left, bottom, right)]
        kernel = kernel[:, :, ::-1, ::-1].swapaxes(0, 1)
        tensor = graph.add(
            "ConvTranspose", graph.tensor(x, NCHW), kernel, pads=pads, strides=params["lhs_dilation"], **geometry
        )
    return Value(tensor, shape, NCHW)


def _max_pool(graph: Builder, shape: Shape, x: Value, **params: Any) -> Value:
    _, (top, bottom), (left, right), _ = params["padding"]
    geometry = {"kernel_shape": params["window_dimensions"][1:3], "strides": params["window_strides"][1:3]}
    tensor = graph.tensor(x, NCHW)
    if any(node.op == "QuantizeLinear" for node in graph.makers.values()):
        # OpenCV 5 takes a pool's input for int8 if first operands lead back to a rounding. This ends that trail.
        tensor = graph.add("Mul", np.ones((), np.float32), tensor)
    return Value(graph.add("MaxPool", tensor, pads=[top, left, bottom, right], **geometry), shape, NCHW)


def _matmul(graph: Builder, shape: Shape, x: Value, y: Value, dimension_numbers: Any, **_: Any) -> Value:
    (x_inner, y_inner), (x_batch, y_batch) = dimension_numbers
    x_rest = [axis for axis in range(len(x.shape)) if axis not in (*x_inner, *x_batch)]
    y_rest = [axis for axis in range(len(y.shape)) if axis not in (*y_inner, *y_batch)]
    left, right = graph.tensor(x, (*x_batch, *x_rest, *x_inner)), graph.tensor(y, (*y_batch, *y_inner, *y_rest))
    if x_batch and not x_rest:
        rows = graph.add("Unsqueeze", left, integers([-2]))
        return Value.of(graph.add("Reshape", graph.add("MatMul", rows, right), integers(shape)), shape)
    return Value.of(graph.add("MatMul", left, right), shape)


def _reshape(graph: Builder, shape: Shape, x: Value, **_: Any) -> Value:
    tensor = graph.tensor(x)
    if earlier := graph.maker(tensor, "Reshape"):
        tensor = earlier.inputs[0]
    return Value.of(graph.add("Reshape", tensor, integers(shape)), shape)


def _broadcast(graph: Builder, shape: Shape, x: Value, broadcast_dimensions: Shape, **_: Any) -> Value:
    if len(x.shape) == len(shape):
        return x
    actual = tuple(dict(zip(broadcast_dimensions, x.shape)).get(axis, 1) for axis in range(len(shape)))
    return Value.of(np.reshape(graph.tensor(x), actual), actual) if x.constant else _reshape(graph, actual, x)


def _transpose(graph: Builder, shape: Shape, x: Value, permutation: Shape) -> Value:
    return Value(x.tensor, shape, tuple(permutation.index(axis) for axis in x.order))


def _slice(graph: Builder, shape: Shape, x: Value, start_indices: Shape, limit_indices: Shape, strides: Any) -> Value:
    axes = [axis for axis in range(len(shape)) if shape[axis] != x.shape[axis]]
    if not axes:
        return x
    starts, ends, steps = (
        integers([each[axis] for axis in axes]) for each in (start_indices, limit_indices, strides or (1,) * len(shape))
    )
    stored = integers([x.order.index(axis) for axis in axes])
    return Value(graph.add("Slice", x.tensor, starts, ends, stored, steps), shape, x.order)


def _reverse(graph: Builder, shape: Shape, x: Value, dimensions: Shape) -> Value:
    backwards, before_first = integers([-1] * len(dimensions)), np.full(len(dimensions), np.iinfo(np.int64).min)
    stored = integers([x.order.index(axis) for axis in dimensions])
    return x._replace(tensor=graph.add("Slice", x.tensor, backwards, before_first, stored, backwards))


def _split(graph: Builder, shapes: list[Shape], x: Value, sizes: Shape, axis: int) -> list[Value]:
    parts = graph.add_multiple("Split", len(sizes), x.tensor, integers(sizes), axis=x.order.index(axis))
    return [Value(part, shape, x.order) for part, shape in zip(parts, shapes)]


def _concatenate(graph: Builder, shape: Shape, *parts: Value, dimension: int) -> Value:
    order = parts[0].order
    return Value(
        graph.add("Concat", *(graph.tensor(part, order) for part in parts), axis=order.index(dimension)), shape, order
    )


def _pad(graph: Builder, shape: Shape, x: Value, fill: Value, padding_config: Shape) -> Value:
    tensor, sizes = x.tensor, x.stored(x.shape)
    before, after, between = (list(side) for side in zip(*x.stored(padding_config)))
    for axis in np.flatnonzero(between).tolist():  # pad behind each element; the last one's is taken off below
        pads = np.zeros((2, len(shape) + 1), np.int64)  # for every axis, as OpenCV 4 takes no list of them
        pads[1, axis + 1] = between[axis]
        tensor = graph.add("Pad", graph.add("Unsqueeze", tensor, integers([axis + 1])), pads.ravel(), fill.tensor)
        sizes[axis], after[axis] = sizes[axis] * (1 + between[axis]), after[axis] - between[axis]
        tensor = graph.add("Reshape", tensor, integers(sizes))
    return Value(graph.add("Pad", tensor, integers(before + after), fill.tensor), shape, x.order)


def _reduce(op: str, graph: Builder, shape: Shape, x: Value, axes: Shape, **_: Any) -> Value:
    kept = [axis for axis in x.order if axis not in axes]
    tensor = graph.add(op, x.tensor, integers([x.order.index(axis) for axis in axes]), keepdims=0)
    return Value(tensor, shape, tuple(sorted(kept).index(axis) for axis in kept))


def _cast(graph: Builder, shape: Shape, x: Value, new_dtype: Any, **_: Any) -> Value:
    return x._replace(tensor=graph.add("Cast", x.tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(new_dtype))))


def _top_k(graph: Builder, shapes: list[Shape], x: Value, k: int, **_: Any) -> list[Value]:
    values, indices = graph.add_multiple("TopK", 2, graph.tensor(x), integers([k]))
    return [Value.of(values, shapes[0]), _cast(graph, shapes[1], Value.of(indices, shapes[1]), np.int32)]


def _take(graph: Builder, shape: Shape, x: Value, indices: Value, jaxpr: Any, **_: Any) -> Value:
    (axis,) = next(e.params["dimension_numbers"].start_index_map for e in jaxpr.eqns if e.primitive.name == "gather")
    return Value.of(graph.add("GatherElements", graph.tensor(x), graph.tensor(indices), axis=axis), shape)


def _gather(graph: Builder, shape: Shape, x: Value, indices: Value, dimension_numbers: Any, **_: Any) -> Value:
    """Indexing one axis by a list, as a class hierarchy does."""
    (axis,) = dimension_numbers.start_index_map
    return Value(graph.add("Gather", x.tensor, np.ravel(indices.tensor), axis=x.order.index(axis)), shape, x.order)


def _segments(reduction: str, graph: Builder, shape: Shape, start: Value, indices: Value, x: Value, **_: Any) -> Value:
    column = np.reshape(indices.tensor, (-1,) + (1,) * (len(shape) - 1))
    places = graph.expanded(Value.of(column, column.shape), x.shape)
    return Value.of(graph.add("ScatterElements", *map(graph.tensor, (start, places, x)), reduction=reduction), shape)


def _resize(graph: Builder, shape: Shape, x: Value, **_: Any) -> Value:
    scales = np.array([1, 1, shape[1] / x.shape[1], shape[2] / x.shape[2]], np.float32)
    how = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return Value(graph.add("Resize", graph.tensor(x, NCHW), "", scales, **how), shape, NCHW)


def _quantized(graph: Builder, shape: Shape, x: Value, scale: Value, lowest: Value, highest: Value, **_: Any) -> Value:
    grid = np.reshape(1 / graph.tensor(scale), ()), np.array(-graph.tensor(lowest), np.uint8)
    return x._replace(tensor=graph.add("DequantizeLinear", graph.add("QuantizeLinear", x.tensor, *grid), *grid))


def _quantized_weights(graph: Builder, shape: Shape, weights: Value, **_: Any) -> Value:
    """In the order in which their reader takes them. With signed ones, ONNX Runtime's sums saturate on AVX2."""
    array, order = graph.tensor(weights), (3, 2, 0, 1) if len(shape) == 4 else (0, 1)
    levels, peaks = np.asarray(int8.weight_levels(array) + 128, np.uint8), np.asarray(int8.filter_peaks(array))
    steps = np.where(peaks > 0, peaks, 1) / int8.WEIGHT_LEVELS
    inputs = levels.transpose(order), steps, np.full(len(steps), 128, np.uint8)
    return Value(graph.add("DequantizeLinear", *inputs, axis=order.index(len(shape) - 1)), shape, order)


_OPERATORS = {
    **{name: name.capitalize() for name in ("abs", "and", "div", "exp", "floor", "log", "mul", "neg", "not", "or")},
    **{name: name.capitalize() for name in ("pow", "round", "sign", "sqrt", "sub", "xor")},
    **{name: name.capitalize() for name in ("atan", "ceil", "cos", "erf", "sin", "tanh")},
    **{"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"},
    **{"logistic": "Sigmoid", "rem": "Mod"},
}

# These accept operands that are yet to be broadcast.
LAZY: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_elementwise, op) for name, op in _OPERATORS.items()},
    **dict.fromkeys(("stop_gradient", "copy", "copy_p"), lambda graph, shape, x, **_: x),
    "add": _add,
    "max": _max,
    "min": _min,
    "ne": _then(functools.partial(_elementwise, "Equal"), "Not"),
    "rsqrt": _then(functools.partial(_elementwise, "Sqrt"), "Reciprocal"),
    "log1p": lambda graph, shape, x, **_: _elementwise("Log", graph, shape, _plus(graph, shape, x, 1)),
    "expm1": lambda graph, shape, x, **_: _plus(graph, shape, _elementwise("Exp", graph, shape, x), -1),
    "erfc": lambda graph, shape, x: _plus(graph, shape, _negated_erf(graph, shape, x), 1),
    "square": lambda graph, shape, x: _elementwise("Mul", graph, shape, x, x),
    "integer_pow": lambda graph, shape, x, y: _elementwise(
        "Pow", graph, shape, x, Value.of(np.array(y, np.float32), ())
    ),
    "select_n": _select,
    "convert_element_type": _cast,
    "broadcast_in_dim": _broadcast,
}

WHOLE: dict[str, Callable[..., Any]] = {
    "conv_general_dilated": _conv,
    "reduce_window_max": _max_pool,
    "dot_general": _matmul,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "split": _split,
    "concatenate": _concatenate,
    "pad": _pad,
    "reduce_sum": functools.partial(_reduce, "ReduceSum"),
    "reduce_max": functools.partial(_reduce, "ReduceMax"),
    "reduce_min": functools.partial(_reduce, "ReduceMin"),
    "rev": _reverse,
    "top_k": _top_k,
    "gather": _gather,
    "scatter-add": functools.partial(_segments, "add"),
    "scatter-max": functools.partial(_segments, "max"),
    # Jitted functions, by name, that ONNX has whole.
    "take_along_axis": _take,
    "repeat_pixels": _resize,
    "_on_grid": _quantized,
    "rounded_weights": _quantized_weights,
    "_mish": functools.partial(_elementwise, "Mish"),  # our formula would overflow in float16
}
