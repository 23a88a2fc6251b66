"""One of our ONNX graphs for a single image, with every shape known. Other formats are written from this."""

import collections
import itertools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from jdarknet.exporting.onnx.builder import Node, integers
from jdarknet.formats.errors import DarknetError
from jdarknet.layers.base import Shape


def not_covered(kind: str, what: str) -> DarknetError:
    return DarknetError(f"{kind} export does not cover this network, which uses {what}; export it as .onnx")


class Graph(NamedTuple):
    input: str
    outputs: list[str]
    nodes: list[Node]  # constant inputs are arrays, and a `Split` is several of `Slice`
    shapes: dict[str, Shape]

    def readers(self) -> collections.Counter[str]:
        return collections.Counter(each for node in self.nodes for each in node.inputs if isinstance(each, str))

    def require(self, kind: str, operators: Collection[str]) -> None:
        if unknown := sorted({node.op for node in self.nodes}.difference(operators)):
            raise not_covered(kind, ", ".join(f"`{op}`" for op in unknown))


def _shapes(model: onnx.ModelProto) -> dict[str, Shape]:
    single = onnx.ModelProto()
    single.CopyFrom(model)
    for info in *single.graph.input, *single.graph.output:
        info.type.tensor_type.shape.dim[0].dim_value = 1
    graph = onnx.shape_inference.infer_shapes(single, data_prop=True).graph
    described = *graph.input, *graph.value_info, *graph.output
    return {info.name: tuple(dim.dim_value for dim in info.type.tensor_type.shape.dim) for info in described}


def _slices(split: Node) -> Iterator[Node]:
    tensor, sizes = split.inputs
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    for output, (start, end) in zip(split.outputs, bounds):
        where = (integers([number]) for number in (start, end, split.attributes["axis"], 1))
        yield Node("Slice", (tensor, *where), {}, (output,))


def for_one_image(model: onnx.ModelProto) -> Graph:
    constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    nodes: list[Node] = []
    for each in model.graph.node:
        inputs = tuple(constants.get(name, name) for name in each.input if name)
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in each.attribute}
        node = Node(each.op_type, inputs, attributes, tuple(each.output))
        if node.op == "Shape":  # only the batch size is ever asked for
            constants[node.outputs[0]] = integers([1])
        elif not any(isinstance(tensor, str) for tensor in inputs):
            results: Any = ReferenceEvaluator(each).run(None, dict(zip(each.input, inputs)))
            constants |= zip(node.outputs, results)
        else:
            nodes += _slices(node) if node.op == "Split" else [node]
    return Graph(model.graph.input[0].name, [info.name for info in model.graph.output], nodes, _shapes(model))
