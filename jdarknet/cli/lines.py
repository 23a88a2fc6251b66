"""Detections as the lines of AlexeyAB's program, which wrappers parse."""

from collections.abc import Iterable

import numpy as np

from jdarknet.layers.base import Layer
from jdarknet.network.graph import Network
from jdarknet.results.detections import Detections

# The sections in the order of its LAYER_TYPE, with a dash for those that have none here.
_TYPES = """convolutional deconvolutional connected maxpool local_avgpool softmax detection dropout crop route cost
    normalization avgpool local shortcut scale_channels sam activation rnn gru lstm conv_lstm history crnn batchnorm - -
    region yolo Gaussian_yolo - reorg3d reorg upsample logistic l2norm empty - contrastive implicit""".split()  # noqa: SIM905


def type_number(layer: Layer) -> int:
    """-1 for a layer of the user's own."""
    return next((_TYPES.index(name) for name in layer.sections if name in _TYPES), -1)


def of_heads(net: Network) -> str:
    grids = [index for index in net.heads if net.layers[index].sections[0] in ("yolo", "Gaussian_yolo", "region")]
    return "".join(f" Detection layer: {index} - type = {type_number(net.layers[index])} \n" for index in grids)


def _place(box: Iterable[float]) -> str:
    left, top, width, height = map(round, box)
    return f"\t(left_x: {left:4}   top_y: {top:4}   width: {width:4}   height: {height:4})"


def _by_box(found: Detections) -> dict[tuple[float, ...], list[tuple[int, str]]]:
    """The classes of each box, best first, each with its name and percentage."""
    labels: dict[tuple[float, ...], list[tuple[int, str]]] = {}
    for box, (name, kind, score, _) in zip(found.boxes.tolist(), found):
        labels.setdefault(tuple(box), []).append((kind, f"{name}: {100 * score:.0f}%"))
    return labels


def of_image(found: Detections, places: bool) -> str:
    """A line for each class of each box, from left to right."""
    return "".join(
        f"{label}{_place(box) if places else ''}\n"
        for box, (best, *others) in sorted(_by_box(found).items())
        for _, label in (best, *sorted(others))
    )


def _in_frame(box: tuple[float, ...], sides: tuple[int, ...]) -> list[float]:
    """Its corner is cut to the frame, and its sides only to the frame's."""
    size = np.minimum(box[2:], sides)
    centre = np.minimum(np.add(box[:2], np.divide(box[2:], 2)), sides)
    return [*np.floor(centre - size / 2).clip(0), *size]


def of_frame(found: Detections, places: bool) -> str:
    """A line for each box."""
    rows = []
    for box, labels in sorted(_by_box(found).items()):
        names = ", ".join(f"{label} " for _, label in sorted(labels))
        rows.append(f"{names}{_place(_in_frame(box, found.image_size[::-1])) if places else ''}\n")
    return "".join(rows)
