"""What the detection heads share."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jdarknet import ops
from jdarknet.formats.errors import warn
from jdarknet.formats.tree import ClassMap
from jdarknet.layers.base import Loss, Scope, Shape
from jdarknet.layers.dialect import ALEXEYAB, Dialect
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import AnyArray, Array, Map, Scalar, require_shape
from jdarknet.ops.boxes import shape_iou
from jdarknet.ops.derivatives import outside_gradient

# Boxes as (cx, cy, w, h) relative to the input, and their scores.
type Decoded = tuple[Float[Array, "batch slots 4"], Float[Array, "batch slots classes"]]


class Truths(NamedTuple):
    """The rows of one image's truth."""

    classes: Int[Array, " truths"]
    boxes: Float[Array, "truths 4"]
    present: Bool[Array, " truths"]  # false for padding

    def take(self, rows: Array) -> Truths:
        return Truths(*(array[rows] for array in self))

    def cells(self, height: int, width: int) -> Array:
        """The grid cell of each centre, in reading order."""
        column = jnp.clip(self.boxes[:, 0] * width, 0, width - 1).astype(jnp.int32)
        row = jnp.clip(self.boxes[:, 1] * height, 0, height - 1).astype(jnp.int32)
        return row * width + column

    def overlaps(self, boxes: Array) -> Array:
        """[N, M]: the IoU of each box with each truth."""
        return jnp.where(self.present[None], ops.box_iou(boxes[:, None], self.boxes[None]), 0)


class Decoding(NamedTuple):
    input_size: Shape
    dialect: Dialect
    thresh: float | Scalar  # the score below which a detection will be dropped
    hier: float | None  # the probability down to which a class hierarchy is followed; None scores every class


class Grid(NamedTuple):
    """Where each slot, one for every cell and anchor, stands. Slots run cell by cell."""

    size: Shape  # height and width
    cells: Float[AnyArray, "slots 2"]  # column and row
    anchors: Float[AnyArray, "slots 2"]  # width and height, relative to the image

    @classmethod
    def of(cls, size: Shape, anchors: np.ndarray) -> Grid:
        rows, columns = np.indices(size, np.float32)
        cells = np.stack([columns.ravel(), rows.ravel()], axis=1)
        return cls(size, cells.repeat(len(anchors), 0), np.tile(anchors.astype(np.float32), (len(cells), 1)))

    @property
    def extent(self) -> np.ndarray:
        return np.array(self.size[::-1], np.float32)

    def take(self, slots: Array) -> Grid:
        return Grid(self.size, *(jnp.take(array, slots, 0, mode="clip") for array in self[1:]))

    def boxes(self, offsets: Array, factors: Array) -> Array:
        """Boxes from offsets within their cells and multiples of their anchors."""
        return jnp.concatenate([(self.cells + offsets) / self.extent, self.anchors * factors], -1)

    def encode(self, boxes: Array) -> tuple[Array, Array]:
        """The inverse of `boxes`."""
        return boxes[..., :2] * self.extent - self.cells, boxes[..., 2:] / self.anchors


def shape_overlaps(sizes: AnyArray, truths: Truths, kind: str = "iou") -> Array:
    """[M, A]: the IoU of each truth with each of [..., A, 2] widths and heights, about one centre."""
    return shape_iou(jnp.asarray(sizes), truths.boxes[:, None, 2:], kind)


def is_last(slots: Array, count: int) -> Array:
    """Whether each entry is the last to name its slot. Slots from `count` on stand for none."""
    order = jnp.arange(len(slots))
    last = jnp.full(count, -1).at[slots].max(order, mode="drop")
    return last.at[slots].get(mode="fill", fill_value=-1) == order


def is_first(slots: Array, count: int) -> Array:
    return is_last(slots[::-1], count)[::-1]


def focal_weight(p: Array) -> Array:
    """Darknet's factor on the class deltas, for a true class that scores p."""
    p = p + 1e-15
    return (1 - p) * (1 - p - 2 * p * jnp.log(p)) / 2


class DetectionHead(Loss):
    """A head that predicts boxes. The last head's keys steer the augmentation.

    Attributes:
        classes: the number of classes.
        num: the number of anchors, or for [detection] of boxes in a cell.
        max: training refuses an image with more boxes than this.
        jitter: training moves each edge of the image by up to this share of it.
        resize: training zooms by up to this factor.
        random: trains at a new input size every ten iterations, up to this factor from [net]'s; 1 means 1.4.
        map: a file that gives, for each class of the data set, the network's class.
    """

    is_head = True
    overlap: ClassVar[tuple[str, float]] = ("iou", 0.0)  # the measure and exponent for NMS

    classes: int = key(default=20, low=1)
    num: int = key(default=1, low=1, high=1000)
    max: int | None = key(default=None, low=1, training=True)
    jitter: float = key(default=0.2, low=0, high=1, training=True)
    resize: float = key(default=1.0, low=0.01, high=100, only=ALEXEYAB, training=True)
    random: float = key(default=0.0, low=0, high=10, training=True)
    map: ClassMap | None = None

    def wanted_inputs(self) -> int:
        """The channels, or for a flat head the values, that it must be given."""
        raise NotImplementedError

    def objectness_inputs(self) -> np.ndarray:
        """Marks those of its inputs that are logits of objectness."""
        return np.zeros(self.wanted_inputs(), bool)

    def decode(self, y: Map, decoding: Decoding) -> Decoded:
        raise NotImplementedError

    def objectness(self, y: Map) -> Float[Array, "batch slots"]:
        """For each of the boxes of `decode`."""
        return y.reshape(y.shape[0], -1, self.wanted_inputs())[..., self.objectness_inputs()].reshape(y.shape[0], -1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.map and max(self.map.classes) >= self.classes:
            raise self.fault(f"the map names class {max(self.map.classes)}, but classes={self.classes}", "map")

    def truths(self, scope: Scope) -> Truths:
        """The batch's truths, with a leading axis to `vmap` over."""
        truth = scope.truth
        assert truth is not None
        require_shape("a detector's truth", truth, [None, None, 5], "[B, M, 5], rows of (class, cx, cy, w, h)")
        truth = truth if truth.shape[1] else jnp.zeros((len(truth), 1, 5))
        classes = truth[..., 0].astype(jnp.int32)
        known = (classes >= 0) & (classes < (len(self.map.classes) if self.map else self.classes))
        present = known & (truth[..., 3] > 0) & (truth[..., 4] > 0)
        classes = jnp.where(known, jnp.asarray(self.map.classes)[classes] if self.map else classes, 0)
        return Truths(classes, jnp.where(present[..., None], truth[..., 1:], 0.5), present)


def frozen(y: Array, entries: int) -> Array:
    """A head's output as [B, slots, entries], outside differentiation."""
    return outside_gradient(y).reshape(y.shape[0], -1, entries)


class AnchorHead(DetectionHead):
    """A head whose boxes are multiples of anchors.

    Attributes:
        anchors: a width and a height for each anchor: in pixels, but for [region] in cells.
    """

    anchors: tuple[float, ...] | None = key(default=None, low=1e-6)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.anchors and len(self.anchors) != 2 * self.num:
            fault = self.fault(
                f"anchors has {len(self.anchors)} numbers, but num={self.num} needs {2 * self.num}", "anchors"
            )
            if len(self.anchors) < 2 * self.num or len(self.anchors) % 2:
                raise fault
            warn(f"{fault}; the rest are used only where a mask names them")

    @property
    def anchor_sizes(self) -> np.ndarray:
        return np.array(self.anchors or [0.5] * 2 * self.num, np.float32).reshape(-1, 2)
