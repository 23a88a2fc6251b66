"""A LiteRT model under construction, in the objects of LiteRT's own schema."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import DTypeLike

from jdarknet.exporting.onnx.builder import Order, Value
from jdarknet.layers.base import Shape

type Tensor = str | np.ndarray  # a name, or a constant
_FIRST_VERSIONS = {"BROADCAST_TO": 2}


def int32(values: Any) -> np.ndarray:
    return np.clip(values, -(2**31), 2**31 - 1).astype(np.int32)


class Builder:
    def __init__(self) -> None:
        self.dtypes: dict[str, np.dtype] = {}
        self._indices: dict[str, int] = {}
        self._codes: dict[str, int] = {}
        self._tensors: list[schema.TensorT] = []
        self._operators: list[schema.OperatorT] = []
        self._buffers = [schema.BufferT()]  # the first is empty, for the tensors that are computed

    def declare(self, shape: Sequence[int], dtype: DTypeLike, name: str = "", buffer: int = 0) -> str:
        name = name or f"tensor_{len(self._tensors)}"
        self._indices[name], self.dtypes[name] = len(self._tensors), np.dtype(dtype)
        kind = getattr(schema.TensorType, self.dtypes[name].name.upper())
        self._tensors.append(schema.TensorT(list(shape), kind, buffer, name, hasRank=True))
        return name

    def _named(self, tensor: Tensor) -> str:
        if isinstance(tensor, str):
            return tensor
        self._buffers.append(schema.BufferT(np.frombuffer(tensor.tobytes(), np.uint8)))
        return self.declare(tensor.shape, tensor.dtype, buffer=len(self._buffers) - 1)

    def connect(self, op: str, inputs: Sequence[Tensor], outputs: Sequence[str], options: Any = None) -> None:
        code = self._codes.setdefault(op, len(self._codes))
        taken, given = ([self._indices[self._named(each)] for each in side] for side in (inputs, outputs))
        kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T")) if options else 0
        self._operators.append(schema.OperatorT(code, taken, given, kind, options))

    def add(
        self,
        op: str,
        inputs: Sequence[Tensor],
        shape: Shape,
        order: Order,
        options: Any = None,
        dtype: DTypeLike | None = None,
    ) -> Value:
        """An operator with one result, which by default has the type of its first input."""
        names = list(map(self._named, inputs))
        result = self.declare([shape[axis] for axis in order], dtype or self.dtypes[names[0]])
        self.connect(op, names, [result], options)
        return Value(result, shape, order)

    def tensor(self, value: Value, order: Order) -> Tensor:
        """The value's tensor with its axes in `order`."""
        if order == value.order or not value.shape:
            return value.tensor
        permutation = [value.order.index(axis) for axis in order]
        if isinstance(value.tensor, str):
            return self.add("TRANSPOSE", [value.tensor, int32(permutation)], value.shape, order).tensor
        return value.tensor.transpose(permutation)

    def serialized(self, input_name: str, outputs: dict[str, Tensor]) -> bytes:
        """`outputs` gives each of those tensors its public name."""
        taken = [schema.TensorMapT(input_name, self._indices[input_name])]
        given = [schema.TensorMapT(name, self._indices[self._named(tensor)]) for name, tensor in outputs.items()]
        for each in given:
            self._tensors[each.tensorIndex].name = each.name
        inputs, results = ([each.tensorIndex for each in side] for side in (taken, given))
        graph = schema.SubGraphT(self._tensors, inputs, results, self._operators, "darknet")
        signature = schema.SignatureDefT(taken, given, "serving_default")
        model = schema.ModelT(3, list(map(_code, self._codes)), [graph], "jdarknet", self._buffers)
        model.signatureDefs = [signature]
        buffer = flatbuffers.Builder()
        buffer.Finish(model.Pack(buffer), b"TFL3")
        return bytes(buffer.Output())


def _code(op: str) -> schema.OperatorCodeT:
    """The schema has a one-byte field for the number too, which older runtimes read."""
    number = getattr(schema.BuiltinOperator, op)
    in_a_byte = min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(in_a_byte, version=_FIRST_VERSIONS.get(op, 1), builtinCode=number)
