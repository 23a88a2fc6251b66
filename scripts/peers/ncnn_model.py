"""A Darknet network in ncnn's .param and .bin files."""

import collections
from pathlib import Path
from typing import Any

import numpy as np

from peers.model import folded, pool_geometry

_FUSED = {"linear": "", "relu": " 9=1", "leaky": " 9=2 -23310=1,0.1", "logistic": " 9=4", "mish": " 9=5"}


def _operator(layer: dict[str, Any], blobs: list[np.ndarray]) -> tuple[str, str]:
    kind = layer["kind"]
    if kind == "convolutional":
        weights, biases = folded(layer)
        blobs += [np.zeros(1), weights.transpose(3, 2, 0, 1), biases]  # the zero marks float32
        padding = layer["size"] // 2 if layer["pad"] else layer["padding"]
        options = f"0={len(biases)} 1={layer['size']} 3={layer['stride']} 4={padding} 5=1 6={weights.size}"
        options += _FUSED[layer["activation"]]
        return (
            ("ConvolutionDepthWise", f"{options} 7={layer['groups']}")
            if layer["groups"] > 1
            else ("Convolution", options)
        )
    if kind == "maxpool":
        size, before, after = pool_geometry(layer)
        return "Pooling", f"0=0 1={size} 2={layer['stride']} 3={before} 13={before} 14={after} 15={after} 5=1"
    if kind == "route" and layer["groups"] > 1:
        first, count = layer["group_id"] * layer["shape"][2], layer["shape"][2]
        return "Crop", f"-23309=1,{first} -23310=1,{first + count} -23311=1,0"
    if kind == "route" and len(layer["sources"]) > 1:
        return "Concat", "0=0"
    if kind == "shortcut" and layer["activation"] == "linear" and len(set(layer["inputs"])) == 1:
        return "Eltwise", "0=1"
    if kind == "upsample":
        return "Interp", f"0=1 1={layer['stride']:.1f} 2={layer['stride']:.1f}"
    return {"avgpool": ("Pooling", "0=1 4=1"), **dict.fromkeys(("route", "dropout", "yolo"), ("Noop", ""))}[kind]


def write_ncnn(layers: list[dict[str, Any]], ends: list[int], folder: Path) -> list[str]:
    """Returns the names of the outputs. The input is "x"."""
    readers = collections.Counter([*(source for layer in layers for source in layer["sources"]), *ends])
    lines, blobs, copies = ["Input input 0 1 x"], [], {-1: ["x"]}
    for index, layer in enumerate(layers):
        operator, options = _operator(layer, blobs)
        inputs = [copies[source].pop() for source in layer["sources"]]
        lines.append(f"{operator} layer{index} {len(inputs)} 1 {' '.join(inputs)} y{index} {options}")
        copies[index] = [f"y{index}"]
        if readers[index] > 1:  # a blob has one reader
            copies[index] = [f"y{index}_{n}" for n in range(readers[index])]
            lines.append(f"Split split{index} 1 {readers[index]} y{index} {' '.join(copies[index])}")
    count = sum(int(line.split()[3]) for line in lines)
    (folder / "net.param").write_text("\n".join(["7767517", f"{len(lines)} {count}", *lines, ""]))
    (folder / "net.bin").write_bytes(b"".join(blob.astype("<f4").tobytes() for blob in blobs))
    return [copies[index].pop() for index in ends]
