"""An ONNX graph under construction, whose values are transposed and broadcast only when they must be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18
BATCH = 65537  # functions are traced at this prime batch size, so that the sizes which depend on it stand out
Order = tuple[int, ...]
NCHW = (0, 3, 1, 2)


class Value(NamedTuple):
    """A JAX value. Its ONNX tensor is `value.transpose(order)`, so NHWC maps can stay NCHW from end to end."""

    tensor: str | np.ndarray  # a name, or a constant
    shape: tuple[Any, ...]  # in JAX's order, with 1 along axes that are yet to be broadcast
    order: Order

    @classmethod
    def of(cls, tensor: str | np.ndarray, shape: Sequence[Any]) -> Value:
        return cls(tensor, tuple(shape), tuple(range(len(shape))))

    @property
    def constant(self) -> bool:
        return not isinstance(self.tensor, str)

    @property
    def scalar(self) -> float | None:
        return None if isinstance(self.tensor, str) or self.tensor.size != 1 else self.tensor.item()

    def stored(self, per_axis: Sequence[Any]) -> list[Any]:
        """Something given for each of JAX's axes, in the tensor's order."""
        return [per_axis[axis] for axis in self.order]


class Node(NamedTuple):
    op: str
    inputs: tuple[Any, ...]  # names or constants
    attributes: dict[str, Any]
    outputs: tuple[str, ...]


def integers(values: Sequence[Any]) -> np.ndarray:
    """Sizes or axes. The one size that depends on the batch becomes -1."""
    return np.array([-1 if value and value % BATCH == 0 else value for value in values], np.int64)


class Builder:
    def __init__(self, input_name: str) -> None:
        self.input_name = input_name
        self.makers: dict[str, Node] = {}

    def add_multiple(self, op: str, count: int, *inputs: Any, **attributes: Any) -> tuple[str, ...]:
        node = Node(op, inputs, attributes, tuple(f"{op}_{len(self.makers) + index}" for index in range(count)))
        self.makers |= dict.fromkeys(node.outputs, node)
        return node.outputs

    def add(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.add_multiple(op, 1, *inputs, **attributes)[0]

    def maker(self, tensor: Any, op: str) -> Node | None:
        """The node that makes a tensor, if it is an `op`."""
        node = self.makers.get(tensor) if isinstance(tensor, str) else None
        return node if node and node.op == op else None

    def tensor(self, value: Value, order: Order | None = None) -> Any:
        """The value's tensor with its axes in `order`; by default JAX's."""
        order = tuple(range(len(value.shape))) if order is None else order
        if order == value.order or not value.shape:
            return value.tensor
        permutation = [value.order.index(axis) for axis in order]
        if isinstance(value.tensor, str):
            return self.add("Transpose", value.tensor, perm=permutation)
        return value.tensor.transpose(permutation)

    def expanded(self, value: Value, shape: Sequence[Any]) -> Value:
        if value.shape == tuple(shape):
            return value
        sizes = integers(value.stored(shape))
        batch = [self.add("Shape", self.input_name, end=1) if size < 0 else size[None] for size in sizes]
        return Value(self.add("Expand", value.tensor, self.add("Concat", *batch, axis=0)), tuple(shape), value.order)

    def model(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[tuple[str, onnx.ValueInfoProto]]
    ) -> onnx.ModelProto:
        """The nodes that the outputs depend on."""
        needed, nodes = {tensor for tensor, _ in outputs}, []
        constants: list[onnx.TensorProto] = []

        def name(tensor: Any) -> str:
            if isinstance(tensor, str):
                needed.add(tensor)
                return tensor
            constants.append(numpy_helper.from_array(np.array(tensor, order="C"), f"constant_{len(constants)}"))
            return constants[-1].name

        for tensor, node in reversed(self.makers.items()):
            if tensor == node.outputs[0] and needed.intersection(node.outputs):
                nodes.append(
                    helper.make_node(node.op, list(map(name, node.inputs)), node.outputs, tensor, **node.attributes)
                )
        nodes = nodes[::-1] + [helper.make_node("Identity", [tensor], [info.name]) for tensor, info in outputs]
        graph = helper.make_graph(nodes, "darknet", inputs, [info for _, info in outputs], constants)
        return helper.make_model(
            graph, producer_name="jdarknet", opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8
        )
