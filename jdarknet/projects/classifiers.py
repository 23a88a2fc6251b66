"""Fitting a classifier's cfg to a data set, or making one from a detector's backbone."""

import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path

from jdarknet.data.images import read_header
from jdarknet.formats.errors import DarknetError
from jdarknet.layers import Avgpool, Convolutional, Layer, Softmax, Upsample
from jdarknet.network.graph import Network

_ZOOM = 1.15  # of the training crops, at most
_LEAST_SIDE, _MOST_SIDE, _MOST_PRETRAINED_SIDE = 64, 128, 224


def input_side(images: Sequence[Path], pretrained: bool) -> int:
    """For a network whose first layer halves it. Pretrained features expect larger objects."""
    typical = statistics.median(min(read_header(path).size) for path in images[:: len(images) // 100 + 1])
    return min(max(32 * round(2 * typical / 32), _LEAST_SIDE), _MOST_PRETRAINED_SIDE if pretrained else _MOST_SIDE)


def adapt_classifier(base: Network, classes: int) -> Network:
    """The base network with that many outputs, and crops that suit its input."""
    layers = _with_classifier_head(base, classes) if base.detection_heads else _with_outputs(base, classes)
    side = max(base.settings.width, base.settings.height)
    return dataclasses.replace(base, layers=layers).with_settings(
        min_crop=side,
        max_crop=round(_ZOOM * side),
        min_ratio=None,
        max_ratio=None,
        label_smooth_eps=0.1,
        mosaic=False,
        letter_box=False,
    )


def _with_classifier_head(detector: Network, classes: int) -> list[Layer]:
    """It takes the deepest features: those before the first head, or before the way back up."""
    upsamples = [index for index, layer in enumerate(detector.layers) if isinstance(layer, Upsample)]
    end = min(detector.feeder(detector.heads[0])[0], *upsamples, len(detector.layers))
    return [*detector.layers[:end], Avgpool(), Convolutional(filters=classes, activation="linear"), Softmax()]


def _with_outputs(classifier: Network, classes: int) -> list[Layer]:
    layers, index = list(classifier.layers), classifier.heads[-1]
    feeder, key = classifier.feeder(index)
    if classifier.is_recurrent or not isinstance(head := layers[index], Softmax) or feeder == index:
        raise DarknetError(f"{classifier.name}: is neither a detector nor a classifier that ends in [softmax]")
    layers[index] = dataclasses.replace(head, tree=None, groups=1)
    layers[feeder] = dataclasses.replace(layers[feeder], **{key: classes})  # type: ignore[arg-type]
    return layers
