"""Fitting a detector's cfg to a data set: classes, filters, anchors and loss."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jdarknet.data.detection_set import Sample
from jdarknet.layers import GaussianYolo, Region, Yolo
from jdarknet.layers.head import DetectionHead
from jdarknet.network.graph import Network
from jdarknet.projects.anchors import find_anchors
from jdarknet.tasks.detect import last_head

_ANY_HEAD: dict[str, Any] = {"max": None, "map": None, "jitter": 0.1, "random": 0.0}  # one size compiles once


def adapt_detector(base: Network, samples: Sequence[Sample], classes: int) -> Network:
    """The base network, changed in all that depends on the data."""
    last_head(base)
    sizes = np.concatenate([sample.boxes[:, 3:] for sample in samples])
    layers, changes = list(base.layers), _anchor_changes(base, sizes)
    for index, head in enumerate(base.layers):
        if isinstance(head, DetectionHead):
            keys = _ANY_HEAD | _loss_keys(head) | changes.get(index, {})
            head = layers[index] = dataclasses.replace(head, classes=classes, **keys)
            feeder, key = base.feeder(index)
            layers[feeder] = dataclasses.replace(layers[feeder], **{key: head.wanted_inputs()})  # type: ignore[arg-type]
    return dataclasses.replace(base, layers=layers)


def _loss_keys(head: DetectionHead) -> dict[str, Any]:
    """Published cfgs weigh boxes at 0.07, which leaves them loose after a short run. Other heads keep their keys."""
    if not isinstance(head, Yolo) or isinstance(head, GaussianYolo) or head.new_coords:
        return {}
    reach = max(head.scale_x_y, 1.1)  # at 1, a centre cannot reach the edge of its cell
    return {"iou_loss": "ciou", "iou_normalizer": 0.5, "max_delta": 20.0, "iou_thresh": 0.2, "scale_x_y": reach}


def _anchor_changes(net: Network, sizes: np.ndarray) -> dict[int, dict[str, Any]]:
    """For each head. The finest grid takes the smallest anchors, and no anchor is left out of every mask."""
    changes: dict[int, dict[str, Any]] = {}
    yolos = {index: layer for index, layer in enumerate(net.layers) if isinstance(layer, Yolo)}
    if yolos:
        count, first = sum(len(head.used) for head in yolos.values()), 0
        pixels = find_anchors(sizes * (net.settings.width, net.settings.height), count)[0]
        anchors = tuple(np.maximum(pixels.round(), 1).ravel().tolist())
        for index in sorted(yolos, key=lambda index: -net.nodes[index].shape[0]):
            mask = tuple(range(first, first + len(yolos[index].used)))
            first += len(mask)
            changes[index] = {"anchors": anchors, "num": count, "mask": mask, "counters_per_class": None}
    for index, layer in enumerate(net.layers):
        if isinstance(layer, Region):
            cells = find_anchors(sizes * net.nodes[index].shape[1::-1], layer.num)[0]
            changes[index] = {"anchors": tuple(np.maximum(cells.round(2), 0.01).ravel().tolist()), "tree": None}
    return changes
