"""A network: a frozen, hashable description with no arrays in it."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jdarknet import ops
from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.tree import Tree
from jdarknet.formats.weights import Version
from jdarknet.layers.base import Layer, Shape, SizeMismatch, Slot, stored_size
from jdarknet.layers.dialect import ALEXEYAB, DIALECTS, Dialect
from jdarknet.layers.head import DetectionHead
from jdarknet.layers.keys import Spec
from jdarknet.layers.softmax import Softmax
from jdarknet.network.settings import Settings

INPUT = -1  # the index that stands for the network's input


class Node(NamedTuple):
    """A layer in its place."""

    layer: Layer
    name: str  # its key in params and state, or that of the layer whose arrays it shares
    sources: tuple[int, ...]
    inputs: tuple[Shape, ...]  # as the layer takes them
    shape: Shape
    slots: dict[str, Slot]  # the arrays that it owns


def choose_dialect(specs: Iterable[Spec], asked: str | None, of_weights: Dialect | None = None) -> str:
    """The one asked for; else the fork whose keys or sections alone are used; else the weights'; else AlexeyAB's."""
    forks = set().union(*(spec.forks() for spec in specs))
    of_keys = forks.pop() if len(forks) == 1 else None
    return asked or (of_keys or of_weights or ALEXEYAB).name


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Network:
    """Settings and layers, checked against each other.

    Args:
        settings: the [net] section.
        layers: specs from `jdarknet.layers`.
        dialect: "pjreddie" or "alexeyab". By default, the fork whose keys alone the layers use, or else AlexeyAB's.
        binarizer: replaces what binary layers compute.
        version: the header of the weights file that it was loaded with, so that saving gives the same bytes.
        class_names: for results. `load_cfg` takes them from NAME.names, if that lies beside NAME.cfg.

    Example:
        >>> layers = [jd.layers.Connected(output=3, activation="linear"), jd.layers.Softmax()]
        >>> jd.Network(jd.Settings(inputs=4), layers).floats
        15
    """

    settings: Settings
    layers: Sequence[Layer]
    dialect: str = ""
    binarizer: ops.Binarizer = ops.Binarizer()  # noqa: RUF009, a tuple
    version: Version | None = dataclasses.field(default=None, compare=False, repr=False)
    class_names: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        object.__setattr__(self, "dialect", choose_dialect([self.settings, *self.layers], self.dialect))
        if self.dialect not in DIALECTS:
            raise DarknetError(f"unknown dialect {self.dialect!r}; choose from {', '.join(DIALECTS)}")
        if not 1 <= len(self.layers) <= limits.LAYERS:
            raise self.settings.fault(f"a network has from 1 to {limits.LAYERS:,} layers, not {len(self.layers):,}")
        _ = self.nodes

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple:
        return Network, (self.settings, self.layers, self.dialect, self.binarizer, self.version, self.class_names)

    @functools.cached_property
    def _hash(self) -> int:  # jit asks for it on every call
        return hash((self.settings, self.layers, self.dialect, self.binarizer))

    @property
    def name(self) -> str:
        """That of its cfg, if it has one."""
        origin = self.settings.origin
        return Path(origin.where.rpartition(":")[0]).stem if origin else "net"

    @property
    def rules(self) -> Dialect:
        return DIALECTS[self.dialect]

    @functools.cached_property
    def nodes(self) -> tuple[Node, ...]:
        return self.nodes_for(self.settings.input_shape)

    @property
    def heads(self) -> list[int]:
        """The layers whose outputs are the network's."""
        return [index for index, layer in enumerate(self.layers) if layer.is_head] or [len(self.layers) - 1]

    @property
    def detection_heads(self) -> list[DetectionHead]:
        return [layer for layer in self.layers if isinstance(layer, DetectionHead)]

    @property
    def class_tree(self) -> Tree | None:
        return next((layer.tree for layer in self.layers if isinstance(layer, Softmax)), None)

    @property
    def is_recurrent(self) -> bool:
        return any(layer.is_recurrent for layer in self.layers)

    @property
    def floats(self) -> int:
        """How many numbers its weights file holds."""
        return sum(stored_size(node.slots) for node in self.nodes)

    @property
    def range_floats(self) -> int:
        """How many of those, at its end, are the ranges of int8 layers."""
        return sum(slot.size for node in self.nodes for slot in node.slots.values() if slot.role == "range")

    @property
    def flops(self) -> int:
        """The arithmetic for one image, as Darknet counts it."""
        return sum(node.layer.flops(self.rules, *node.inputs) for node in self.nodes)

    @property
    def frozen_until(self) -> list[float]:
        """For each layer, the first iteration whose gradient reaches it: `stopbackward` halts before its own layer."""
        stops = [math.inf if layer.stopbackward == 1 else layer.stopbackward for layer in self.layers]
        return list(itertools.accumulate(reversed(stops), max))[::-1]

    def is_idle(self, index: int) -> bool:
        """Whether a layer is so frozen that it neither decays nor updates its statistics."""
        return not self.rules.frozen_layers_run and any(later.stopbackward == 1 for later in self.layers[index + 1 :])

    def training_faults(self) -> list[str]:
        faults = [fault for spec in (self.settings, *self.layers) for fault in spec.training_faults()]
        for index, node in enumerate(self.nodes):
            if "input_range" in node.slots and self.is_idle(index):
                faults.append(node.layer.fault("int8=1 cannot find its range in a layer that is frozen", "int8"))
        return list(map(str, faults))

    def in_floats(self) -> Network:
        """The same network with no binary or int8 layer."""
        return dataclasses.replace(self, layers=[layer.in_floats() for layer in self.layers])

    def with_settings(self, **changes: Any) -> Network:
        """The same network, with other keys in [net]."""
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **changes))

    def nodes_for(self, input_shape: Shape) -> tuple[Node, ...]:
        """Places the layers for an input of the given shape."""
        nodes: list[Node] = []
        try:
            for node in self._place(input_shape):
                nodes.append(node)  # the count tells which layer failed
        except SizeMismatch as error:
            layer = self.layers[len(nodes)]
            raise layer.fault(
                f"layer {len(nodes)}, [{layer.sections[0]}]: {error}{self._size_advice(input_shape)}"
            ) from None
        return tuple(nodes)

    def _size_advice(self, shape: Shape) -> str:
        """Names the nearest input size that would work."""
        if len(shape) == 3:
            for multiple in 32, 64, 128:
                height, width = (max(round(n / multiple), 1) * multiple for n in shape[:2])
                with contextlib.suppress(SizeMismatch, DarknetError):
                    list(self._place((height, width, shape[2])))
                    return f"; width={width} and height={height} would work (multiples of {multiple})"
        return ""

    def _place(self, input_shape: Shape) -> Iterator[Node]:
        nodes: list[Node] = []
        shapes, floats = {INPUT: input_shape}, 0
        if math.prod(input_shape) > limits.LAYER_OUTPUT:
            raise self.settings.fault(f"an input of {input_shape} is past the limit of {limits.LAYER_OUTPUT:,} values")
        for index, layer in enumerate(self.layers):
            sources = tuple(_resolve(layer, index, source, INPUT) for source in layer.sources())
            inputs = tuple(_as_taken(shapes[source], layer) for source in sources)
            if isinstance(layer, DetectionHead):
                self._check_head(layer, index, inputs[0][-1])
            shape = shapes[index] = tuple(layer.shape(*inputs))
            name, slots = f"{index:03}_{layer.sections[0]}", layer.slots(self.rules, *inputs)
            if (shared := layer.shares()) is not None:
                owner = nodes[_resolve(layer, index, shared, 0)]
                if owner.layer.slots(self.rules, *owner.inputs) != slots:
                    raise layer.fault(f"its weights differ in shape from those of {owner.name}", layer.sources_key)
                name, slots = owner.name, {}
            floats += sum(slot.size for slot in slots.values())
            if floats > limits.WEIGHTS:
                raise layer.fault(f"with this layer the network passes the limit of {limits.WEIGHTS:,} weights")
            if math.prod(shape) > limits.LAYER_OUTPUT:
                raise layer.fault(f"an output of {shape} is past the limit of {limits.LAYER_OUTPUT:,} values")
            nodes.append(Node(layer, name, sources, inputs, shape, slots))
            yield nodes[-1]

    def feeder(self, head: int) -> tuple[int, str]:
        """The layer that sets the size of a head's input, and its key for that."""
        for index in reversed(range(head)):
            if key := self.layers[index].size_key:
                return index, key
        return head, "channels"

    def _check_head(self, head: DetectionHead, index: int, given: int) -> None:
        if given != (wanted := head.wanted_inputs()):
            feeder, key = self.feeder(index)
            message = f"{key}={given} does not fit classes={head.classes} of the [{head.sections[0]}] that follows"
            raise self.layers[feeder].fault(f"{message}; use {key}={wanted}", key)


def _resolve(layer: Layer, index: int, reference: int, lowest: int) -> int:
    source = index + reference if reference < 0 else reference
    if not lowest <= source < index or (source == INPUT and index > 0):
        raise layer.fault(f"layer {index} refers to layer {source}, which is not an earlier layer", layer.sources_key)
    return source


def _as_taken(shape: Shape, layer: Layer) -> Shape:
    if layer.takes == "vector":
        return (math.prod(shape),)
    return (1, 1, *shape) if layer.takes == "map" and len(shape) == 1 else shape
