"""Our ONNX graphs as ncnn's .param and .bin. Its blobs have no batch axis, and its layers number their options."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jdarknet.exporting.onnx.single import Graph, not_covered
from jdarknet.formats.exports import NCNN_MAGIC
from jdarknet.layers.base import Shape

type Operand = str | np.ndarray
_FLOAT32_TAG = np.zeros(1)  # comes before weights, which could be stored in other types
_ACTIVATION, _ITS_NUMBERS = 9, 10  # options of a convolution


class Layer(NamedTuple):
    kind: str
    inputs: list[str]
    outputs: list[str]
    options: dict[int, Any]
    arrays: Sequence[np.ndarray] = ()


def _sizes(shape: Shape) -> dict[int, int]:
    """The options for width, height, depth and channels."""
    sizes = shape[:0:-1] or (1,)
    return dict(zip((0, 1, 11, 2) if len(sizes) == 4 else (0, 1, 2), sizes))


class _Net:
    """Layers under construction. A blob is named after the ONNX tensor that it holds, if it holds one."""

    def __init__(self, graph: Graph) -> None:
        self.readers = graph.readers()
        self.layers = [Layer("Input", [], [graph.input], _sizes(graph.shapes[graph.input]))]

    def add(self, kind: str, inputs: Sequence[Operand], options: dict[int, Any], *arrays: np.ndarray) -> Layer:
        blobs = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.layers.append(Layer(kind, blobs, [f"{kind}_step{len(self.layers)}"], options, arrays))
        return self.layers[-1]

    def _constant(self, array: np.ndarray) -> str:
        return self.add("MemoryData", [], _sizes(array.shape), array).outputs[0]


def _convolution(net: _Net, shape: Shape, x: str, weights: np.ndarray, *biases: np.ndarray, **given: Any) -> Layer:
    options = {0: len(weights), 5: len(biases), 6: weights.size}
    options |= dict(zip((11, 1, 12, 2), (*given["kernel_shape"], *given["dilations"])))
    options |= dict(zip((13, 3, 14, 4, 16, 15), (*given["strides"], *given["pads"])))
    if given["group"] == 1:
        return net.add("Convolution", [x], options, _FLOAT32_TAG, weights, *biases)
    return net.add("ConvolutionDepthWise", [x], options | {7: given["group"]}, _FLOAT32_TAG, weights, *biases)


def _activation(kind: str, code: int, net: _Net, shape: Shape, x: str, *bounds: np.ndarray, **given: float) -> Layer:
    """ncnn fuses nothing as it loads, so the file must."""
    numbers, last = [*map(float, bounds), *given.values()], net.layers[-1]
    is_only_reader = last.outputs == [x] and net.readers[x] == 1
    if is_only_reader and last.kind.startswith("Convolution") and _ACTIVATION not in last.options:
        last.options.update({_ACTIVATION: code} | ({_ITS_NUMBERS: numbers} if numbers else {}))
        return last
    return net.add(kind, [x], dict(enumerate(numbers)))


def _max_pool(net: _Net, shape: Shape, x: str, kernel_shape: Shape, strides: Shape, pads: Shape) -> Layer:
    options = dict(zip((11, 1, 12, 2, 13, 3, 15, 14), (*kernel_shape, *strides, *pads)))
    return net.add("Pooling", [x], options | {5: 1})  # with no padding of its own


def _matmul(net: _Net, shape: Shape, x: str, weights: Operand) -> Layer:
    if isinstance(weights, str) or len(shape) != 2:
        raise not_covered("ncnn", "a product of matrices")
    return net.add("InnerProduct", [x], {0: shape[1], 2: weights.size}, _FLOAT32_TAG, weights.T)


def _unary(code: int, net: _Net, shape: Shape, x: str) -> Layer:
    return net.add("UnaryOp", [x], {0: code})


def _binary(code: int, swapped: int, net: _Net, shape: Shape, x: Operand, y: Operand) -> Layer:
    if not isinstance(x, str):
        x, y, code = y, x, swapped
    if not isinstance(y, str) and y.size == 1:
        return net.add("BinaryOp", [x], {0: code, 1: 1, 2: float(y.item())})
    return net.add("BinaryOp", [x, y], {0: code})


def _where(net: _Net, shape: Shape, which: Operand, yes: Operand, no: Operand) -> Layer:
    """ncnn cannot select, but a head's choice of channels is known, and masks make it."""
    assert not isinstance(which, str)  # there is no rule for a comparison
    masked = [_RULES["Mul"](net, shape, each, mask).outputs[0] for each, mask in ((yes, which), (no, ~which))]
    return _RULES["Add"](net, shape, *masked)


def _reduction(code: int, net: _Net, shape: Shape, x: str, axes: np.ndarray, keepdims: int) -> Layer:
    return net.add("Reduction", [x], {0: code, 1: 0, 3: (axes - 1).tolist(), 4: keepdims, 5: 1})


def _reshape(net: _Net, shape: Shape, x: str, _: np.ndarray) -> Layer:
    return net.add("Reshape", [x], _sizes(shape))


def _transpose(net: _Net, shape: Shape, x: str, perm: list[int]) -> Layer:
    if perm[0]:
        raise not_covered("ncnn", "a transposition of the batch")
    orders = list(itertools.permutations(range(1, len(perm))))  # as ncnn numbers them
    return net.add("Permute", [x], {0: orders.index(tuple(perm[1:]))})


def _slice(net: _Net, shape: Shape, x: str, *where: np.ndarray) -> Layer:
    starts, ends, axes, steps = (each.tolist() for each in where)
    cropped = net.add("Crop", [x], {9: starts, 10: ends, 11: [axis - 1 for axis in axes]})
    strides = {axis: step for axis, step in zip(axes, steps) if step != 1}
    if not strides:
        return cropped
    if len(shape) != 4 or 1 in strides or min(steps) < 0:
        raise not_covered("ncnn", "a slice with steps")
    return _max_pool(net, shape, cropped.outputs[0], (1, 1), (strides.get(2, 1), strides.get(3, 1)), (0, 0, 0, 0))


def _pad(net: _Net, shape: Shape, x: str, pads: np.ndarray, fill: np.ndarray) -> Layer:
    if len(shape) > 4 or pads.min() < 0:
        raise not_covered("ncnn", "padding between values")
    innermost_first = pads.reshape(2, -1).T[:0:-1].ravel().tolist()
    return net.add("Padding", [x], dict(zip((2, 3, 0, 1, 7, 8), innermost_first)) | {5: float(fill)})


_ACTIVATIONS = {"Relu": "ReLU", "LeakyRelu": "ReLU", "Clip": "Clip", "Sigmoid": "Sigmoid", "Mish": "Mish"}
_UNARY = {"Abs": 0, "Neg": 1, "Floor": 2, "Sqrt": 5, "Exp": 7, "Log": 8, "Reciprocal": 15, "Tanh": 16}
# With the number for swapped operands. ncnn has a power too, but it is wrong for a negative base.
_BINARY = {"Add": (0, 0), "Sub": (1, 7), "Mul": (2, 2), "Div": (3, 8), "Max": (4, 4), "Min": (5, 5)}
_REDUCTIONS = {"ReduceSum": 0, "ReduceMax": 4, "ReduceMin": 5}

# A rule takes the net, the result's shape, and a node's inputs and attributes. It returns the layer of the result.
_RULES: dict[str, Callable[..., Layer]] = {
    **{op: functools.partial(_activation, kind, code) for code, (op, kind) in enumerate(_ACTIVATIONS.items(), 1)},
    **{op: functools.partial(_unary, code) for op, code in _UNARY.items()},
    **{op: functools.partial(_binary, *codes) for op, codes in _BINARY.items()},
    **{op: functools.partial(_reduction, code) for op, code in _REDUCTIONS.items()},
    "Conv": _convolution,
    "MaxPool": _max_pool,
    "MatMul": _matmul,
    "Where": _where,
    "Reshape": _reshape,
    "Unsqueeze": _reshape,
    "Transpose": _transpose,
    "Slice": _slice,
    "Pad": _pad,
    "Concat": lambda net, shape, *parts, axis: net.add("Concat", parts, {0: axis - 1}),
    "Resize": lambda net, shape, x, scales, **_: net.add(
        "Interp", [x], {0: 1, 1: float(scales[2]), 2: float(scales[3])}
    ),
    "Identity": lambda net, shape, x: net.add("Noop", [x], {}),
}


def _with_splits(layers: list[Layer]) -> Iterator[Layer]:
    """A blob may have just one reader."""
    read = [blob for layer in layers for blob in layer.inputs]
    copies: dict[str, list[str]] = {}
    for layer in layers:
        yield layer._replace(inputs=[copies[blob].pop() for blob in layer.inputs])
        (blob,) = copies[layer.outputs[0]] = list(layer.outputs)
        if (count := read.count(blob)) > 1:
            copies[blob] = [f"{blob}_copy{number}" for number in range(count)]
            yield Layer("Split", [blob], list(copies[blob]), {})


def _number(value: float) -> str:
    """ncnn tells a float by its look, and reads no infinity."""
    return f"{np.nan_to_num(np.float32(value)):.8e}" if isinstance(value, float) else str(value)


def _option(key: int, value: Any) -> str:
    if isinstance(value, list):
        return f"{-23300 - key}={','.join(map(_number, [len(value), *value]))}"
    return f"{key}={_number(value)}"


def _line(layer: Layer) -> str:
    words = layer.kind, layer.outputs[0], len(layer.inputs), len(layer.outputs), *layer.inputs, *layer.outputs
    return " ".join([*map(str, words), *itertools.starmap(_option, sorted(layer.options.items()))])


def to_ncnn(graph: Graph) -> tuple[bytes, bytes]:
    """What the .param and the .bin hold."""
    graph.require("ncnn", _RULES)
    net = _Net(graph)
    for node in graph.nodes:
        shape = graph.shapes[node.outputs[0]]
        if len(shape) > 5:
            raise not_covered("ncnn", "arrays of more than four axes")
        _RULES[node.op](net, shape, *node.inputs, **node.attributes).outputs[:] = node.outputs
    layers = list(_with_splits(net.layers))
    counts = f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"
    text = "\n".join([NCNN_MAGIC, counts, *map(_line, layers), ""])
    return text.encode(), b"".join(array.astype("<f4").tobytes() for layer in layers for array in layer.arrays)
