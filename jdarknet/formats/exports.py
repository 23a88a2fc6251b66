"""The names of exported files."""

from pathlib import Path

from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, read_start

FORMATS = {".onnx": "ONNX", ".stablehlo": "StableHLO", ".param": "ncnn", ".tflite": "LiteRT"}
NCNN_MAGIC = "7767517"


def format_of(path: PathLike) -> str | None:
    return FORMATS.get(Path(path).suffix.lower())


def files_of(path: PathLike) -> list[Path]:
    """ncnn keeps its arrays in a second file."""
    return [Path(path), Path(path).with_suffix(".bin")] if format_of(path) == "ncnn" else [Path(path)]


def is_ncnn_arrays(path: PathLike) -> bool:
    """They have no header, so only the file beside them tells."""
    return Path(path).suffix == ".bin" and read_start(Path(path).with_suffix(".param")).startswith(NCNN_MAGIC.encode())


def refuse_as_weights(path: PathLike) -> None:
    only = "only `detector map` and `classifier valid` take"
    if kind := format_of(path):
        raise DarknetError(f"{path}: this is an export for {kind}, not a weights file; {only} one")
    if is_ncnn_arrays(path):
        raise DarknetError(f"{path}: this is half of an export for ncnn, not a weights file; {only} its .param")
