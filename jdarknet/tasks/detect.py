"""Finding objects in images."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jdarknet import ops
from jdarknet.data.resizing import Fit, Fitted
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.tree import ClassMap
from jdarknet.layers.head import Decoding, DetectionHead
from jdarknet.network.functions import stream
from jdarknet.network.graph import Network
from jdarknet.network.predictor import Forward, inference
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import Carry, Outputs
from jdarknet.ops.arrays import Array, Examples
from jdarknet.tasks.pipeline import Pipeline

_CENTRE = np.array([0.5, 0.5, 0, 0], np.float32)


class Detections(NamedTuple):
    """What was found in one image, best first. A box that scores in two classes has two rows.

    Attributes:
        boxes: left, top, width and height, in pixels. They are not clipped to the image.
        scores: from 0 to 1.
        classes: their indices.
        image_size: height and width.

    Example:
        >>> jd.detector(net, params, state)("jdarknet-demo/shapes/0000.jpg").image_size
        (256, 256)
    """

    boxes: Float[np.ndarray, "found 4"]
    scores: Float[np.ndarray, " found"]
    classes: Int[np.ndarray, " found"]
    image_size: tuple[int, ...]

    @property
    def relative(self) -> np.ndarray:
        """[N, 4]: (cx, cy, w, h) as shares of the image, as in label files."""
        corners, sides = np.split(self.boxes / (self.image_size[::-1] * 2), 2, axis=1)
        return np.hstack([corners + sides / 2, sides])


def in_pixels(boxes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The inverse of `Detections.relative`."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]) * np.array(size[::-1] * 2, np.float32)


def corners(found: Detections) -> np.ndarray:
    """Left, top, right and bottom, within the image."""
    edges = np.hstack([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]])
    return edges.astype(float).clip(0, found.image_size[::-1] * 2)


def last_head(net: Network) -> DetectionHead:
    heads = net.detection_heads
    if not heads:
        raise DarknetError("this network is no detector: it has no [yolo], [Gaussian_yolo], [region] or [detection]")
    for head in heads:
        if head.classes != heads[0].classes:
            raise head.fault(f"classes={head.classes} differs from the first head's {heads[0].classes}", "classes")
    return heads[-1]


def class_count(net: Network, mapped: bool = False) -> int:
    """The classes of the network, or with `mapped` those of the data set that its `map` is for."""
    head = last_head(net)
    return len(head.map.classes) if mapped and head.map else head.classes


def default_fit(net: Network) -> Fit:
    return "letterbox" if net.settings.letter_box else "stretch"


def decoder(
    net: Network,
    forward: Forward,
    thresh: float = 0.25,
    hier: float = 0.5,
    class_map: ClassMap | None = None,
) -> Forward:
    """Wraps a forward pass to give every head's boxes [B, N, 4] and scores [B, N, classes]."""

    def decode(x: Examples) -> tuple[Array, Array]:
        outputs = [y[0] for y in forward(x[None])] if net.is_recurrent else forward(x)
        decoding = Decoding(x.shape[1:3], net.rules, thresh, None if class_map else hier)
        heads = [net.layers[index] for index in net.heads]
        with jax.numpy_rank_promotion("allow"):
            decoded = [head.decode(y, decoding) for head, y in zip(heads, outputs) if isinstance(head, DetectionHead)]
        boxes, scores = zip(*decoded)
        joined = jnp.concatenate(scores, 1)
        return jnp.concatenate(boxes, 1), joined[..., np.array(class_map.classes)] if class_map else joined

    return decode


def detector(
    net: Network,
    params: Params,
    state: State,
    thresh: float = 0.25,
    nms: float = 0.45,
    letter_box: bool = False,
    hier: float = 0.5,
    class_map: ClassMap | None = None,
) -> Pipeline[Detections]:
    """Prepares a detector for images of any size.

    Args:
        net: a detector.
        params: from `load`.
        state: likewise.
        thresh: the score that a detection must exceed.
        nms: the overlap allowed within a class, measured as the cfg's `nms_kind` says.
        letter_box: keep the aspect ratio, as `letter_box=1` in the cfg does; else images are stretched.
        hier: the probability down to which a class hierarchy is followed.
        class_map: score just these classes, numbered as it lists them.

    Returns:
        `detect(image)`, which gives the `Detections` for a path or an RGB array; for a list, a list. Its
        `each(images)` streams results in constant memory, and `follow(frames)` carries a recurrent network's state.

    Example:
        >>> boxes, scores, classes, _ = jd.detector(net, params, state)("jdarknet-demo/shapes/0000.jpg")
        >>> boxes.shape[1], bool(scores[0] > 0.5)
        (4, True)
    """
    overlap = last_head(net).overlap

    def finish(outputs: tuple[np.ndarray, np.ndarray], fitted: Fitted, size: tuple[int, ...]) -> Detections:
        boxes, scores = outputs
        slots, classes = np.divmod(np.flatnonzero(scores > thresh), scores.shape[1])
        finite = np.isfinite(boxes[slots]).all(1)
        slots, classes = slots[finite], classes[finite]
        boxes, scores = boxes[slots], scores[slots, classes]
        boxes = (boxes - _CENTRE) / np.array(fitted.share * 2, np.float32) + _CENTRE
        kept = ops.nms(boxes, scores, classes, nms, *overlap)
        return Detections(in_pixels(boxes[kept], size), scores[kept], classes[kept], size)

    function = decoder(net, inference(net, params, state), thresh, hier, class_map)
    mode: Fit = "letterbox" if letter_box else default_fit(net)
    if not net.is_recurrent:
        return Pipeline(net, function, mode, finish)

    @jax.jit
    def step(params: Params, state: State, x: Array, carry: Carry | None) -> tuple[Outputs, Carry]:
        outputs, carry = stream(net, params, state, x[None], carry)
        return decoder(net, lambda _: outputs, thresh, hier, class_map)(x), carry

    return Pipeline(net, function, mode, finish, functools.partial(step, *jax.tree.map(jnp.array, (params, state))))
