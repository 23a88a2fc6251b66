"""Finding, by trial, the roundings that harm a network's scores too much."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet import ops
from jdarknet.formats.errors import warn
from jdarknet.network.editing import Model
from jdarknet.network.graph import INPUT, Network
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import alone
from jdarknet.ops.arrays import Array
from jdarknet.ops.fusion import fused
from jdarknet.tasks.task import readout_of

_MOST_FLOATS = 0.05  # of the weights. With more, a file would pass a third of its size in floats
_SEARCH_FLOPS = 2e12  # it sets on how many of the images each rounding is tried alone


class Rounding(NamedTuple):
    layer: int
    part: Literal["input", "weights"]


type Harm = Callable[[Collection[Rounding], int], float]  # on so many of the images


def harm_to(model: Model, rounded: Params, ranges: dict[int, np.ndarray], inputs: Sequence[np.ndarray]) -> Harm:
    """Measures the squared change in the scores, over their squares. One compiled program serves every choice."""
    net, params, state = model

    @jax.jit
    @fused
    def scores(params: Params, state: State, is_rounded: Array, x: Array) -> Array:
        values = {INPUT: x}
        for index, node in enumerate(net.nodes):
            first, *others = (values[source] for source in node.sources)
            if index in ranges:
                first = jnp.where(is_rounded[index], ops.quantize(first, *ranges[index]), first)
            values[index] = alone(net, params, state, node, first, *others)
        return readout_of(net).wrap(net, lambda _: tuple(values[index] for index in net.heads), 0)(x)[-1]

    params, rounded, state = jax.device_put((params, rounded, state))

    def run(chosen: Collection[Rounding], images: int) -> list[np.ndarray]:
        names = [net.nodes[layer].name for layer, part in chosen if part == "weights"]
        mixed = params | {name: rounded[name] for name in names}
        is_rounded = np.array([Rounding(index, "input") in chosen for index in range(len(net.nodes))])
        return [np.asarray(scores(mixed, state, is_rounded, x[None])) for x in inputs[:images]]

    expected = run((), len(inputs))
    sizes = [np.square(each).sum() for each in expected]

    def harm(chosen: Collection[Rounding], images: int) -> float:
        change = sum(np.square(ours - theirs).sum() for ours, theirs in zip(run(chosen, images), expected))
        return float(change / max(sum(sizes[:images]), 1e-30))

    return harm


def bearable(net: Network, roundings: Sequence[Rounding], harm: Harm, images: int, limit: float) -> set[Rounding]:
    """Gives up those that do the most harm for what they save, until the harm of the rest is within the limit."""
    kept, total = set(roundings), harm(roundings, images)
    if total <= limit:
        return kept
    few = min(max(int(_SEARCH_FLOPS / (len(roundings) * net.flops)), 2), images)
    harms = {each: harm([each], few) for each in roundings}
    allowed = limit / total * sum(harms.values())  # harms nearly add up

    def saving(rounding: Rounding) -> float:
        """A share of the file, or of the time. A byte is dearer than a product."""
        node = net.nodes[rounding.layer]
        if rounding.part == "weights":
            return node.slots["weights"].size / net.floats / _MOST_FLOATS
        return node.layer.flops(net.rules, *node.inputs) / net.flops

    room = 1.0
    for rounding in sorted(roundings, key=lambda each: -harms[each] / saving(each)):
        if math.fsum(harms[each] for each in kept) <= allowed:
            break
        if rounding.part == "weights":
            if saving(rounding) > room:
                continue
            room -= saving(rounding)
        kept -= {rounding, Rounding(rounding.layer, "input")}
    if (left := harm(kept, images)) > 2 * limit:
        warn(f"the scores change by {left**0.5:.3f} of their size, as more floats would pass a third of the bytes")
    return kept
