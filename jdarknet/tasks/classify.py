"""Classifying images."""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet.data.classification_set import ClassificationSet
from jdarknet.formats.datafile import DataFile
from jdarknet.formats.errors import DarknetError
from jdarknet.layers import hierarchy
from jdarknet.network.graph import Network
from jdarknet.network.predictor import inference
from jdarknet.network.variables import Params, State
from jdarknet.ops.arrays import Array
from jdarknet.ops.resampling import reinterpret
from jdarknet.tasks.pipeline import Pipeline


def class_count(net: Network) -> int:
    if net.detection_heads or net.is_recurrent:
        raise DarknetError(
            f"this network is no classifier; use `jdarknet {'detector' if net.detection_heads else 'rnn'}`"
        )
    return math.prod(net.nodes[net.heads[-1]].shape)


def class_labels(net: Network, data: DataFile, *keys: str) -> list[str]:
    labels, outputs = data.names(*keys), class_count(net)
    if len(labels) != outputs:
        raise DarknetError(f"{data.path}: has {len(labels)} classes, but the network has {outputs} outputs")
    return labels


def scorer(net: Network, forward: Callable[[Array], tuple[Array, ...]]) -> Callable[[Array], Array]:
    """Wraps a forward pass to give [B, classes]. In a hierarchy, leaves get their absolute probability, the rest 0."""
    count, tree = class_count(net), net.class_tree

    def scores(x: Array) -> Array:
        y = reinterpret(forward(x)[-1], (count,))
        with jax.numpy_rank_promotion("allow"):
            return jnp.where(tree.leaves, hierarchy.absolute(y, tree), 0) if tree else y

    return scores


def classifier(
    net: Network, params: Params, state: State, fit: Literal["letterbox", "crop", "stretch"] | None = None
) -> Pipeline[np.ndarray]:
    """Returns `classify(image)`, which gives the probability of each class for a path or an RGB array of any size.

    A list of images gives a list. By default pjreddie's dialect letterboxes, and AlexeyAB's crops the centre.
    """
    mode = fit or ("letterbox" if net.rules.classifier_letterbox else "crop")
    return Pipeline(net, scorer(net, inference(net, params, state)), mode, lambda scores, *_: scores)


def ranks(net: Network, params: Params, state: State, data: ClassificationSet) -> Iterator[int]:
    """For each image, the place of its true class among the predictions, from 0. Both forks crop to validate."""
    for scores, label in zip(classifier(net, params, state, "crop").each(list(data.images)), data.classes):
        yield int((~(scores[:label] < scores[label])).sum() + (~(scores[label + 1 :] <= scores[label])).sum())
