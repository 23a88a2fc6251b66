"""A network's arrays, to and from .weights files."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike
from jdarknet.formats.packed import is_packed
from jdarknet.formats.weights import Version, WeightsFile, open_weights, write_weights
from jdarknet.layers.affine import ROLLING_BATCHES
from jdarknet.layers.base import Slot, stored_size
from jdarknet.layers.dialect import dialect_of
from jdarknet.network.cfg import Overrides, read_specs
from jdarknet.network.damage import warn_of_damage, warn_of_zero_tail
from jdarknet.network.graph import Network, Node, fork_of
from jdarknet.network.packing import unpack
from jdarknet.network.variables import Params, State, assemble, check_shapes, images_seen, init, lookup
from jdarknet.ops.arrays import Array

_STATISTICS = ("scales", "rolling_mean", "rolling_variance", "rolling_batches")


def _file_axes(slot: Slot, version: Version) -> tuple[int, ...]:
    return (version.transposed and slot.old_file_axes) or slot.file_axes or tuple(range(len(slot.shape)))


class _Reader:
    """Takes arrays from a file in order, as views."""

    def __init__(self, file: WeightsFile, count: int) -> None:
        self.floats, self.version = file.read(count), file.version

    def take(self, slot: Slot) -> np.ndarray:
        if slot.role == "counter":
            return np.array(ROLLING_BATCHES, np.float32)  # loaded statistics are warm
        axes = _file_axes(slot, self.version)
        stored, self.floats = self.floats[: slot.size], self.floats[slot.size :]
        return stored.reshape([slot.shape[axis] for axis in axes]).transpose(np.argsort(axes))


def _expected_size(net: Network, file: WeightsFile) -> int:
    return file.start + 4 * net.floats


def _with_its_header(net: Network, file: WeightsFile) -> WeightsFile:
    """With a 32-bit build's header, if only that lets the file end between two layers."""
    narrow, ends = file.as_from_32_bits(), itertools.accumulate(stored_size(node.slots) for node in net.nodes)
    return narrow if narrow and narrow.floats in ends else file


def _misfit(net: Network, file: WeightsFile) -> DarknetError:
    expected = _expected_size(net, file)
    cause = "cut short, a backbone, or" if file.size < expected else "too long, or"
    return DarknetError(
        f"{file.path}: has {file.size:,} bytes ({file.floats:,} floats), but the cfg needs {expected:,} bytes "
        f"({net.floats:,} floats): it is {cause} for another cfg"
    )


def network_for(cfg: PathLike, file: WeightsFile, dialect: str | None, overrides: Overrides | None) -> Network:
    """Reads a cfg in the dialect asked for, else that of its keys, else that of a complete file's header."""
    settings, layers = read_specs(cfg, overrides)
    implied = fork_of([settings, *layers]) or dialect_of(file.version)
    net = Network(settings, layers, dialect or implied.name)
    if file.size != _expected_size(net, _with_its_header(net, file)):
        return Network(settings, layers, dialect or "")
    return dataclasses.replace(net, version=file.version) if net.rules == implied else net


def load_on_host(
    cfg: PathLike, weights: PathLike, dialect: str | None = None, overrides: Overrides | None = None
) -> tuple[Network, Params, State]:
    """`load`, with NumPy arrays."""
    if is_packed(weights):
        net, params, state = unpack(cfg, weights, dialect, overrides)
        warn_of_damage(weights, net.nodes, params, state)
        return net, params, state
    file = open_weights(weights)
    net = network_for(cfg, file, dialect, overrides)
    file = _with_its_header(net, file)
    if file.size != _expected_size(net, file):
        raise _misfit(net, file)
    reader = _Reader(file, net.floats)
    floats = reader.floats  # all of them: the reader keeps only those not yet taken
    params, state = assemble(net, lambda node, name, slot: reader.take(slot), file.seen)
    if not warn_of_damage(weights, net.nodes, params, state):
        warn_of_zero_tail(weights, floats)
    return net, params, state


def load(
    cfg: PathLike, weights: PathLike, dialect: str | None = None, overrides: Overrides | None = None
) -> tuple[Network, Params, State]:
    """Reads a cfg and a .weights or packed file, which must fill the network exactly.

    `dialect` and `overrides` are as for `load_cfg`, except that the file's header decides where the cfg does not.
    """
    net, params, state = load_on_host(cfg, weights, dialect, overrides)
    return net, jax.device_put(params), jax.device_put(state)


def save_weights(net: Network, params: Params, state: State, path: PathLike) -> None:
    """Writes a .weights file that Darknet reads, with the header of the network's dialect."""
    check_shapes(net, params, state)
    seen, version = images_seen(state), net.version or net.rules.version
    if seen >> 32 and version.header.size < net.rules.version.header.size:
        version = net.rules.version

    def arrays() -> Iterator[np.ndarray]:
        for node in net.nodes:
            for name, slot in node.slots.items():
                if slot.role != "counter":
                    yield np.asarray(lookup(params, state, node, name)).transpose(_file_axes(slot, version))

    write_weights(path, version, seen, arrays())


class Backbone(NamedTuple):
    params: Params
    state: State
    filled: list[int]  # the layers that were loaded


def load_backbone(net: Network, weights: PathLike, key: Array, source: Network | None = None) -> Backbone:
    """Fills what a weights file can, and initialises the rest.

    Args:
        net: the network to fill. Its `dontload` and `dontloadscales` are honoured.
        weights: a complete file, or one that ends between two layers, such as yolov4-tiny.conv.29.
        key: for the layers left over.
        source: the network that the file was written for, if it is another. Every layer that has the same place
            and shapes in both is kept, and the count of images seen starts again.
    """
    if is_packed(weights):
        raise DarknetError(f"{weights}: a packed file has lost the real weights, and cannot be trained further")
    file = _with_its_header(source or net, open_weights(weights))
    found = _leading_layers(source or _as_written(net, file), file)
    filled = [
        index
        for index, (ours, theirs) in enumerate(zip(net.nodes, (source or net).nodes))
        if ours.name in found
        and not ours.layer.dontload
        and _shapes(theirs).items() <= _shapes(ours).items()
        and theirs.slots
    ]
    kept, fresh = {net.nodes[index].name for index in filled}, init(net, key)

    def value(node: Node, name: str, slot: Slot) -> Array:
        return found[node.name][name] if node.name in kept and name in found[node.name] else lookup(*fresh, node, name)

    params, state = assemble(net, value, 0 if source else file.seen)
    warn_of_damage(weights, [net.nodes[index] for index in filled], params, state)
    return Backbone(jax.device_put(params), jax.device_put(state), filled)


def _as_written(net: Network, file: WeightsFile) -> Network:
    """The header of a backbone does not choose the dialect, but it does say in which order its arrays stand."""
    theirs = dialect_of(file.version)
    if theirs == net.rules or file.size == _expected_size(net, file):
        return net
    with contextlib.suppress(DarknetError):  # then that fork cannot have written it
        return dataclasses.replace(net, dialect=theirs.name)
    return net


def _shapes(node: Node) -> dict[str, tuple[int, ...]]:
    return {name: slot.shape for name, slot in node.slots.items()}


def _leading_layers(net: Network, file: WeightsFile) -> dict[str, dict[str, np.ndarray]]:
    """The arrays of the layers that the file reaches. As in Darknet, what is not loaded takes no bytes."""
    reached, count, skipped = {}, 0, False
    for node in net.nodes:
        skip = _STATISTICS if node.layer.dontloadscales else ()
        slots = {} if node.layer.dontload else {name: slot for name, slot in node.slots.items() if name not in skip}
        skipped |= slots != node.slots
        if count + stored_size(slots) > file.floats:
            break
        if slots:
            reached[node.name], count = slots, count + stored_size(slots)
    if not reached or (file.size - file.start) % 4 or (count < file.floats and not skipped):
        raise DarknetError(f"{_misfit(net, file)}. To keep the layers that fit, name its cfg with -weights_cfg")
    reader = _Reader(file, count)
    return {layer: {name: reader.take(slot) for name, slot in slots.items()} for layer, slots in reached.items()}
