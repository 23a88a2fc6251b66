"""Darknet's tools for weights, on NumPy arrays."""

import collections
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jdarknet.formats.errors import DarknetError, warn
from jdarknet.layers import Connected, Convolutional, Gru
from jdarknet.layers.affine import folded
from jdarknet.layers.base import Layer, Slot
from jdarknet.network.graph import Network, Node
from jdarknet.network.variables import Params, State, assemble, images_seen, lookup
from jdarknet.ops.arrays import AnyArray
from jdarknet.ops.sweeps import per_channel

type Model = tuple[Network, Params, State]


def average(net: Network, models: Iterable[tuple[Params, State]]) -> tuple[Params, State]:
    """The mean of every array, with the first model's count of images. It holds one model at a time."""
    totals: dict[tuple[str, str], np.ndarray] = collections.defaultdict(lambda: np.zeros(()))
    seen = []
    for params, state in models:
        seen.append(images_seen(state))
        for node in net.nodes:
            for name in node.slots:
                totals[node.name, name] = totals[node.name, name] + np.asarray(lookup(params, state, node, name))
    return assemble(net, lambda node, name, _: (totals[node.name, name] / len(seen)).astype(np.float32), seen[0])


def _normalizing(net: Network, wanted: bool, where: Callable[[Layer], bool]) -> Network:
    def changed(layer: Any) -> Layer:
        return dataclasses.replace(layer, batch_normalize=wanted) if where(layer) else layer

    return dataclasses.replace(net, layers=[changed(layer) for layer in net.layers])


def _has_foldable_norm(layer: Layer) -> bool:
    return isinstance(layer, Convolutional | Connected | Gru)


def without_batch_norm(
    net: Network, params: Params, state: State, where: Callable[[Layer], bool] = _has_foldable_norm
) -> Model:
    """Computes the same."""
    edited = _normalizing(net, False, where)

    def value(node: Node, name: str, slot: Slot) -> AnyArray:
        arrays = params.get(node.name, {}) | state.get(node.name, {})
        sublayer = name.removesuffix(short_name := name.rpartition(".")[2])
        if f"{sublayer}scales" in node.slots or f"{sublayer}scales" not in arrays:
            return arrays[name]
        own = {key.removeprefix(sublayer): array for key, array in arrays.items() if key.startswith(sublayer)}
        scale, shift = folded(own, own["biases"])
        return {"biases": shift, "weights": own["weights"] * per_channel(scale, own["weights"])}.get(
            short_name, arrays[name]
        )

    return edited, *assemble(edited, value, images_seen(state))


def with_batch_norm(net: Network, params: Params, state: State) -> Model:
    """As in Darknet, the new statistics are zero, and mean nothing until training has filled them."""
    edited = _normalizing(net, True, lambda layer: isinstance(layer, Convolutional | Connected))

    def value(node: Node, name: str, slot: Slot) -> AnyArray:
        arrays = params.get(node.name, {}) | state.get(node.name, {})
        return arrays[name] if name in arrays else np.full(slot.shape, name == "scales", np.float32)

    return edited, *assemble(edited, value, images_seen(state))


def _first_convolution(net: Network) -> Node:
    node = next((node for node in net.nodes if isinstance(node.layer, Convolutional)), None)
    if node is None or node.slots["weights"].shape[2] != 3:
        raise DarknetError("this needs a network whose first convolution takes three channels")
    return node


def with_red_and_blue_swapped(net: Network, params: Params, state: State) -> Model:
    name = _first_convolution(net).name
    return net, params | {name: params[name] | {"weights": params[name]["weights"][:, :, ::-1]}}, state


def rescaled(net: Network, params: Params, state: State) -> Model:
    """Makes the first convolution compute from x what it did from 2x - 1."""
    name = _first_convolution(net).name
    own = params[name]
    if "scales" in own:
        warn(f"{name} has batch norm, which Darknet's rescale ignores; `denormalize` first to keep what it computes")
    changes = {"weights": 2 * own["weights"], "biases": own["biases"] - own["weights"].sum((0, 1, 2))}
    return net, params | {name: own | changes}, state
