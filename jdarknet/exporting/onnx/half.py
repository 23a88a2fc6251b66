"""Float16 in the body of one of our ONNX graphs. Its input, its heads and its outputs stay float32."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_LARGEST = float(np.finfo(np.float16).max)
_WEIGHTED = {"Conv", "ConvTranspose", "MatMul"}
# These keep the type that they are given. The rest work in float32, as a sum over a map or an exp would overflow.
_FOLLOWING = {
    *("Add", "Sub", "Mul", "Max", "Min", "Relu", "LeakyRelu", "Clip", "Mish", "Sigmoid", "Tanh"),
    *("MaxPool", "Resize", "Concat", "Slice", "Split", "Pad", "Reshape", "Transpose", "Unsqueeze"),
}


def _halved(constant: TensorProto) -> TensorProto:
    """Saturates, as the open end of a `Clip` must."""
    array = numpy_helper.to_array(constant).clip(-_LARGEST, _LARGEST)
    return numpy_helper.from_array(array.astype(np.float16), constant.name)


def to_half(model: onnx.ModelProto) -> None:
    """Changes the model in place. Its body is all that leads to a layer with weights."""
    graph = model.graph
    constants = {each.name: each for each in graph.initializer}  # each has one reader
    halves: set[str] = set()
    casts: set[str] = set()
    nodes: list[onnx.NodeProto] = []

    def has_weights(node: onnx.NodeProto) -> bool:
        return node.op_type in _WEIGHTED and node.input[1] in constants

    def cast(tensor: str, to_half: bool) -> str:
        if (tensor in halves) == to_half:
            return tensor
        name, kind = (f"{tensor}_half", TensorProto.FLOAT16) if to_half else (f"{tensor}_float", TensorProto.FLOAT)
        if name not in casts:
            casts.add(name)
            nodes.append(helper.make_node("Cast", [tensor], [name], name, to=kind))
        return name

    body: set[str] = set()
    for node in reversed(graph.node):
        if has_weights(node) or body.intersection(node.output):
            body.update(node.input)

    for node in graph.node:
        variables = {name for name in node.input if name and name not in constants}
        is_given_halves = bool(variables) and variables <= halves
        is_half = has_weights(node) or (
            is_given_halves and node.op_type in _FOLLOWING and not body.isdisjoint(node.output)
        )
        for place, name in enumerate(node.input):
            if name in variables:
                node.input[place] = cast(name, is_half)
            elif is_half and node.op_type != "Resize" and constants[name].data_type == TensorProto.FLOAT:
                constants[name].CopyFrom(_halved(constants[name]))
        halves.update(node.output if is_half else ())
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
