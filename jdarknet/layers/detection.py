"""The head of YOLOv1."""

from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet import ops
from jdarknet.layers.base import Layer, Scope
from jdarknet.layers.head import Decoded, Decoding, DetectionHead, Grid, Truths, is_first
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array, Rows, Scalar
from jdarknet.ops.derivatives import outside_gradient


class Detection(DetectionHead):
    """A flat vector over side² cells: the classes of each, then `num` confidences of each, then `num` boxes of each.

    A cell learns the first truth that falls in it.

    Attributes:
        side: the cells along each side of the grid.
        softmax: takes a softmax over each cell's classes.
        sqrt: predicts the square roots of widths and heights.
        rescore: a confidence learns its box's IoU, in place of 1.
        forced: box 1 learns the truths under a tenth of the image, and box 0 the rest.
        coord_scale: multiplies the δ of boxes.
        object_scale: multiplies the δ of a confidence that has a truth.
        noobject_scale: multiplies the δ of a confidence that has none.
        class_scale: multiplies the δ of classes.
    """

    sections = ("detection",)
    takes = "vector"
    inert = ("reorg",)
    refused: ClassVar[Mapping[str, str]] = {**Layer.refused, "coords": "4"}

    classes: int = key(default=1, low=1)
    side: int = key(default=7, low=1)
    softmax: bool = False
    sqrt: bool = False
    rescore: bool = False
    forced: bool = False
    coord_scale: float = 1.0
    object_scale: float = 1.0
    noobject_scale: float = 1.0
    class_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.random:
            raise self.fault("random is not supported in [detection]", "random")

    def wanted_inputs(self) -> int:
        return self.side**2 * (self.classes + 5 * self.num)

    def _parts(self, y: Array) -> tuple[Array, Array, Array]:
        """[B, cells, classes], [B, cells, num] and [B, cells, num, 4]."""
        lead = y.shape[0], self.side**2
        classes, confidences, boxes = jnp.split(y, [lead[1] * self.classes, lead[1] * (self.classes + self.num)], 1)
        return classes.reshape(*lead, -1), confidences.reshape(*lead, -1), boxes.reshape(*lead, self.num, 4)

    @staticmethod
    def _joined(*parts: Array) -> Array:
        return jnp.concatenate([part.reshape(part.shape[0], -1) for part in parts], 1)

    def _sizes(self, boxes: Array) -> Array:
        return boxes[..., 2:] * boxes[..., 2:] if self.sqrt else boxes[..., 2:]

    def __call__(self, scope: Scope, x: Rows) -> Rows:
        classes, *rest = self._parts(x)
        return self._joined(jax.nn.softmax(classes), *rest) if self.softmax else x

    def objectness(self, y: Rows) -> Array:
        return self._parts(y)[1].reshape(y.shape[0], -1)

    def decode(self, y: Rows, decoding: Decoding) -> Decoded:
        classes, confidences, boxes = self._parts(y)
        grid, boxes = Grid.of((self.side, self.side), np.ones((self.num, 2))), boxes.reshape(y.shape[0], -1, 4)
        scores = (confidences[..., None] * classes[:, :, None]).reshape(y.shape[0], -1, self.classes)
        return grid.boxes(boxes[..., :2], self._sizes(boxes)), scores

    def cost(self, scope: Scope, y: Rows, *inputs: Rows) -> Scalar:
        delta = self._joined(*jax.vmap(self._delta)(*self._parts(outside_gradient(y)), self.truths(scope)))
        return ops.with_delta(inputs[0], (delta**2).sum(), delta)

    def _delta(self, classes: Array, confidences: Array, boxes: Array, truths: Truths) -> tuple[Array, Array, Array]:
        count, cells = self.side**2, truths.cells(self.side, self.side)
        claimed = jnp.where(truths.present & (truths.boxes[:, 2:].min(1) >= 0.005), cells, count)
        claimed = jnp.where(is_first(claimed, count), claimed, count)
        offsets = truths.boxes[:, :2] * self.side - jnp.column_stack([cells % self.side, cells // self.side])
        sizes = truths.boxes[:, 2:]

        # Both boxes are compared as if they stood in the first cell.
        truth = jnp.concatenate([offsets / self.side, sizes], 1)[:, None]
        predicted = jnp.concatenate([boxes[cells, :, :2] / self.side, self._sizes(boxes[cells])], 2)
        iou = ops.box_iou(predicted, truth)
        best = jnp.where(iou.max(1) > 0, iou.argmax(1), ((predicted - truth) ** 2).sum(2).argmin(1))
        if self.forced:
            best = (sizes.prod(1) < 0.1).astype(jnp.int32)

        target = iou[jnp.arange(len(best)), best] if self.rescore else 1
        class_delta = self.class_scale * (
            jax.nn.one_hot(truths.classes, self.classes, dtype=classes.dtype) - classes[cells]
        )
        object_delta = self.object_scale * (target - confidences[cells, best])
        wanted = jnp.concatenate([offsets, jnp.sqrt(sizes) if self.sqrt else sizes], 1)
        return (
            jnp.zeros_like(classes).at[claimed].set(class_delta, mode="drop"),
            (-self.noobject_scale * confidences).at[claimed, best].set(object_delta, mode="drop"),
            jnp.zeros_like(boxes).at[claimed, best].set(self.coord_scale * (wanted - boxes[cells, best]), mode="drop"),
        )
