"""Moving gains from one layer's filters into the next one's weights, so that rounding treats the channels alike.

The first layer loses nothing by it, as each of its filters has a scale of its own.
"""

from collections.abc import Collection

import numpy as np

from jdarknet.layers import Convolutional
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params
from jdarknet.quantizing.observing import Observed

_HOMOGENEOUS = ("linear", "leaky", "relu")  # f(gx) = g·f(x)
_MOST_GAIN = 32  # a channel that was quiet in calibration may not stay so


def _passes_gains(net: Network, first: int, second: int) -> bool:
    """Whether the first layer's channels can be scaled, and only the second will see it."""
    writer, reader = net.layers[first], net.layers[second]
    if not (isinstance(writer, Convolutional) and isinstance(reader, Convolutional)):
        return False
    readers = sum(node.sources.count(first) for node in net.nodes)
    return readers == 1 and reader.groups == 1 and writer.activation in _HOMOGENEOUS and not writer.coordconv


def _relative(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes / max(sizes.max(), 1e-30), 1 / _MOST_GAIN)


def _noise(weights: np.ndarray, seen: Observed, gains: np.ndarray, rounds_input: bool) -> float:
    """The variance that rounding would add to the outputs, but for a constant factor."""
    weights = weights * gains[:, None]
    weight_steps = abs(weights).max((0, 1, 2)) / 127
    input_step = (np.max(seen.high / gains, initial=0) - np.min(seen.low / gains, initial=0)) / 255
    power = (np.square(seen.patches).sum(0) / gains**2).sum() / len(seen.patches)
    return power * np.square(weight_steps).sum() + rounds_input * input_step**2 * np.square(weights).sum()


def _gains(weights: np.ndarray, seen: Observed, rounds_input: bool) -> np.ndarray:
    """The best of some blends between those that level the inputs and those that level the weights."""
    by_filter = abs(weights).max((0, 1))
    weight_sizes = _relative((by_filter / by_filter.max(0).clip(1e-30)).max(1))
    input_sizes = _relative(np.maximum(seen.high, -seen.low))
    blends = [input_sizes**share / weight_sizes ** (1 - share) for share in (0, 0.25, 0.5, 0.75, 1)]
    return min([np.ones_like(input_sizes), *blends], key=lambda gains: _noise(weights, seen, gains, rounds_input))


def equalized(
    net: Network, params: Params, observed: dict[int, Observed], rounding_inputs: Collection[int]
) -> tuple[Params, dict[int, Observed]]:
    """Computes the same. It changes only the layers that were observed, which have no batch norm."""
    params, observed = dict(params), dict(observed)
    for index in observed:
        node, (source,) = net.nodes[index], net.nodes[index].sources
        if source in observed and _passes_gains(net, source, index):
            own, earlier = params[node.name], net.nodes[source].name
            gains = _gains(np.asarray(own["weights"]), observed[index], index in rounding_inputs)
            params[node.name] = own | {"weights": own["weights"] * gains[:, None]}
            params[earlier] = {name: array / gains for name, array in params[earlier].items()}
            observed[index] = observed[index].divided(gains)
    return params, observed
