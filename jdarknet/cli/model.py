"""Commands on a model's files: `summary`, `ops`, `export` and `pack`."""

import argparse
from pathlib import Path

from jdarknet.cli import outputs
from jdarknet.cli.inputs import load_model, load_network
from jdarknet.cli.outputs import Outputs
from jdarknet.cli.published import published_names
from jdarknet.formats.datafile import read_names
from jdarknet.formats.exports import files_of
from jdarknet.layers import Connected, Convolutional, Gru, Lstm, Rnn
from jdarknet.layers.base import Shape
from jdarknet.network.graph import Node
from jdarknet.network.packing import save_packed


def _size(shape: Shape) -> str:
    return " x ".join(map(str, (shape[1], shape[0], shape[2]) if len(shape) == 3 else shape))


def _details(index: int, node: Node) -> str:
    given = node.layer.given()
    words = [f"{given['size']}x{given['size']}/{given.get('stride', 1)}"] if "size" in given else []
    words += [name for name in ("binary", "xnor", "int8_weights", "int8") if given.get(name)] + [
        given.get("activation", "")
    ]
    if given.get("groups", 1) > 1:
        words.append(f"groups {given['groups']}")
    if node.sources != (index - 1,):
        words.append("from " + ",".join(map(str, node.sources)))
    return " ".join(filter(None, words))


def summary(arguments: argparse.Namespace) -> None:
    net = load_network(arguments)
    flops = [node.layer.flops(net.rules, *node.inputs) / 1e9 for node in net.nodes]
    print(f"{'':4} {'layer':16}{'':28}{'input':>18}{'output':>20}{'BFLOPs':>9}")
    for index, (node, count) in enumerate(zip(net.nodes, flops)):
        shapes = f"{_size(node.inputs[0]):>18}{_size(node.shape):>20}"
        print(
            f"{index:4} {node.layer.sections[0]:16}{_details(index, node):28}{shapes}{f'{count:9.3f}' if count else ''}"
        )
    print(f"Total BFLOPS {sum(flops):.3f}")
    print(f"{net.floats:,} floats in its weights file ({4 * net.floats / 1e6:.1f} MB); {net.dialect} dialect")


def operations(arguments: argparse.Namespace) -> None:
    net = load_network(arguments)
    counted = (node for node in net.nodes if isinstance(node.layer, Convolutional | Connected | Rnn | Gru | Lstm))
    count = sum(node.layer.flops(net.rules, *node.inputs) for node in counted)
    print(f"Floating Point Operations: {count}\nFloating Point Operations: {count / 1e9:.2f} Bn")


def export(arguments: argparse.Namespace) -> None:
    from jdarknet.exporting.export import export

    names = read_names(arguments.names) if arguments.names else published_names(arguments)
    files = list(map(Outputs(arguments).claim, files_of(arguments.out)))
    error = export(*load_model(arguments), files[0], arguments.nms, arguments.thresh, names, half=arguments.half)
    print(f"Saved {' and '.join(map(str, files))}; it is within {error:.1e} of jdarknet")


def pack(arguments: argparse.Namespace) -> None:
    path = Outputs(arguments).claim(arguments.out, outputs.PACKED)
    save_packed(*load_model(arguments), path)
    print(f"Saved {path}: {path.stat().st_size:,} bytes, from {Path(arguments.weights).stat().st_size:,}")
