"""Comparing an exported graph with jdarknet, a stretch at a time.

Rounding grows with depth, a head's exp and logistic magnify it, and a sign can turn it into a whole other result. So
a stretch is short and ends before any of those, and the next starts from the graph's own values.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jdarknet import ops
from jdarknet.augment.resizing import resize
from jdarknet.formats.errors import DarknetError
from jdarknet.layers.base import Shape
from jdarknet.layers.int8 import Quantizable
from jdarknet.network.graph import INPUT, Network, Node
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import alone
from jdarknet.ops.arrays import Array

_STRETCH = 16  # layers
_HUGE = 1e30  # beyond this all is alike, as each runtime's exp overflows in its own way


class Outputs(NamedTuple):
    maps: Sequence[Array]  # of the `cuts`
    raw: Sequence[Array]  # boxes and scores, or scores
    suppressed: Sequence[Array]  # if NMS is included
    rounded: Mapping[int, Array]  # the input of each int8 layer. Near a tie, runtimes may choose either level


def _ends_in_logistic(node: Node) -> bool:
    """As the layers before `new_coords` heads do."""
    return getattr(node.layer, "activation", "") == "logistic"


def _rounds_input(node: Node) -> bool:
    return isinstance(node.layer, Quantizable) and node.layer.int8


def rounded_inputs(net: Network, state: State, values: Mapping[int, Any]) -> dict[int, Array]:
    nodes = {index: node for index, node in enumerate(net.nodes) if _rounds_input(node)}
    return {
        index: ops.quantize(values[node.sources[0]], *state[node.name]["input_range"]) for index, node in nodes.items()
    }


def cuts(net: Network) -> list[int]:
    """The layers whose outputs enter a head or its logistic, or are reduced to signs or levels, and some on the way."""
    heads = [net.nodes[index] for index in net.heads]
    feeders = [net.nodes[source] for node in heads for source in node.sources if source != INPUT]
    coarse = [node for node in net.nodes if node.layer.takes_signs or _rounds_input(node)]
    ends = [*heads, *filter(_ends_in_logistic, feeders), *coarse, *net.nodes[::_STRETCH]]
    return sorted({source for node in ends for source in node.sources} - {INPUT})


def probes(shape: Shape) -> np.ndarray:
    """Two images, with blotches of different sizes."""
    rng = np.random.default_rng(0)
    return np.stack([resize(rng.random((side, side, shape[2]), np.float32), (shape[0], shape[1])) for side in (4, 8)])


def _error(expected: np.ndarray, actual: np.ndarray, least_size: float) -> float:
    """The largest difference, over the largest magnitude."""
    if np.isnan(expected).all():
        raise DarknetError("the network's outputs are not numbers, so there is nothing worth exporting")
    expected, actual = (np.nan_to_num(array).astype(float).clip(-_HUGE, _HUGE) for array in (expected, actual))
    return float(abs(actual - expected).max() / max(abs(expected).max(), least_size, 1e-30))


def _hidden_size(node: Node, values: dict[int, Array]) -> Array | float:
    """A logistic hides the size of its logits, by which they are rounded."""
    return abs(values[node.sources[0]]).max() if _ends_in_logistic(node) else 0.0


def largest_error(
    net: Network, params: Params, state: State, x: np.ndarray, theirs: Outputs, results: Callable, suppress: Callable
) -> float:
    @jax.jit
    def ours(params: Params, state: State, x: Array, theirs: Outputs) -> tuple[Outputs, list]:
        given, values, own = dict(zip(cuts(net), theirs.maps)), {INPUT: x}, []
        for index, node in enumerate(net.nodes):
            inputs = [theirs.rounded[index]] if _rounds_input(node) else [values[source] for source in node.sources]
            own.append(alone(net, params, state, node, *inputs))
            values[index] = given.get(index, own[index])
        raw = results([own[index] for index in net.heads], x)
        outputs = Outputs([own[index] for index in given], raw, suppress(*theirs.raw) if theirs.suppressed else (), {})
        return outputs, [_hidden_size(net.nodes[index], values) for index in given]

    def compared(outputs: Outputs) -> list[np.ndarray]:
        """After NMS just the scores, as rounding may reorder equal ones."""
        return jax.device_get([*outputs.maps, *outputs.raw, *outputs.suppressed[1:2]])

    expected, sizes = ours(params, state, x, theirs)
    least_sizes = itertools.chain(map(float, sizes), itertools.repeat(0))
    return max(map(_error, compared(expected), compared(theirs), least_sizes))
