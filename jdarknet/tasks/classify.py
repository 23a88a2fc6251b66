"""Classifying images."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet.augment.resizing import Fit
from jdarknet.data.classification_set import ClassificationSet
from jdarknet.formats.datafile import DataFile
from jdarknet.formats.errors import DarknetError
from jdarknet.layers import hierarchy
from jdarknet.network.graph import Network
from jdarknet.network.predictor import Forward, inference, specialize
from jdarknet.network.variables import Params, State
from jdarknet.ops.arrays import Examples, Rows
from jdarknet.ops.resampling import reinterpret
from jdarknet.tasks.pipeline import Pipeline

VALIDATION_FIT: Fit = "crop"  # in both forks


def class_count(net: Network) -> int:
    if net.detection_heads or net.is_recurrent:
        kind = "it is a detector" if net.detection_heads else "it is recurrent"
        raise DarknetError(f"this network is no classifier; {kind}")
    return math.prod(net.nodes[net.heads[-1]].shape)


def class_labels(net: Network, data: DataFile, *keys: str) -> list[str]:
    labels, outputs = data.names(*keys), class_count(net)
    if len(labels) != outputs:
        raise DarknetError(f"{data.path}: has {len(labels)} classes, but the network has {outputs} outputs")
    return labels


def default_fit(net: Network) -> Fit:
    return "letterbox" if net.rules.classifier_letterbox else "crop"


def scorer(net: Network, forward: Forward) -> Forward:
    """Wraps a forward pass to give [B, classes]. In a hierarchy, leaves get their absolute probability, the rest 0."""
    count, tree = class_count(net), net.class_tree

    def scores(x: Examples) -> tuple[Rows]:
        y = reinterpret(forward(x)[-1], (count,))
        with jax.numpy_rank_promotion("allow"):
            return (jnp.where(tree.leaves, hierarchy.absolute(y, tree), 0) if tree else y,)

    return scores


def classifier(net: Network, params: Params, state: State, fit: Fit | None = None) -> Pipeline[np.ndarray]:
    """Prepares a classifier for images of any size.

    Args:
        net: a classifier.
        params: from `load` or a run.
        state: likewise.
        fit: "letterbox", "crop" or "stretch". By default pjreddie's dialect letterboxes, and AlexeyAB's crops.

    Returns:
        `classify(image)`, which gives the probability of each class for a path, a file's bytes, a PIL image or an
        RGB array; for a list, a list. `bgr=True` takes arrays in OpenCV's order.

    Example:
        >>> colours = jd.Network(net.settings, [jd.layers.Avgpool(), jd.layers.Softmax()])
        >>> classify = jd.classifier(colours, *jd.init(colours, key))
        >>> classify("jdarknet-demo/shapes/0000.jpg").shape
        (3,)
    """
    function = scorer(net, inference(net, params, state))
    return Pipeline(net, specialize(lambda x: function(x)[0]), fit or default_fit(net))


class Accuracy(NamedTuple):
    ranks: np.ndarray  # for each image, the place of its true class among the predictions, from 0

    def top(self, count: int) -> float:
        return float(np.mean(self.ranks < count))

    @property
    def score(self) -> float:
        return self.top(1)


def rank_of(scores: np.ndarray, label: int) -> int:
    """The classes that the true one does not beat. It wins a tie with a later class, and loses to any NaN."""
    earlier, own, later = scores[:label], scores[label], scores[label + 1 :]
    beaten = np.count_nonzero(earlier < own) + np.count_nonzero(later <= own)
    return len(scores) - 1 - int(beaten)


def probabilities(net: Network, params: Params, state: State, examples: ClassificationSet) -> Iterator[np.ndarray]:
    return classifier(net, params, state, VALIDATION_FIT).each(list(examples.images))


def score_classifier(net: Network, params: Params, state: State, examples: ClassificationSet) -> Accuracy:
    return Accuracy(np.fromiter(map(rank_of, probabilities(net, params, state, examples), examples.classes), int))
