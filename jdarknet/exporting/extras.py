"""The packages that exports need, and jdarknet does not."""

import contextlib
from collections.abc import Iterator

from jdarknet.formats.errors import DarknetError

_NEEDS = {
    "ONNX": 'the "onnx" extra: pip install onnx onnxruntime',
    "ncnn": 'the "ncnn" extra: pip install onnx ncnn',
    "LiteRT": 'the "litert" extra: pip install onnx ai-edge-litert',
    "OpenVINO": 'the "openvino" extra: pip install openvino',
    "OpenCV": "packages of its own: pip install onnx opencv-python-headless",
}


@contextlib.contextmanager
def imports_for(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise DarknetError(f"{name} needs {_NEEDS[name]} ({error})") from None
