"""Moving gains from one layer's filters into the next one's weights, so that rounding treats the channels alike.

The first layer loses nothing by it, as each of its filters has a scale of its own.
"""

from collections.abc import Iterable

import numpy as np

from jdarknet.layers import Convolutional
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params
from jdarknet.quantizing.observing import Observed

_HOMOGENEOUS = ("linear", "leaky", "relu")  # f(gx) = g·f(x)
_QUIETEST = 1 / 32  # of the loudest channel. One that was quiet in calibration may not stay so


def _passes_gains(net: Network, first: int, second: int) -> bool:
    """Whether the first layer's channels can be scaled, and only the second will see it."""
    writer, reader = net.layers[first], net.layers[second]
    if not (isinstance(writer, Convolutional) and isinstance(reader, Convolutional)):
        return False
    readers = sum(node.sources.count(first) for node in net.nodes)
    return readers == 1 and reader.groups == 1 and writer.activation in _HOMOGENEOUS and not writer.coordconv


def _gains(seen: Observed) -> np.ndarray:
    """Levelling the inputs makes the weights as uneven as those were, so it goes half of the way."""
    sizes = np.maximum(seen.high, -seen.low)
    return np.sqrt(np.maximum(sizes / max(sizes.max(), 1e-30), _QUIETEST))


def equalized(
    net: Network, params: Params, observed: dict[int, Observed], layers: Iterable[int]
) -> tuple[Params, dict[int, Observed]]:
    """Evens out the inputs of some layers, and computes the same. Those that were observed have no batch norm."""
    params, observed = dict(params), dict(observed)
    for index in layers:
        node, (source,) = net.nodes[index], net.nodes[index].sources
        if source in observed and _passes_gains(net, source, index):
            own, earlier, gains = params[node.name], net.nodes[source].name, _gains(observed[index])
            params[node.name] = own | {"weights": own["weights"] * gains[:, None]}
            params[earlier] = {name: array / gains for name, array in params[earlier].items()}
            observed[index] = observed[index].divided(gains)
    return params, observed
