"""What layers read, when the float network runs on the calibration images."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jdarknet.network.editing import Model
from jdarknet.network.graph import INPUT, Node
from jdarknet.network.predictor import inference, specialize
from jdarknet.ops.resampling import reinterpret
from jdarknet.ops.windows import Window

_MOST_PATCHES = 8192
_MOST_VALUES = 1 << 21  # of a layer's patches, unless one for each image is more


class Observed(NamedTuple):
    low: np.ndarray  # for each channel
    high: np.ndarray
    patches: np.ndarray  # [any, taps, channels]: what the window covered, at random places

    def range(self, images: int) -> np.ndarray:
        """With room for what so few images did not show."""
        return np.array([self.low.min(), self.high.max()]) * (1 + 4 / max(images, 8))

    def divided(self, gains: np.ndarray) -> Observed:
        return Observed(*(array / gains for array in self))


def _extremes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows go first, as NumPy is slow to reduce along short ones."""
    return x.min(0).min(0), x.max(0).max(0)


def _patches(x: np.ndarray, window: Window, count: int, rng: np.random.Generator) -> np.ndarray:
    rows, columns = (
        rng.integers(axis.outputs, size=(count, 1)) * axis.stride + np.arange(axis.taps) * axis.dilation - axis.before
        for axis in window.axes(x.shape[:2])
    )
    rows, columns = rows[:, :, None], columns[:, None, :]
    is_on_map = (rows >= 0) & (rows < x.shape[0]) & (columns >= 0) & (columns < x.shape[1])
    return (x[rows % x.shape[0], columns % x.shape[1]] * is_on_map[..., None]).reshape(count, -1, x.shape[2])


def _seen_by(node: Node, x: Any, images: int, rng: np.random.Generator) -> Observed:
    """A connected layer counts as a 1×1 convolution."""
    shape, window = node.inputs[0], getattr(node.layer, "window", Window((1, 1)))
    x = np.asarray(reinterpret(x, shape)).reshape(*(1, 1, *shape)[-3:])
    wanted = min(_MOST_PATCHES, _MOST_VALUES // (len(window.taps) * x.shape[2]))
    count = min(max(math.ceil(wanted / images), 1), math.prod(x.shape[:2]))
    return Observed(*_extremes(x), _patches(x, window, count, rng))


def observe(model: Model, layers: Sequence[int], inputs: Iterable[np.ndarray], count: int) -> dict[int, Observed]:
    """`inputs` are `count` images at the network's size."""
    nodes, rng = {index: model[0].nodes[index] for index in layers}, np.random.default_rng(0)
    sources = sorted({node.sources[0] for node in nodes.values()} - {INPUT})
    run, seen = specialize(inference(*model, layers=sources)), {index: list[Observed]() for index in layers}
    for x in inputs:
        maps = {INPUT: x[None], **dict(zip(sources, map(np.asarray, run(x[None]))))}
        for index, node in nodes.items():
            seen[index].append(_seen_by(node, maps[node.sources[0]], count, rng))

    def joined(index: int) -> Observed:
        lows, highs, patches = zip(*seen.pop(index))
        return Observed(np.stack(lows).min(0), np.stack(highs).max(0), np.concatenate(patches))

    return {index: joined(index) for index in layers}
