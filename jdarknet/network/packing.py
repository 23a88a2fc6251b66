"""A network's arrays, to and from packed files, where a binary weight takes one bit and an int8 one a byte."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jdarknet import ops
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike
from jdarknet.formats.packed import Packed, read_packed, write_packed
from jdarknet.layers.affine import ROLLING_BATCHES
from jdarknet.layers.base import Layer, Slot
from jdarknet.layers.int8 import may_be_int8
from jdarknet.network.graph import Network, Node
from jdarknet.network.variables import Params, State, assemble, images_seen, lookup, stored_slots
from jdarknet.ops import int8
from jdarknet.ops.binary import filter_magnitudes


def _layout(net: Network) -> str:
    """A digest of the shapes of the arrays, in order, and of which are binary or int8."""
    arrays = json.dumps([(slot.shape, "int8" if slot.int8 else slot.binary) for _, _, slot in stored_slots(net)])
    return hashlib.sha256(arrays.encode()).hexdigest()[:16]


def _switches(net: Network) -> dict[str, list[int]]:
    """For each key that `quantize` changes, the layers in which it is on."""
    keys = "int8", "int8_weights", "batch_normalize"
    return {key: [index for index, layer in enumerate(net.layers) if getattr(layer, key, False)] for key in keys}


def as_packed(layers: Sequence[Layer], description: Mapping[str, Any]) -> list[Layer]:
    """A cfg's layers, as `quantize` left them: with 8 bits where the file has them, and batch norm where it remains."""

    def changed(index: int, layer: Layer) -> Layer:
        if not may_be_int8(layer):
            return layer
        is_on = {key: index in indices for key, indices in description["on"].items()}
        return dataclasses.replace(
            layer,
            int8=layer.int8 or is_on["int8"],
            int8_weights=layer.int8_weights or is_on["int8_weights"],
            batch_normalize=layer.batch_normalize and is_on["batch_normalize"],
        )

    return list(itertools.starmap(changed, enumerate(layers)) if "on" in description else layers)


def save_packed(net: Network, params: Params, state: State, path: PathLike) -> None:
    """Writes a file for inference, in which a binary or int8 filter is its signs or levels, and its one magnitude.

    Args:
        net: a network with binary or int8 layers.
        params: from `load`, `quantize` or a run.
        state: likewise.
        path: the file, which `load` takes in place of weights.

    Example:
        >>> binary = jd.Network(jd.Settings(inputs=64), [jd.layers.Connected(output=8, xnor=True)])
        >>> jd.save_packed(binary, *jd.init(binary, key), "binary.packed")
    """
    if net.binarizer.weights is not ops.binarize_weights:
        raise DarknetError("only weights binarised by Darknet's rule can be packed")
    floats, levels, signs = [], [np.zeros(0, np.int8)], [np.zeros(0, bool)]
    for node, name, slot in stored_slots(net):
        array: Any = np.asarray(lookup(params, state, node, name))
        if slot.binary:
            floats.append(filter_magnitudes(array))
            signs.append(array.ravel() > 0)
        elif slot.int8:
            floats.append(int8.filter_peaks(array))
            levels.append(np.nan_to_num(int8.weight_levels(array)).astype(np.int8).ravel())
        else:
            floats.append(array.ravel())
    if len(levels) == len(signs) == 1:
        raise DarknetError("the network has no binary, xnor or int8 layer, so there is nothing to pack; try `quantize`")
    description = {"dialect": net.dialect, "seen": images_seen(state), "layout": _layout(net), "on": _switches(net)}
    write_packed(path, Packed(description, np.concatenate(floats), np.concatenate(levels), np.concatenate(signs)))


def unpack(net: Network, path: PathLike) -> tuple[Params, State]:
    description, floats, levels, signs = read_packed(path)
    if description["layout"] != _layout(net):
        raise DarknetError(f"{path}: was packed for another cfg: the shapes, or the binary or int8 layers, differ")

    def value(node: Node, name: str, slot: Slot) -> Any:
        nonlocal floats, levels, signs
        if slot.role == "counter":
            return np.array(ROLLING_BATCHES, np.float32)
        array: Any
        own: Any
        array, floats = np.split(floats, [slot.shape[-1] if slot.binary or slot.int8 else slot.size])
        if slot.binary:
            positive, signs = np.split(signs, [slot.size])
            return np.where(positive.reshape(slot.shape), array, -array)
        if slot.int8:
            own, levels = levels[: slot.size].astype(np.float32), levels[slot.size :]
            return int8.from_levels(own.reshape(slot.shape), array)
        return array.reshape(slot.shape)

    return assemble(net, value, description["seen"])
