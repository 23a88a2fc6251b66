"""What a new project changes in any base: the update rule, the length, the colours and dropout."""

import dataclasses
import math
from typing import NamedTuple

from jdarknet.layers import Dropout
from jdarknet.network.graph import Network

_VALUES_AT_ONCE = 1 << 28  # layer outputs in one subdivision: a few GB in training
_FEWEST_IMAGES = 8000  # that a run shows
_LONG_RUN = 10_000  # iterations, from which the batch doubles


class _Recipe(NamedTuple):
    batch: int  # a short run gains more from many steps than from exact ones
    images_a_class: int  # that a run shows, within its epochs
    fewest_epochs: int
    most_epochs: int


_DETECTOR, _CLASSIFIER = _Recipe(8, 5000, 50, 300), _Recipe(32, 5000, 15, 200)


def _rate(net: Network, pretrained: bool) -> float:
    """Networks past a size take smaller steps."""
    rate, size = (0.005, 3e5) if pretrained else (0.008, 1e6)
    return float(f"{rate * min(math.sqrt(size / net.floats), 1):.1g}")


def scheduled(net: Network, images: int, classes: int, pretrained: bool) -> Network:
    """Adam with a cosine decay: unlike SGD's, its steps do not grow with the number of boxes in an image."""
    recipe = _DETECTOR if net.detection_heads else _CLASSIFIER
    epochs = min(max(recipe.images_a_class * classes / images, recipe.fewest_epochs), recipe.most_epochs)
    shown = max(epochs * images, _FEWEST_IMAGES)
    batch = recipe.batch if shown < _LONG_RUN * recipe.batch else 2 * recipe.batch
    values = sum(math.prod(node.shape) for node in net.nodes)
    # Dropout is for runs of hundreds of thousands of iterations. The layers stay, so that the others keep their places.
    layers = [dataclasses.replace(each, probability=0.0) if isinstance(each, Dropout) else each for each in net.layers]
    return dataclasses.replace(net, layers=layers).with_settings(
        batch=batch,
        subdivisions=next((n for n in (1, 2, 4) if batch // n * values <= _VALUES_AT_ONCE), batch // 2),
        adam=True,
        b2=0.99,
        learning_rate=_rate(net, pretrained),
        decay=0.0 if pretrained else 0.0005,  # it shrinks unused features faster than rolling statistics can follow
        burn_in=30 if pretrained else 50,
        power=2.0,
        policy="sgdr",
        max_batches=int(round(shown / batch, -2)),
        **dict.fromkeys(("steps", "scales", "sgdr_cycle")),
        ema_alpha=0.0,
        hue=0.015,
        saturation=1.2,
        exposure=1.2,
    )
