"""The sizes that a detector trains at, under `random`."""

import numpy as np

from jdarknet.augment.sources import Size, random_scale
from jdarknet.data.sampling import generator
from jdarknet.formats.errors import DarknetError
from jdarknet.network.graph import Network


def _scaled_size(net: Network, factor: float) -> Size:
    step = net.settings.resize_step
    height, width = (int(factor * n / step + 1.5) * step for n in net.settings.input_shape[:2])
    if factor < 1 and (height > net.settings.height or width > net.settings.width):
        return net.settings.height, net.settings.width
    return height, width


def _size_range(net: Network) -> float:
    """With `random`, the factor by which the input may grow or shrink; else 0."""
    limit = net.detection_heads[-1].random
    return 1.4 if limit == 1 else limit and max(limit, 1 / limit)


def training_sizes(net: Network) -> list[Size]:
    limit = _size_range(net)
    if not limit:
        return [(net.settings.height, net.settings.width)]
    return sorted({_scaled_size(net, factor) for factor in np.linspace(1 / limit, limit, 1000)})


def size_problems(net: Network) -> list[str]:
    for height, width in training_sizes(net):
        try:
            net.nodes_for((height, width, net.settings.channels))
        except DarknetError as error:
            return [f"{error}\n    random= trains at {width}x{height} too; set resize_step in [net]"]
    return []


def size_at(net: Network, seed: int, iteration: int) -> Size:
    """A new size every ten iterations; the largest for the first ten and the last hundred."""
    limit, period = _size_range(net), (iteration - 1) // 10
    if not limit:
        return net.settings.height, net.settings.width
    if period == 0 or iteration > net.settings.max_batches - 100:
        return _scaled_size(net, limit)
    return _scaled_size(net, random_scale(generator(seed, "size", period).random(2), limit))
