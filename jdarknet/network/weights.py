"""A network's arrays, to and from .weights files."""

import contextlib
import dataclasses
import itertools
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
from jdarknet.network.damage import warn_of_damage, warn_of_zero_tail
from jdarknet.network.graph import Network, Node
from jdarknet.network.heads import with_quiet_heads
from jdarknet.network.packing import unpack
from jdarknet.network.variables import Params, State, assemble, check_shapes, images_seen, init, lookup, stored_slots
from jdarknet.ops.arrays import AnyArray, Key

_STATISTICS = ("scales", "rolling_mean", "rolling_variance", "rolling_batches")


def _file_axes(slot: Slot, version: Version) -> tuple[int, ...]:
    return (version.transposed and slot.old_file_axes) or slot.file_axes or tuple(range(len(slot.shape)))


class _Reader:
    """Takes arrays from a file in order, as views."""

    def __init__(self, file: WeightsFile, count: int, range_floats: int) -> None:
        self.floats, self._ranges = np.split(file.read(count), [count - range_floats])
        self.version = file.version

    def take(self, slot: Slot) -> np.ndarray:
        if slot.role == "counter":
            return np.array(ROLLING_BATCHES, np.float32)  # loaded statistics are warm
        if slot.role == "range":
            stored, self._ranges = np.split(self._ranges, [slot.size])
            return stored
        axes = _file_axes(slot, self.version)
        stored, self.floats = self.floats[: slot.size], self.floats[slot.size :]
        return stored.reshape([slot.shape[axis] for axis in axes]).transpose(np.argsort(axes).tolist())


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


def is_complete(net: Network, file: WeightsFile) -> bool:
    """Whether it has all of Darknet's arrays, with or without the ranges."""
    return _expected_size(net, _with_its_header(net, file)) - file.size in (0, 4 * net.range_floats)


def read_weights(net: Network, path: PathLike) -> tuple[Params, State]:
    """The arrays of a file that fills the network exactly, in NumPy."""
    if is_packed(path):
        params, state = unpack(net, path)
        warn_of_damage(path, net.nodes, params, state)
        return params, state
    file = _with_its_header(net, open_weights(path))
    if not is_complete(net, file):
        raise _misfit(net, file)
    if file.floats < net.floats:
        raise DarknetError(
            f"{path}: has no ranges for the cfg's int8=1 layers. Train from it with `clear=True`, "
            "or quantize it without that key"
        )
    reader = _Reader(file, net.floats, net.range_floats)
    floats = reader.floats  # all of them: the reader keeps only those not yet taken
    params, state = assemble(net, lambda node, name, slot: reader.take(slot), file.seen)
    if not warn_of_damage(path, net.nodes, params, state):
        warn_of_zero_tail(path, floats)
    return params, state


def save_weights(net: Network, params: Params, state: State, path: PathLike) -> None:
    """Writes a .weights file that Darknet reads, with the header of the network's dialect.

    Args:
        net: the network.
        params: from `init`, `load` or a run.
        state: likewise.
        path: the file.

    Example:
        >>> jd.save_weights(net, params, state, "copy.weights")
    """
    check_shapes(net, params, state)
    seen, version = images_seen(state), net.version or net.rules.version
    if seen >> 32 and version.header.size < net.rules.version.header.size:
        version = net.rules.version

    stored = sorted(stored_slots(net), key=lambda each: each[2].role == "range")
    arrays = (
        np.asarray(lookup(params, state, node, name)).transpose(_file_axes(slot, version))
        for node, name, slot in stored
    )
    write_weights(path, version, seen, arrays)


class Backbone(NamedTuple):
    params: Params
    state: State
    filled: list[int]  # the layers that were loaded


def load_backbone(net: Network, weights: PathLike, key: Key, source: Network | None = None) -> Backbone:
    """Fills what a weights file can, and initialises the rest.

    A fresh layer that feeds a detection head gets a hundredth of its random weights and a low bias for objectness, so
    that training starts from the anchors, and from no objects.

    Args:
        net: the network to fill. Its `dontload` and `dontloadscales` are honoured.
        weights: a complete file, or one that ends between two layers, such as yolov4-tiny.conv.29.
        key: for the layers left over.
        source: the network that the file was written for, if it is another. Every layer that has the same place
            and shapes in both is kept, and the count of images seen starts again.

    Returns:
        The params, the state, and the indices of the layers that were filled.

    Example:
        >>> params, state, filled = jd.load_backbone(net, weights, key)
    """
    if is_packed(weights):
        raise DarknetError(f"{weights}: a packed file has lost the real weights, and cannot be trained further")
    file = _with_its_header(source or net, open_weights(weights))
    found = _leading_layers(source or _as_written(net, file), file)

    def fits(ours: Node, theirs: Node) -> bool:
        is_wanted = ours.name in found and not ours.layer.dontload
        return is_wanted and bool(theirs.slots) and _shapes(theirs).items() <= _shapes(ours).items()

    filled = [index for index, pair in enumerate(zip(net.nodes, (source or net).nodes)) if fits(*pair)]
    kept, fresh = {net.nodes[index].name for index in filled}, init(net, key)

    def value(node: Node, name: str, slot: Slot) -> AnyArray:
        if node.name in kept and name in found[node.name]:
            return found[node.name][name]
        return lookup(*fresh, node, name)

    params, state = assemble(net, value, 0 if source else file.seen)
    warn_of_damage(weights, [net.nodes[index] for index in filled], params, state)
    return Backbone(with_quiet_heads(net, jax.device_put(params), filled), jax.device_put(state), filled)


def _as_written(net: Network, file: WeightsFile) -> Network:
    """The header of a backbone does not choose the dialect, but it does say in which order its arrays stand."""
    theirs = dialect_of(file.version)
    if theirs == net.rules or is_complete(net, file):
        return net
    with contextlib.suppress(DarknetError):  # then that fork cannot have written it
        return dataclasses.replace(net, dialect=theirs.name)
    return net


def _shapes(node: Node) -> dict[str, tuple[int, ...]]:
    return {name: slot.shape for name, slot in node.slots.items() if slot.role != "range"}


def _leading_layers(net: Network, file: WeightsFile) -> dict[str, dict[str, np.ndarray]]:
    """The arrays of the layers that the file reaches. As in Darknet, what is not loaded takes no bytes."""
    reached, count, skipped = {}, 0, False
    has_ranges = file.floats == net.floats and not any(each.dontload or each.dontloadscales for each in net.layers)
    for node in net.nodes:
        held = {name: slot for name, slot in node.slots.items() if slot.role != "range" or has_ranges}
        skip = _STATISTICS if node.layer.dontloadscales else ()
        slots = {} if node.layer.dontload else {name: slot for name, slot in held.items() if name not in skip}
        skipped |= slots != held
        if count + stored_size(slots) > file.floats:
            break
        if slots:
            reached[node.name], count = slots, count + stored_size(slots)
    if not reached or (file.size - file.start) % 4 or (count < file.floats and not skipped):
        raise DarknetError(f"{_misfit(net, file)}. To keep the layers that fit, give its network as `source`")
    reader = _Reader(file, count, net.range_floats * has_ranges)
    return {layer: {name: reader.take(slot) for name, slot in slots.items()} for layer, slots in reached.items()}
