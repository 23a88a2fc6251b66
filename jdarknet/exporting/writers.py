"""For each format, what its files hold for a function of a batch of images."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jdarknet.exporting.extras import imports_for
from jdarknet.layers.base import Shape
from jdarknet.ops.arrays import Array, Examples

if TYPE_CHECKING:
    import onnx


class Source(NamedTuple):
    function: Callable[[Examples], Sequence[Array]]
    planes: Shape  # of one image: C, H, W
    outputs: list[str]
    metadata: dict[str, str]

    def as_onnx(self) -> onnx.ModelProto:
        with imports_for("ONNX"):
            from onnx import helper

            from jdarknet.exporting.onnx.translate import to_onnx

        model = to_onnx(self.function, self.planes, "images", self.outputs)
        helper.set_model_props(model, self.metadata)
        return model


def _onnx(source: Source) -> Sequence[bytes]:
    return [source.as_onnx().SerializeToString()]


def half_onnx(source: Source) -> Sequence[bytes]:
    model = source.as_onnx()
    from jdarknet.exporting.onnx.half import to_half

    to_half(model)
    return [model.SerializeToString()]


def _stablehlo(source: Source) -> Sequence[bytes]:
    example = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *source.planes), np.float32)
    return [bytes(jax.export.export(jax.jit(source.function), platforms=("cpu", "cuda"))(example).serialize())]


def _ncnn(source: Source) -> Sequence[bytes]:
    with imports_for("ncnn"):
        from jdarknet.exporting.ncnn import to_ncnn
        from jdarknet.exporting.onnx.single import for_one_image

    return to_ncnn(for_one_image(source.as_onnx()))


def _litert(source: Source) -> Sequence[bytes]:
    with imports_for("LiteRT"):
        from jdarknet.exporting.litert.operators import to_litert
        from jdarknet.exporting.onnx.single import for_one_image

    return [to_litert(for_one_image(source.as_onnx()))]


WRITERS = {"ONNX": _onnx, "StableHLO": _stablehlo, "ncnn": _ncnn, "LiteRT": _litert}
