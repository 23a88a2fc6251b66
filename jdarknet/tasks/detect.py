"""Finding objects in images."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet import ops
from jdarknet.data.resizing import Fitted
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.tree import ClassMap
from jdarknet.layers.head import Decoding, DetectionHead
from jdarknet.network.functions import stream
from jdarknet.network.graph import Network
from jdarknet.network.predictor import inference
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import Carry
from jdarknet.ops.arrays import Array
from jdarknet.tasks.pipeline import Pipeline

_CENTRE = np.array([0.5, 0.5, 0, 0], np.float32)


class Detections(NamedTuple):
    """What was found in one image, best first. A box that scores in two classes has two rows."""

    boxes: np.ndarray  # [N, 4]: left, top, width, height, in pixels; not clipped to the image
    scores: np.ndarray  # [N]
    classes: np.ndarray  # [N]
    image_size: tuple[int, ...]  # height and width

    @property
    def relative(self) -> np.ndarray:
        """[N, 4]: (cx, cy, w, h) as shares of the image, as in label files."""
        corners, sides = np.split(self.boxes / (self.image_size[::-1] * 2), 2, axis=1)
        return np.hstack([corners + sides / 2, sides])


def in_pixels(boxes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The inverse of `Detections.relative`."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]) * np.array(size[::-1] * 2, np.float32)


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


def decoder(
    net: Network,
    forward: Callable[[Array], tuple[Array, ...]],
    thresh: float = 0.25,
    hier: float = 0.5,
    class_map: ClassMap | None = None,
) -> Callable[[Array], tuple[Array, Array]]:
    """Wraps a forward pass to give every head's boxes [B, N, 4] and scores [B, N, classes]."""

    def decode(x: Array) -> tuple[Array, Array]:
        outputs = [y[0] for y in forward(x[None])] if net.is_recurrent else forward(x)
        decoding = Decoding(x.shape[1:3], net.rules, thresh, None if class_map else hier)
        heads = (net.layers[index] for index in net.heads)
        with jax.numpy_rank_promotion("allow"):
            boxes, scores = zip(
                *(head.decode(y, decoding) for head, y in zip(heads, outputs) if isinstance(head, DetectionHead))
            )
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
    """Returns `detect(image)`, for a path or an RGB array of any size, or a list of them.

    Args:
        net: a detector.
        params: from `load`.
        state: likewise.
        thresh: the score that a detection must exceed.
        nms: the overlap allowed within a class, measured as the cfg's `nms_kind` says.
        letter_box: keep the aspect ratio, as `letter_box=1` in the cfg does; else images are stretched.
        hier: the probability down to which a class hierarchy is followed.
        class_map: score just these classes, numbered as it lists them.

    Example:
        boxes, scores, classes, _ = jd.detector(net, params, state)("dog.jpg")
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
    mode: Literal["letterbox", "stretch"] = "letterbox" if letter_box or net.settings.letter_box else "stretch"
    if not net.is_recurrent:
        return Pipeline(net, function, mode, finish)

    @jax.jit
    def step(params: Params, state: State, x: Array, carry: Carry | None) -> tuple[tuple[Array, Array], Carry]:
        outputs, carry = stream(net, params, state, x[None], carry)
        return decoder(net, lambda _: outputs, thresh, hier, class_map)(x), carry

    return Pipeline(net, function, mode, finish, functools.partial(step, *jax.tree.map(jnp.array, (params, state))))
