"""Exported files, each run on the CPU by its own runtime, which is not allowed a lower precision than the file's."""

import contextlib
import ctypes
import io
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jdarknet.exporting.extras import imports_for
from jdarknet.formats.errors import DarknetError
from jdarknet.layers.base import Shape

type Run = Callable[[np.ndarray], Sequence[np.ndarray]]


class Program(NamedTuple):
    planes: Shape  # of one image: C, H, W
    run: Run  # from [batch, C, H, W]


def one_by_one(run: Run) -> Run:
    return lambda x: [np.concatenate(parts) for parts in zip(*(run(np.ascontiguousarray(each[None])) for each in x))]


def _onnxruntime(path: Path) -> Program:
    with imports_for("ONNX"):
        import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (images,) = session.get_inputs()
    return Program(tuple(images.shape[1:]), lambda x: session.run(None, {images.name: x}))


def _openvino(path: Path) -> Program:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report its use over the network
    with imports_for("OpenVINO"):
        import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    planes = tuple(size.get_length() for size in list(model.input().partial_shape)[1:])
    return Program(planes, lambda x: model(x).to_tuple())


def _opencv(path: Path) -> Program:
    with imports_for("OpenCV"):
        import cv2
        import onnx

    graph, net = onnx.load(path).graph, cv2.dnn.readNetFromONNX(str(path))  # OpenCV does not tell its input's size
    names = [output.name for output in graph.output]

    def run(x: np.ndarray) -> Sequence[np.ndarray]:
        net.setInput(x)
        return net.forward(names)

    return Program(tuple(size.dim_value for size in graph.input[0].type.tensor_type.shape.dim[1:]), run)


def _stablehlo(path: Path) -> Program:
    exported = jax.export.deserialize(bytearray(path.read_bytes()))
    call = jax.jit(exported.call)
    return Program(exported.in_avals[0].shape[1:], lambda x: jax.device_get(call(x)))


def _ncnn_reader(file: io.BufferedReader) -> Any:
    """Given a path, ncnn would take the start of a longer file, such as another network's, and not say so."""
    import ncnn

    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))

    class Reader(ncnn.DataReader):
        def read(self, capsule: object, size: int) -> int:
            return file.readinto((ctypes.c_char * size).from_address(address(capsule, None)))

    return Reader()


def _ncnn(path: Path, arrays: Path) -> Program:
    with imports_for("ncnn"):
        import ncnn

    net = ncnn.Net()
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    size = re.search(r"(?m)^Input .* 0=(\d+) 1=(\d+) 2=(\d+)", path.read_text("latin-1"))  # the binding hides it
    if not size or net.load_param(str(path)):
        raise ValueError("it is not a whole .param file")
    with arrays.open("rb") as file:
        if net.load_model(_ncnn_reader(file)) or file.read(1):
            raise ValueError(f"{arrays} does not hold the arrays that it lists")

    def extracted(extractor: Any, name: str) -> np.ndarray:
        failed, blob = extractor.extract(name)
        if failed:
            raise ValueError(f"it gives no `{name}`")
        return np.array(blob)[None]

    def run(x: np.ndarray) -> Sequence[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input(net.input_names()[0], ncnn.Mat(x[0]).clone())  # layers may work in place
            return [extracted(extractor, name) for name in net.output_names()]

    return Program(tuple(map(int, size.groups()[::-1])), one_by_one(run))


def _litert(path: Path) -> Program:
    with imports_for("LiteRT"):
        from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=path.read_bytes())
    interpreter.allocate_tensors()
    (images,), outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(x: np.ndarray) -> Sequence[np.ndarray]:
        interpreter.set_tensor(images["index"], x.transpose(0, 2, 3, 1))
        interpreter.invoke()
        return [interpreter.get_tensor(output["index"]) for output in outputs]

    _, height, width, channels = images["shape"].tolist()
    return Program((channels, height, width), one_by_one(run))


# By format, or for ONNX also by the name that `-runtime` takes.
_OPENERS: dict[str, Callable[..., Program]] = {
    "ONNX": _onnxruntime,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "opencv": _opencv,
    "StableHLO": _stablehlo,
    "ncnn": _ncnn,
    "LiteRT": _litert,
}


def open_program(runtime: str, files: Sequence[Path], fault: str) -> Program:
    """Whatever goes wrong, now or in a run, is a DarknetError that starts with `fault`."""

    @contextlib.contextmanager
    def reported() -> Iterator[None]:
        try:
            yield
        except DarknetError:
            raise
        except Exception as error:  # the runtimes' errors have no other base in common
            raise DarknetError(f"{fault}: {textwrap.shorten(str(error) or repr(error), 400)}") from None

    with reported():
        program = _OPENERS[runtime](*files)
    return program._replace(run=reported()(program.run))
