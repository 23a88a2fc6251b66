"""A network's arrays, to and from packed files, where a binary weight takes one bit."""

import hashlib
import json
from typing import Any

import numpy as np

from jdarknet import ops
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike
from jdarknet.formats.packed import read_packed, write_packed
from jdarknet.layers.affine import ROLLING_BATCHES
from jdarknet.layers.base import Slot
from jdarknet.network.graph import Network, Node
from jdarknet.network.variables import Params, State, assemble, images_seen, lookup
from jdarknet.ops.binary import filter_magnitudes


def _stored(net: Network) -> list[tuple[Node, str, Slot]]:
    return [(node, name, slot) for node in net.nodes for name, slot in node.slots.items() if slot.role != "counter"]


def _layout(net: Network) -> str:
    """A digest of the shapes of the arrays, in order, and of which are binary."""
    arrays = json.dumps([(slot.shape, slot.binary) for _, _, slot in _stored(net)])
    return hashlib.sha256(arrays.encode()).hexdigest()[:16]


def save_packed(net: Network, params: Params, state: State, path: PathLike) -> None:
    """Writes a file for inference, in which each binary filter is its signs and its one magnitude.

    Args:
        net: a network with binary layers.
        params: from `load` or a run.
        state: likewise.
        path: the file, which `load` takes in place of weights.

    Example:
        >>> binary = jd.Network(jd.Settings(inputs=64), [jd.layers.Connected(output=8, xnor=True)])
        >>> jd.save_packed(binary, *jd.init(binary, key), "binary.packed")
    """
    if net.binarizer.weights is not ops.binarize_weights:
        raise DarknetError("only weights binarised by Darknet's rule can be packed")
    floats, signs = [], []
    for node, name, slot in _stored(net):
        array: Any = np.asarray(lookup(params, state, node, name))
        floats.append(filter_magnitudes(array) if slot.binary else array.ravel())
        if slot.binary:
            signs.append(array.ravel() > 0)
    if not signs:
        raise DarknetError("the network has no layer with binary=1 or xnor=1, so there is nothing to pack")
    description = {"dialect": net.dialect, "seen": images_seen(state), "layout": _layout(net)}
    write_packed(path, description, np.concatenate(floats), np.concatenate(signs))


def unpack(net: Network, path: PathLike) -> tuple[Params, State]:
    description, floats, signs = read_packed(path)
    if description["layout"] != _layout(net):
        raise DarknetError(f"{path}: was packed for another cfg: the shapes or the binary layers differ")

    def value(node: Node, name: str, slot: Slot) -> np.ndarray:
        nonlocal floats, signs
        if slot.role == "counter":
            return np.array(ROLLING_BATCHES, np.float32)
        array, floats = np.split(floats, [slot.shape[-1] if slot.binary else slot.size])
        if not slot.binary:
            return array.reshape(slot.shape)
        positive, signs = np.split(signs, [slot.size])
        return np.where(positive.reshape(slot.shape), array, -array)

    return assemble(net, value, description["seen"])
