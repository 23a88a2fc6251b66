"""Darknet's other ways to score a classifier. Each gives every image's probabilities, averaged over its views."""

import collections
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from jdarknet.augment.resizing import Fit, scaled_size
from jdarknet.augment.sources import Size
from jdarknet.data.classification_set import ClassificationSet
from jdarknet.data.images import ImageLike, read_header, read_image
from jdarknet.network.graph import Network
from jdarknet.network.predictor import Forward, inference, specialize
from jdarknet.network.variables import Params, State
from jdarknet.ops.arrays import Array
from jdarknet.tasks.classify import class_count, classifier, default_fit, scorer
from jdarknet.tasks.pipeline import Pipeline

_SHIFT = 32  # pixels between the ten crops

type _Views = Callable[[Array], list[Array]]


def _averaging(net: Network, forward: Forward, size: Size, views: _Views) -> Pipeline[np.ndarray]:
    """Stretches each image to a size, and takes the views of that."""

    def average(x: Array) -> Array:
        (scores,) = scorer(net, forward)(jnp.concatenate(views(x)))
        return scores.reshape(-1, len(x), scores.shape[1]).mean(0)

    return Pipeline(net.with_settings(height=size[0], width=size[1]), specialize(average), "stretch")


def _and_mirrored(x: Array) -> list[Array]:
    return [x, x[:, :, ::-1]]


def stretched(net: Network, params: Params, state: State, examples: ClassificationSet) -> Iterator[np.ndarray]:
    return classifier(net, params, state, "stretch").each(list(examples.images))


def ten_crops(net: Network, params: Params, state: State, examples: ClassificationSet) -> Iterator[np.ndarray]:
    """Five crops of a slightly larger image, and of its mirror image. Where they pass an edge, it is repeated."""
    height, width = net.settings.height, net.settings.width

    def crops(x: Array) -> list[Array]:
        margins = (0, 0), (_SHIFT, 0), (_SHIFT, 0), (0, 0)
        return [
            jnp.pad(image, margins, "edge")[:, down * _SHIFT :, across * _SHIFT :][:, :height, :width]
            for image in _and_mirrored(x)
            for down, across in [(0, 0), (0, 2), (1, 1), (2, 0), (2, 2)]
        ]

    size = height + _SHIFT, width + _SHIFT
    return _averaging(net, inference(net, params, state), size, crops).each(list(examples.images))


def whole(net: Network, params: Params, state: State, examples: ClassificationSet) -> Iterator[np.ndarray]:
    """The short side becomes the network's width."""
    return _in_own_shapes(net, params, state, examples.images, [net.settings.width], "crop", lambda x: [x])


def several_sizes(net: Network, params: Params, state: State, examples: ClassificationSet) -> Iterator[np.ndarray]:
    """pjreddie's sizes are of the long side, and AlexeyAB's of the short one."""
    sides = [224, 256, 288, 320] if net.rules.classifier_letterbox else [224, 288, 320, 352, 384]
    return _in_own_shapes(net, params, state, examples.images, sides, default_fit(net), _and_mirrored)


def _size_of(image: ImageLike) -> Size:
    width, height = read_header(image).size if isinstance(image, Path) else read_image(image).shape[1::-1]
    return height, width


def _in_own_shapes(
    net: Network, params: Params, state: State, images: Sequence[ImageLike], sides: list[int], fit: Fit, views: _Views
) -> Iterator[np.ndarray]:
    """Each shape needs a program of its own, so its images run together, and then the program is dropped."""
    by_size: dict[Size, list[int]] = collections.defaultdict(list)
    for index, size in enumerate(map(_size_of, images)):
        for side in sides:
            by_size[scaled_size(size, (side, side), fit)].append(index)
    totals, forward = np.zeros((len(images), class_count(net)), np.float32), inference(net, params, state)
    for size, indices in by_size.items():
        for index, scores in zip(indices, _averaging(net, forward, size, views).each([images[i] for i in indices])):
            totals[index] += scores
    yield from totals / len(sides)
