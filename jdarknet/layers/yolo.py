"""The head of YOLOv3 and later."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet import ops
from jdarknet.formats.errors import DarknetError
from jdarknet.layers.base import Scope, Shape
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
from jdarknet.ops import sharing
from jdarknet.ops.arrays import Array, Map, Scalar

_IOUS = ("iou", "giou", "diou", "ciou")


class Yolo(AnchorHead):
    """For each anchor of `mask`: x, y, w, h, objectness and classes, all but w and h through the logistic.

    Its δ leaves out the logistic's slope and `scale_x_y`.

    Attributes:
        mask: the anchors that this head predicts; by default all.
        ignore_thresh: a box with more IoU with a truth than this is not taught that it is background.
        truth_thresh: a box with more IoU with a truth than this learns it, whatever its anchor.
        scale_x_y: stretches the range of a centre about the middle of its cell.
        new_coords: the input is already through the logistic, and a side is 4t² times its anchor in place of eᵗ.
        iou_loss: the loss of a box: the squared error of its entries, or a kind of IoU.
        iou_thresh: a truth is also learnt by every anchor whose shape overlaps it by more than this.
        iou_thresh_kind: the measure for `iou_thresh`.
        iou_normalizer: multiplies the δ of boxes; by default 0.75, or 1 for pjreddie.
        obj_normalizer: multiplies the δ of objectness.
        cls_normalizer: with `counters_per_class`, multiplies the δ of the true class.
        delta_normalizer: multiplies the whole δ.
        max_delta: bounds the δ of an IoU loss, and the weights from `counters_per_class`.
        objectness_smooth: boxes above `ignore_thresh` learn their IoU as their objectness.
        label_smooth_eps: the targets of classes become 1 - ε/2 and ε/2.
        focal_loss: weighs down the δ of classes that are already right.
        counters_per_class: how many boxes each class has; rarer ones weigh more.
        show_details: with an IoU loss, 0 prints the sum of δ² as the loss. The gradient is the same.
        nms_kind: the overlap that NMS measures: DIoU for greedynms and diounms, else IoU.
        beta_nms: for diounms, the exponent of the distance term.
    """

    sections: ClassVar[tuple[str, ...]] = ("yolo",)
    inert: ClassVar[tuple[str, ...]] = (
        "embedding_layer",
        "track_history_size",
        "sim_thresh",
        "dets_for_track",
        "dets_for_show",
        "track_ciou_norm",
    )
    coords: ClassVar[int] = 4

    mask: tuple[int, ...] | None = key(default=None, low=0)
    ignore_thresh: float = 0.5
    truth_thresh: float = 1.0
    scale_x_y: float = key(default=1.0, only=ALEXEYAB)
    new_coords: bool = key(default=False, only=ALEXEYAB)
    iou_loss: str = key(default="mse", choices=("mse", *_IOUS), only=ALEXEYAB, training=True)
    iou_thresh: float = key(default=1.0, only=ALEXEYAB)
    iou_thresh_kind: str = key(default="iou", choices=_IOUS, only=ALEXEYAB, training=True)
    iou_normalizer: float | None = key(default=None, only=ALEXEYAB)
    obj_normalizer: float = key(default=1.0, only=ALEXEYAB)
    cls_normalizer: float = key(default=1.0, only=ALEXEYAB)
    delta_normalizer: float = key(default=1.0, only=ALEXEYAB)
    max_delta: float | None = key(default=None, low=0, only=ALEXEYAB, training=True)
    objectness_smooth: bool = key(default=False, only=ALEXEYAB)
    label_smooth_eps: float = key(default=0.0, low=0, high=1, only=ALEXEYAB, training=True)
    focal_loss: bool = key(default=False, only=ALEXEYAB)
    counters_per_class: tuple[int, ...] | None = key(default=None, only=ALEXEYAB)
    show_details: bool = key(default=True, only=ALEXEYAB)
    nms_kind: str = key(default="default", choices=("default", "greedynms", "diounms", "cornersnms"), only=ALEXEYAB)
    beta_nms: float = key(default=0.6, low=0, only=ALEXEYAB)

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(self.used) >= len(self.anchor_sizes):
            raise self.fault(f"mask names anchor {max(self.used)}, but num={self.num}", "mask")

    def training_faults(self) -> list[DarknetError]:
        faults = super().training_faults()
        if self.counters_per_class and len(self.counters_per_class) != self.classes:
            message = f"counters_per_class needs {self.classes} numbers, one a class"
            faults.append(self.fault(message, "counters_per_class"))
        if self.objectness_smooth and self.truth_thresh < 1:
            faults.append(self.fault("truth_thresh below 1 is not supported with objectness_smooth", "truth_thresh"))
        return faults

    @property
    def used(self) -> list[int]:
        return list(self.mask or range(self.num))

    @property
    def entries(self) -> int:
        return self.coords + 1 + self.classes

    @property
    def overlap(self) -> tuple[str, float]:  # type: ignore[override]
        return {"greedynms": ("diou", 0.6), "diounms": ("diou", self.beta_nms)}.get(self.nms_kind, ("iou", 0.0))

    def wanted_inputs(self) -> int:
        return len(self.used) * self.entries

    def objectness_inputs(self) -> np.ndarray:
        return np.arange(self.wanted_inputs()) % self.entries == self.coords

    def _anchors(self, input_size: Shape) -> np.ndarray:
        return self.anchor_sizes / np.array(input_size[::-1], np.float32)

    def _grid(self, y: Array, input_size: Shape) -> Grid:
        return Grid.of(y.shape[1:3], self._anchors(input_size)[self.used])

    def _entries_of(self, *coordinates: int) -> np.ndarray:
        """Marks the channels that hold the given ones of x, y, w, h."""
        return np.isin(np.arange(self.wanted_inputs()) % self.entries, np.array(coordinates) * self.coords // 4)

    def __call__(self, scope: Scope, x: Map) -> Map:
        y = x if self.new_coords else jnp.where(self._entries_of(2, 3), x, jax.nn.sigmoid(x))
        if self.scale_x_y == 1:
            return y
        scale = np.where(self._entries_of(0, 1), self.scale_x_y, 1).astype(np.float32)
        return y * scale - (scale - 1) / 2

    def _means(self, y: Array) -> Array:
        return y[..., :4]

    def _boxes(self, y: Array, grid: Grid) -> Array:
        offsets, sizes = jnp.split(self._means(y), 2, -1)
        return grid.boxes(offsets, 4 * sizes * sizes if self.new_coords else jnp.exp(sizes))

    def _confidence(self, y: Array) -> Array:
        return y[..., self.coords : self.coords + 1]

    def decode(self, y: Map, decoding: Decoding) -> Decoded:
        grid = self._grid(y, decoding.input_size)
        y = y.reshape(y.shape[0], len(grid.cells), self.entries)
        return self._boxes(y, grid), self._confidence(y) * y[..., self.coords + 1 :]

    def assign(self, truths: Truths, size: Shape, input_size: Shape) -> Array:
        """[M, anchors]: the slots that answer for each truth; one past the last slot where an anchor does not."""
        anchors, used = self._anchors(input_size), np.array(self.used)
        chosen = shape_overlaps(anchors[: self.num], truths).argmax(1)[:, None] == used
        if self.iou_thresh < 1:
            chosen |= shape_overlaps(anchors[used], truths, self.iou_thresh_kind) > self.iou_thresh
        slots = truths.cells(*size)[:, None] * len(used) + np.arange(len(used))
        return jnp.where(chosen & truths.present[:, None], slots, math.prod(size) * len(used))

    def cost(self, scope: Scope, y: Map, *inputs: Map) -> Scalar:
        grid = self._grid(y, scope.input_size)
        delta, misses, counts = jax.vmap(lambda *image: self._delta(scope, grid, *image))(
            frozen(y, self.entries), self.truths(scope)
        )
        misses, counts = sharing.total((misses.sum(), counts.sum()), y)
        value = self._printed_cost(scope, delta, misses / jnp.maximum(counts, 1) / sharing.devices(y))
        return ops.with_delta(inputs[0], value, self.delta_normalizer * delta.reshape(y.shape))

    def _printed_cost(self, scope: Scope, delta: Array, mean_miss: Array) -> Array:
        if self.iou_loss == "mse" or not self.show_details:
            return (delta**2).sum()
        return self.obj_normalizer * (delta[..., self.coords :] ** 2).sum() + self._box_weight(scope) * mean_miss

    def _box_weight(self, scope: Scope) -> float:
        return scope.dialect.iou_normalizer if self.iou_normalizer is None else self.iou_normalizer

    def _class_weights(self, classes: Array) -> Array:
        if not self.counters_per_class:
            return jnp.ones(classes.shape, jnp.float32)
        counters = np.maximum(self.counters_per_class, 1)
        return jnp.asarray(np.minimum(counters.max() / counters, self.max_delta or np.inf), jnp.float32)[classes]

    def _delta(self, scope: Scope, grid: Grid, y: Array, truths: Truths) -> tuple[Array, Array, Array]:
        """One image's δ, its sum of 1 - IoU over assignments, and their number."""
        count, objectness, scores = len(y), y[:, self.coords], y[:, self.coords + 1 :]
        boxes = self._boxes(y, grid)
        overlaps = truths.overlaps(boxes)
        best = overlaps.max(1)

        # Assignments, in the order in which Darknet makes them: where two meet in a slot, the order matters.
        slots = self.assign(truths, grid.size, scope.input_size).ravel()
        rows = jnp.arange(len(truths.present)).repeat(len(self.used))
        iou = ops.box_iou(boxes[slots], truths.boxes[rows], "giou" if self.iou_loss == "giou" else "iou")
        miss, assignments = jnp.where(slots < count, 1 - iou, 0).sum(), (slots < count).sum()
        if self.truth_thresh < 1:
            slots = jnp.concatenate([jnp.where(best > self.truth_thresh, jnp.arange(count), count), slots])
            rows = jnp.concatenate([overlaps.argmax(1), rows])
        truths = truths.take(rows)
        weights = self._class_weights(truths.classes)
        first, last = (jnp.where(pick(slots, count), slots, count) for pick in (is_first, is_last))

        ignored = best > self.ignore_thresh
        if scope.dialect.yolo_ignore_needs_class:
            ignored &= scores.max(1) > 0.25
        object_delta = self.obj_normalizer * (
            jnp.where(ignored, best if self.objectness_smooth else objectness, 0) - objectness
        )
        wanted = weights * self.obj_normalizer * (1 - objectness[slots])
        if self.objectness_smooth:
            object_delta = object_delta.at[first].add(jnp.where(object_delta[slots] == 0, wanted, 0), mode="drop")
        else:
            object_delta = object_delta.at[last].set(wanted, mode="drop")

        delta = jnp.where(np.arange(self.entries) == self.coords, object_delta[:, None], 0)
        delta = self._with_classes(delta, y[slots, self.coords + 1 :], slots, first, truths.classes, weights)
        positives = (delta[slots, self.coords + 1 :] > 0).sum(1)
        each = self._box_delta(y[slots], grid.take(slots), truths.boxes, (self._box_weight(scope) * weights)[:, None])
        each /= jnp.where(self._averaged(object_delta[slots]), jnp.maximum(positives, 1), 1)[:, None]
        moved = slots if scope.dialect.yolo_accumulates else last
        return delta.at[moved, : self.coords].add(each, mode="drop"), miss, assignments

    def _averaged(self, object_delta: Array) -> Array:
        """The slots whose box δ is divided by their number of positive class δs."""
        return (object_delta != 0) & (self.iou_thresh < 1)

    def _with_classes(
        self, delta: Array, scores: Array, slots: Array, first: Array, classes: Array, weights: Array
    ) -> Array:
        """Adds the assignments' class δs. The first truth in a slot sets every class; a later one sets only its own."""
        own, own_score = (
            jax.nn.one_hot(classes, self.classes, dtype=scores.dtype),
            scores[jnp.arange(len(scores)), classes],
        )
        eps, count, start = self.label_smooth_eps, len(delta), self.coords + 1
        if self.focal_loss:
            opening = (own - scores) * focal_weight(own_score)[:, None]
        else:
            opening = own * (1 - eps) + eps / 2 - scores
            if self.counters_per_class:
                opening *= jnp.where(own > 0, (weights * self.cls_normalizer)[:, None], 1)
        delta = delta.at[first, start:].set(opening, mode="drop")
        later = jnp.where(first < count, count, slots)
        return delta.at[later, start + classes].set((1 - eps / 2 - own_score) * weights, mode="drop")

    def _errors(self, y: Array, grid: Grid, truth: Array) -> Array:
        offsets, factors = grid.encode(truth)
        sizes = jnp.sqrt(factors) / 2 if self.new_coords else jnp.log(factors)
        return jnp.concatenate([offsets, sizes], 1) - self._means(y)

    def _iou_delta(self, y: Array, grid: Grid, truth: Array) -> Array:
        delta = ops.iou_delta(self._boxes(y, grid), truth, self.iou_loss)
        return delta if self.new_coords else delta.at[:, 2:].multiply(jnp.exp(self._means(y)[:, 2:]))

    def _limited(self, delta: Array) -> Array:
        delta = jnp.where(jnp.isfinite(delta), delta, 0)
        return delta if self.max_delta is None else jnp.clip(delta, -self.max_delta, self.max_delta)

    def _box_delta(self, y: Array, grid: Grid, truth: Array, weights: Array) -> Array:
        if self.iou_loss == "mse":
            return weights * (2 - truth[:, 2:3] * truth[:, 3:]) * self._errors(y, grid, truth)
        return self._limited(weights * self._iou_delta(y, grid, truth))
