"""The head of YOLOv2 and YOLO9000."""

from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet import ops
from jdarknet.formats.tree import Tree
from jdarknet.layers import hierarchy
from jdarknet.layers.base import Layer, Scope
from jdarknet.layers.dialect import ALEXEYAB
from jdarknet.layers.head import (
    AnchorHead,
    Decoded,
    Decoding,
    Grid,
    Truths,
    focal_weight,
    frozen,
    is_first,
    is_last,
    shape_overlaps,
)
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array, Map, Scalar

_WARM_UP_IMAGES = 12800  # until then, boxes with no truth are pulled towards their anchors


class Region(AnchorHead):
    """For each anchor, given in cells: x, y, w, h, objectness and classes. Its δ keeps the logistic's slope.

    Attributes:
        softmax: takes a softmax over the classes. Without it pjreddie's are logistic, and AlexeyAB's stay raw.
        tree: a file with a hierarchy of classes; each set of siblings has a softmax.
        bias_match: a truth goes to the anchor of the nearest shape, in place of the nearest prediction.
        rescore: objectness learns its box's IoU, in place of 1.
        thresh: a box with more IoU with a truth than this is not taught that it is background.
        coord_scale: multiplies the δ of boxes.
        object_scale: multiplies the δ of an objectness that has a truth.
        noobject_scale: multiplies the δ of an objectness that has none.
        class_scale: multiplies the δ of classes.
        focal_loss: weighs down the δ of classes that are already right.
    """

    sections = ("region",)
    inert = ("absolute", "log", "sqrt", "mask_scale")
    refused: ClassVar[Mapping[str, str]] = {**Layer.refused, "coords": "4", "background": "0"}
    refused_in_training: ClassVar[Mapping[str, str]] = {**Layer.refused_in_training, "classfix": "0"}

    softmax: bool = False
    tree: Tree | None = None
    bias_match: bool = False
    rescore: bool = False
    thresh: float = 0.5
    coord_scale: float = 1.0
    object_scale: float = 1.0
    noobject_scale: float = 1.0
    class_scale: float = 1.0
    focal_loss: bool = key(default=False, only=ALEXEYAB)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(line.name == "classfix" and line.text.startswith("-") for line in self.untrainable):
            raise self.fault("classfix=-1 changes the detections too, and is not supported", "classfix")
        if self.tree and len(self.tree.parents) != self.classes:
            raise self.fault(f"the tree has {len(self.tree.parents)} classes, but classes={self.classes}", "tree")

    def wanted_inputs(self) -> int:
        return self.num * (5 + self.classes)

    def objectness_inputs(self) -> np.ndarray:
        return np.arange(self.wanted_inputs()) % (5 + self.classes) == 4

    def _grid(self, y: Array) -> Grid:
        _, height, width, _ = y.shape
        return Grid.of((height, width), self.anchor_sizes[: self.num] / np.array([width, height]))

    def __call__(self, scope: Scope, x: Map) -> Map:
        slots = x.reshape(x.shape[0], -1, 5 + self.classes)
        boxes, classes = slots[..., :5], slots[..., 5:]
        if self.tree:
            classes = jnp.exp(hierarchy.log_softmax(classes, self.tree))
        elif self.softmax:
            classes = jax.nn.softmax(classes)
        elif scope.dialect.region_logistic_classes:
            classes = jax.nn.sigmoid(classes)
        boxes = jnp.where(np.isin(range(5), (2, 3)), boxes, jax.nn.sigmoid(boxes))
        return jnp.concatenate([boxes, classes], -1).reshape(x.shape)

    def decode(self, y: Map, decoding: Decoding) -> Decoded:
        grid = self._grid(y)
        y = y.reshape(y.shape[0], len(grid.cells), 5 + self.classes)
        boxes, objectness, classes = grid.boxes(y[..., :2], jnp.exp(y[..., 2:4])), y[..., 4:5], y[..., 5:]
        if not self.tree:
            return boxes, objectness * classes
        classes = hierarchy.absolute(classes, self.tree)
        if decoding.hier is None:
            return boxes, objectness * classes
        if decoding.dialect.tree_descends:
            passed, scores = hierarchy.descend(classes, self.tree, decoding.hier), objectness
        else:
            passed, scores = classes > decoding.hier, jnp.where(objectness > decoding.thresh, classes, 0)
        index = np.arange(self.classes, dtype=np.int32)
        return boxes, jnp.where(index == jnp.where(passed, index, -1).max(-1, keepdims=True), scores, 0)

    def cost(self, scope: Scope, y: Map, *inputs: Map) -> Scalar:
        grid, slots = self._grid(y), frozen(y, 5 + self.classes)
        plain = jax.vmap(lambda *image: self._delta(scope, grid, *image))(slots, self.truths(scope))
        delta = plain * jnp.where(np.isin(range(5 + self.classes), (0, 1, 4)), slots * (1 - slots), 1)
        value = ((delta if scope.dialect.region_cost_has_slope else plain) ** 2).sum()
        return ops.with_delta(inputs[0], value, delta.reshape(y.shape))

    def _delta(self, scope: Scope, grid: Grid, y: Array, truths: Truths) -> Array:
        """One image's δ, before the logistic's slope."""
        count, boxes = len(y), grid.boxes(y[:, :2], jnp.exp(y[:, 2:4]))
        pull = jnp.where(scope.seen < _WARM_UP_IMAGES, 0.01, 0) * (np.array([0.5, 0.5, 0, 0], np.float32) - y[:, :4])
        empty = jnp.where(truths.overlaps(boxes).max(1) > self.thresh, 0, -self.noobject_scale * y[:, 4])

        cells = truths.cells(*grid.size)
        sizes = grid.anchors[: self.num] if self.bias_match else boxes.reshape(-1, self.num, 4)[cells, :, 2:]
        slots = jnp.where(truths.present, cells * self.num + shape_overlaps(sizes, truths).argmax(1), count)
        offsets, factors = grid.take(slots).encode(truths.boxes)
        box_delta = self.coord_scale * (jnp.concatenate([offsets, jnp.log(factors)], 1) - y[slots, :4])
        if scope.dialect.region_weighs_size:
            box_delta *= 2 - truths.boxes[:, 2:3] * truths.boxes[:, 3:]
        target = ops.box_iou(boxes[slots], truths.boxes) if self.rescore else 1
        assigned = jnp.column_stack([box_delta, self.object_scale * (target - y[slots, 4])])
        last = jnp.where(is_last(slots, count), slots, count)
        delta = jnp.column_stack([pull, empty]).at[last].set(assigned, mode="drop")
        return jnp.concatenate([delta, self._class_delta(scope, y[:, 5:], slots, truths.classes)], 1)

    def _class_delta(self, scope: Scope, scores: Array, slots: Array, classes: Array) -> Array:
        """Each truth writes some classes of its slot, over what earlier truths wrote."""
        own = classes[:, None] == jnp.arange(self.classes)
        written = jnp.ones_like(own)
        if self.tree:
            own, written = hierarchy.targets(classes, self.tree)
        elif scope.dialect.region_logistic_classes and not self.softmax:
            written = own | is_first(slots, len(scores))[:, None]
        delta = self.class_scale * (own - scores[slots])
        if self.focal_loss and not self.tree:
            delta *= focal_weight(scores[slots, classes])[:, None]
        overwritten = jnp.triu(slots[:, None] == slots, 1).astype(jnp.float32) @ written > 0
        return jnp.zeros_like(scores).at[slots].add(jnp.where(written & ~overwritten, delta, 0), mode="drop")
