"""The whole way from a float network to one of 8 bits."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jdarknet.data.images import ImageLike, is_one_image
from jdarknet.formats.errors import DarknetError
from jdarknet.layers.int8 import may_be_int8
from jdarknet.network.editing import Model, without_batch_norm
from jdarknet.network.graph import Network, Node
from jdarknet.network.variables import Params, State
from jdarknet.quantizing.equalizing import equalized
from jdarknet.quantizing.observing import observe
from jdarknet.quantizing.rounding import rounded
from jdarknet.quantizing.sparing import Rounding, bearable, harm_to
from jdarknet.tasks.pipeline import Pipeline
from jdarknet.tasks.task import readout_of

_CALIBRATION_IMAGES = 128
_TRIAL_IMAGES = 24
_LEAST_WIDTH = 48  # channels, and filters, times the side of the window. Below it, rounding the input does not pay


def _is_open(net: Network, node: Node) -> bool:
    """Whether it is a float layer with weights of its own, and no batch norm is left, as `cbn=1` leaves it."""
    is_shared = sum(other.name == node.name for other in net.nodes) > 1
    return may_be_int8(node.layer) and not (is_shared or node.slots["weights"].int8 or "scales" in node.slots)


def _gains_by_integers(node: Node) -> bool:
    *window, channels, filters = node.slots["weights"].shape
    return getattr(node.layer, "groups", 1) == 1 and min(channels, filters) * max(window, default=1) >= _LEAST_WIDTH


def quantize(net: Network, params: Params, state: State, images: Sequence[ImageLike], harm: float = 0.03) -> Model:
    """Rounds the convolutional and connected layers to 8 bits, but for those that need floats. See docs/int8.md.

    Layers that are binary or int8 already stay so.

    Args:
        net: a detector or a classifier.
        params: from `load` or a run.
        state: likewise.
        images: like those that it will meet, such as `data.train.files`. They need no labels. At most 128 are used.
        harm: the root mean square change of the scores, relative to their own, above which layers go back to floats.

    Returns:
        A network, its params and its state, for `detector`, `export` or `save_packed`.

    Example:
        >>> data = jd.open_dataset(net, "jdarknet-demo/shapes.data")
        >>> jd.save_packed(*jd.quantize(net, params, state, data.train.files[:8]), "shapes.packed")
    """
    fit = readout_of(net).fit(net)
    if is_one_image(images) or not len(images):
        raise DarknetError("`images` must be a list of images to calibrate on, and best 32 or more")
    order = np.random.default_rng(0).permutation(len(images))[:_CALIBRATION_IMAGES].tolist()
    images, inputs = [images[index] for index in order], Pipeline[np.ndarray](net, lambda x: x, fit)
    folded, params, state = without_batch_norm(net, jax.device_get(params), jax.device_get(state), may_be_int8)
    net = folded.with_settings(precision="float32")
    layers = [index for index, node in enumerate(net.nodes) if _is_open(net, node)]
    if not layers:
        return folded, params, state

    observed = observe((net, params, state), layers, inputs.each(images), len(images))
    if not all(np.isfinite(seen.high - seen.low).all() for seen in observed.values()):
        raise DarknetError("the network gives values that are not finite, so it cannot be calibrated")
    in_integers = [index for index in layers if _gains_by_integers(net.nodes[index])]
    params, observed = equalized(net, params, observed, in_integers)
    names = {index: net.nodes[index].name for index in layers}
    coarse = {names[index]: rounded(params[names[index]], observed[index].patches) for index in layers}
    ranges = {index: observed[index].range(len(images)) for index in in_integers}

    trials = inputs(images[:_TRIAL_IMAGES])
    roundings = [Rounding(index, "weights") for index in layers] + [Rounding(index, "input") for index in in_integers]
    kept = bearable(net, roundings, harm_to((net, params, state), coarse, ranges, trials), len(trials), harm**2)

    specs: list[Any] = list(net.layers)
    for index, name in names.items():
        if Rounding(index, "weights") in kept:
            is_whole = Rounding(index, "input") in kept
            specs[index] = dataclasses.replace(specs[index], int8=is_whole, int8_weights=not is_whole)
            params[name] = coarse[name]
            state |= {name: {"input_range": ranges[index]}} if is_whole else {}
    return dataclasses.replace(folded, layers=specs), params, state
