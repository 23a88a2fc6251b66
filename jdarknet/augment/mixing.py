"""Making one image of several: mosaic, CutMix and mixup."""

import enum
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet.augment.sources import (
    Frame,
    Labels,
    Picture,
    Size,
    Sources,
    checked_labels,
    frame_of,
    painted,
    require_pictures,
    whole,
)
from jdarknet.augment.views import View, clipped, shown
from jdarknet.ops.arrays import AnyArray, Array, Key, numpy_promotion

PART_DRAWS = 4
_MOST_HIDDEN = 0.75  # of a box that is kept under a patch
# For each quadrant and each axis, whether its first edge and its second faces the point where the quadrants meet.
INNER_EDGES = np.array([[[right, not right], [low, not low]] for low in (0, 1) for right in (0, 1)], bool)


class Mix(enum.IntEnum):
    NONE = 0
    MIXUP = 1
    CUTMIX = 2
    MOSAIC = 3

    @property
    def images(self) -> int:
        return (1, 2, 2, 4)[self]


def quadrants(draws: Array, frame: Frame) -> Array:
    """Four parts that meet somewhere in the middle three fifths."""
    cut = jnp.clip(jnp.round(frame * (0.2 + 0.6 * draws[:2])).astype(jnp.int32), 1, frame - 1)
    return jnp.hstack([jnp.where(INNER_EDGES[..., 0], cut, 0), jnp.where(INNER_EDGES[..., 1], cut, frame)])


def patch(draws: Array, frame: Frame) -> Array:
    """A part with 30 to 80 % of each side."""
    lengths = jnp.round(frame * (0.3 + 0.5 * draws[:2]))
    corner = jnp.round(draws[2:] * (frame - lengths))
    return jnp.concatenate([corner, corner + lengths]).astype(jnp.int32)


def parts_of(mix: AnyArray, draws: Array, frame: Frame, count: int) -> Array:
    """The first `count` parts of an output. Those that it does not use are empty."""
    second = jnp.where(mix == Mix.CUTMIX, patch(draws, frame), whole(frame) * (mix == Mix.MIXUP))
    layered = jnp.stack([whole(frame), second, *np.zeros((2, 4), np.int32)])
    return jnp.where(mix == Mix.MOSAIC, quadrants(draws, frame), layered)[:count]


def cornered(view: View, inner: AnyArray) -> View:
    """The same size of view, slid until its two outer edges are the image's own."""
    return view._replace(margins=view.margins.sum(1, keepdims=True) * inner)


def against_centre(view: View, inner: AnyArray, part: Array, frame: Frame) -> View:
    """Slides a view until its corner, less any padding, touches the point where the quadrants meet."""
    free = 1 - (part[2:] - part[:2]) / frame
    padding = jnp.clip(-(inner * view.margins).sum(1) / view.span, 0, free)
    return view.moved(jnp.where(inner[:, 1], free - padding, padding - free))


def without_hidden(boxes: Array, part: Array, frame: Frame) -> Array:
    hidden = clipped(boxes, part, frame)[:, 3:].prod(1)
    return jnp.where((hidden > _MOST_HIDDEN * boxes[:, 3:].prod(1))[:, None], 0, boxes)


def averaged(first: AnyArray, second: AnyArray) -> Array:
    return ((jnp.asarray(first, jnp.uint16) + second + 1) // 2).astype(jnp.uint8)


def _checked(images: Sequence[Picture], boxes: Sequence[Labels], mix: Mix) -> tuple[Array, Size]:
    """The boxes as one array, and the size of the images."""
    require_pictures(*images)
    if len(images) != mix.images or len(boxes) != mix.images or len({image.shape for image in images}) > 1:
        raise ValueError(f"{mix.name.lower()} takes {mix.images} images of one shape, and the boxes of each")
    labels = list(map(checked_labels, boxes))
    padded = [jnp.pad(each, [(0, max(map(len, labels)) - len(each)), (0, 0)]) for each in labels]
    return jnp.stack(padded), (images[0].shape[0], images[0].shape[1])


@numpy_promotion()
def mosaic(key: Key, images: Sequence[Picture], boxes: Sequence[Labels]) -> tuple[Array, Array]:
    """Joins four images at a random point, which a corner of each touches.

    Args:
        key: for the point.
        images: four of one shape, for the top left, top right, bottom left and bottom right.
        boxes: those of each, as for `jitter`.

    Returns:
        An image of that shape, and [4M, 5] boxes.

    Example:
        >>> new_image, new_boxes = jd.augment.mosaic(key, [image] * 4, [boxes] * 4)
        >>> new_image.shape, new_boxes.shape
        ((48, 64, 3), (4, 5))
    """
    (labels, size), sources = _checked(images, boxes, Mix.MOSAIC), Sources.of(images)
    frame = frame_of(size)
    parts = quadrants(jax.random.uniform(key, (PART_DRAWS,), jnp.float32), frame)
    views = jax.vmap(functools.partial(against_centre, View.plain(), frame=frame))(INNER_EDGES, parts)
    tiles, labels = shown(sources, views, parts, labels, frame)
    return painted(sources, tiles, size), labels.reshape(-1, 5)


@numpy_promotion()
def cutmix(key: Key, images: Sequence[Picture], boxes: Sequence[Labels]) -> tuple[Array, Array]:
    """Pastes a random patch of the second image on the first, which loses the boxes that are over ¾ hidden.

    Args:
        key: for the patch.
        images: two of one shape.
        boxes: those of each, as for `jitter`.

    Returns:
        An image of that shape, and [2M, 5] boxes.

    Example:
        >>> jd.augment.cutmix(key, [image, 255 - image], [boxes, boxes])[1].shape
        (2, 5)
    """
    (labels, size), sources = _checked(images, boxes, Mix.CUTMIX), Sources.of(images)
    frame = frame_of(size)
    parts = jnp.stack([whole(frame), patch(jax.random.uniform(key, (PART_DRAWS,), jnp.float32), frame)])
    tiles, (under, over) = shown(sources, jax.vmap(View.plain, axis_size=2)(), parts, labels, frame)
    return painted(sources, tiles, size), jnp.vstack([without_hidden(under, parts[1], frame), over])


@numpy_promotion()
def mixup(images: Sequence[Picture], boxes: Sequence[Labels]) -> tuple[Array, Array]:
    """Averages two images, and keeps the boxes of both.

    Args:
        images: two of one shape.
        boxes: those of each, as for `jitter`.

    Returns:
        An image of that shape, and [2M, 5] boxes.

    Example:
        >>> print(jd.augment.mixup([image, 255 - image], [boxes, boxes])[0].max())
        128
    """
    labels, _ = _checked(images, boxes, Mix.MIXUP)
    return averaged(*images), labels.reshape(-1, 5)
