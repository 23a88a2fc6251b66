"""The boxes that score above the threshold. An accelerator sends the host just these, and not every box's scores."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jdarknet.ops.arrays import AnyArray, Array
from jdarknet.ops.target import on_cpu

_ROOM = 4096  # for each image. One with more has all its scores copied


class Candidates(NamedTuple):
    """By box, and then by class."""

    boxes: Float[AnyArray, "*found 4"]
    scores: Float[AnyArray, "*found"]
    classes: Int[AnyArray, "*found"]

    @classmethod
    def at(cls, places: AnyArray, boxes: AnyArray, scores: AnyArray) -> Candidates:
        slots, classes = places // scores.shape[1], places % scores.shape[1]
        return cls(boxes[slots], scores[slots, classes], classes)


class Selection(NamedTuple):
    boxes: Float[AnyArray, "batch slots 4"]
    scores: Float[AnyArray, "batch slots classes"]
    first: tuple[Int[Array, " batch"], Candidates] | None  # the count of each image's, and as many as there is room for


def selected(decoded: Sequence[Array], thresh: float | Array) -> Selection:
    """A CPU's arrays need no copy, and NumPy searches them faster than XLA does."""

    def first(boxes: Array, scores: Array) -> tuple[Array, Candidates]:
        ranks = jnp.cumsum((scores > thresh).ravel(), dtype=jnp.int32)
        wanted = np.arange(1, min(_ROOM, scores.size) + 1, dtype=np.int32)
        return ranks[-1], Candidates.at(jnp.searchsorted(ranks, wanted, method="scan_unrolled"), boxes, scores)

    boxes, scores = decoded
    return Selection(boxes, scores, None if on_cpu() else jax.vmap(first)(boxes, scores))


def fetched(selection: Selection, thresh: float) -> Iterator[Candidates]:
    """Those of each image, on the host."""
    first = jax.device_get(selection.first)
    for image in range(len(selection.boxes)):
        if first and (count := first[0][image]) <= _ROOM:
            yield Candidates(*(array[image, :count] for array in first[1]))
        else:
            boxes, scores = np.asarray(selection.boxes)[image], np.asarray(selection.scores)[image]
            yield Candidates.at(np.flatnonzero(scores > thresh), boxes, scores)
