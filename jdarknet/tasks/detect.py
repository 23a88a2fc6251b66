"""Finding objects in images."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jdarknet import ops
from jdarknet.augment.resizing import Fit
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.tree import ClassMap
from jdarknet.layers.head import Decoding, DetectionHead
from jdarknet.network.functions import stream
from jdarknet.network.graph import Network
from jdarknet.network.predictor import Forward, inference
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import Carry
from jdarknet.ops.arrays import Array, Examples
from jdarknet.tasks import candidates
from jdarknet.tasks.candidates import Candidates
from jdarknet.tasks.pipeline import Pipeline, Seen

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
        shares = self.boxes / (self.image_size[::-1] * 2)
        shares[:, :2] += shares[:, 2:] / 2
        return shares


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

    def finish(found: Candidates, seen: Seen) -> Detections:
        finite = np.isfinite(np.asarray(found.boxes)).all(1)
        boxes, scores, classes = (np.compress(finite, array, 0) for array in found)
        boxes = (boxes - _CENTRE) / np.array(seen.share * 2, np.float32) + _CENTRE
        kept = ops.nms(boxes, scores, classes, nms, *overlap)
        return Detections(in_pixels(boxes[kept], seen.size), scores[kept], classes[kept], seen.size)

    def selecting(forward: Forward) -> Callable[[Examples], candidates.Selection]:
        decode = decoder(net, forward, thresh, hier, class_map)
        return lambda x: candidates.selected(decode(x), thresh)

    @jax.jit
    def step(params: Params, state: State, x: Array, carry: Carry | None) -> tuple[Any, Carry]:
        outputs, carry = stream(net, params, state, x[None], carry)
        return selecting(lambda _: outputs)(x), carry

    mode: Fit = "letterbox" if letter_box else default_fit(net)
    fetch = functools.partial(candidates.fetched, thresh=thresh)
    stepping = functools.partial(step, *jax.tree.map(jnp.array, (params, state))) if net.is_recurrent else None
    return Pipeline(net, selecting(inference(net, params, state)), mode, finish, fetch, stepping)
