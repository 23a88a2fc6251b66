"""Boxes ranked by objectness, whatever their class, and how many of the true ones they find."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jdarknet import ops
from jdarknet.data.detection_set import Sample
from jdarknet.layers.head import Decoding, DetectionHead
from jdarknet.network.graph import Network
from jdarknet.network.predictor import inference, specialize
from jdarknet.network.variables import Params, State
from jdarknet.ops.arrays import Array
from jdarknet.tasks.detect import decoded, head_outputs, last_head
from jdarknet.tasks.pipeline import Pipeline

RECALL_THRESH = 0.001
_RECALL_NMS = 0.4
_HIT = 0.5  # the overlap that finds a true box


def rows_of(outputs: list[tuple[DetectionHead, Array]], decoding: Decoding) -> Float[Array, "batch slots entries"]:
    """A row for every slot: cx, cy, w and h as shares, objectness, and the scores."""
    boxes, scores = decoded(outputs, decoding)
    objectness = jnp.concatenate([head.objectness(y) for head, y in outputs], 1)
    return jnp.concatenate([boxes, objectness[..., None], scores], 2)


def proposer(net: Network, params: Params, state: State, thresh: float, hier: float = 0.5) -> Pipeline[np.ndarray]:
    """Stretches each image, and gives its rows."""
    last_head(net)
    forward, decoding = inference(net, params, state), Decoding(net.settings.input_shape[:2], net.rules, thresh, hier)
    return Pipeline(net, specialize(lambda x: rows_of(head_outputs(net, forward, x), decoding)), "stretch")


def proposed(rows: np.ndarray, thresh: float) -> np.ndarray:
    return rows[(rows[:, 4] > thresh) & np.isfinite(rows[:, :4]).all(1)]


def suppressed(rows: np.ndarray, overlap: float) -> np.ndarray:
    """The rows that are left, best first."""
    return rows[ops.nms(rows[:, :4], rows[:, 4], thresh=overlap)]


class Recall(NamedTuple):
    """Totals over the images so far."""

    found: int = 0
    truths: int = 0
    proposals: int = 0
    overlap: float = 0.0  # of each true box with its closest proposal


def running_recall(stream: Iterable[np.ndarray], samples: Iterable[Sample]) -> Iterator[Recall]:
    total = Recall()
    for rows, sample in zip(stream, samples):
        boxes = suppressed(proposed(rows, RECALL_THRESH), _RECALL_NMS)[:, :4]
        best = np.asarray(ops.box_iou(sample.boxes[:, None, 1:], boxes[None])).max(1, initial=0)
        total = Recall(
            total.found + int((best > _HIT).sum()),
            total.truths + len(best),
            total.proposals + len(boxes),
            total.overlap + float(best.sum()),
        )
        yield total
