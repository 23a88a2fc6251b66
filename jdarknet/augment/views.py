"""A detector's view of an image: where each of its edges is moved to, and what that does to the boxes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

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
from jdarknet.ops.arrays import AnyArray, Array, Key, numpy_promotion
from jdarknet.ops.painting import Tiles

JITTER_DRAWS = 6
_MOST_CUT = 0.9  # of a side. A draw that cuts more leaves that axis whole


class View(NamedTuple):
    """The rows of `margins` are (left, right) and (top, bottom), after any mirroring. A negative one is padding."""

    margins: Float[Array, "2 2"]  # shares of the image that are cut off
    is_mirrored: Bool[Array, ""]

    @classmethod
    def plain(cls) -> View:
        return cls(jnp.zeros((2, 2), jnp.float32), jnp.array(False))

    @property
    def span(self) -> Array:
        return 1 - self.margins.sum(1)

    def flipped(self, flips: Array) -> View:
        across = jnp.where(flips, self.margins[0, ::-1], self.margins[0])
        return View(jnp.stack([across, self.margins[1]]), self.is_mirrored ^ flips)

    def letterboxed(self, extent: AnyArray, frame: Frame) -> View:
        scales = extent / frame
        return self._replace(margins=self.margins - (scales.max() / scales - 1)[:, None] / 2)

    def moved(self, shift: Array) -> View:
        """Looks further right and down, by shares of the view."""
        return self._replace(margins=self.margins + (shift * self.span)[:, None] * np.array([1, -1], np.float32))

    def to_source(self, extent: AnyArray, frame: Frame) -> Array:
        step = self.span * extent / frame
        first = self.margins[:, 0] * extent + step / 2 - 0.5
        across = jnp.stack([step[0], 0, first[0]])
        across = jnp.where(self.is_mirrored, jnp.stack([0, 0, extent[0] - 1]) - across, across)
        return jnp.stack([across, jnp.stack([0, step[1], first[1]])])

    def boxes(self, labels: Array, part: AnyArray, frame: Frame) -> Array:
        """As they appear in a part of the output."""
        classes, centres, sides = jnp.split(labels, [1, 3], axis=1)
        centres = jnp.where(self.is_mirrored & np.array([True, False]), 1 - centres, centres)
        centres = (centres - self.margins[:, 0]) / self.span
        return clipped(jnp.hstack([classes, centres, sides / self.span]), part, frame)


def clipped(labels: Array, part: AnyArray, frame: Frame) -> Array:
    """A box that is cropped to less than a pixel becomes a row of zeros, so that the others keep their rows."""
    pixel = 1 / frame
    classes, centres, sides = jnp.split(labels, [1, 3], axis=1)
    low, high = (jnp.clip(centres + half * sides, part[:2] * pixel, part[2:] * pixel) for half in (-0.5, 0.5))
    is_visible = (high - low > jnp.minimum(sides / 2, pixel)).all(1, keepdims=True) & (sides > 0).all(1, keepdims=True)
    return jnp.where(is_visible, jnp.hstack([classes, (low + high) / 2, high - low]), 0)


def jittered(draws: Array, amount: float, resize: float) -> View:
    """Each edge has its own draw for `amount`. For `resize`, left and top share one, and right and bottom another."""
    grow = max(resize, 1 / resize)
    least, most = (1 - grow) / 2, (1 - 1 / grow) / 2 if resize > 1 else 0
    margins = amount * (2 * draws[:4].reshape(2, 2) - 1) + least + (most - least) * draws[4:]
    is_wild = (margins.sum(1) > _MOST_CUT) | (margins.max(1) > _MOST_CUT)
    return View(jnp.where(is_wild[:, None], 0, margins), jnp.array(False))


def shown(sources: Sources, views: View, parts: AnyArray, labels: Array, frame: Frame) -> tuple[Tiles, Array]:
    """A tile for each source, padded with its mean colour, and its boxes."""
    to_source = jax.vmap(lambda view, extent: view.to_source(extent, frame))(views, sources.extent)
    boxes = jax.vmap(lambda view, *each: view.boxes(*each, frame))(views, labels, parts)
    return sources.tiles(parts, to_source, sources.mean_colours()), boxes


@numpy_promotion()
def jitter(
    key: Key,
    image: Picture,
    boxes: Labels,
    size: Size,
    *,
    amount: float = 0.2,
    resize: float = 1.0,
    letter_box: bool = False,
) -> tuple[Array, Array]:
    """Crops or pads each edge at random, and stretches the result to a size. Padding has the image's mean colour.

    Args:
        key: for the draws.
        image: [H, W, C] of uint8.
        boxes: [M, 5] rows of (class, cx, cy, w, h) in shares of the image, padded with zeros.
        size: the new height and width.
        amount: each edge moves by up to this share of the image, as with a head's `jitter`.
        resize: zooms by up to this factor; below 1, only outwards.
        letter_box: first pads the image to the new aspect ratio.

    Returns:
        The new image, and its boxes. One that has left it becomes a row of zeros.

    Example:
        >>> new_image, new_boxes = jd.augment.jitter(key, image, boxes, (32, 32), amount=0.3)
        >>> new_image.shape, new_boxes.shape
        ((32, 32, 3), (1, 5))
    """
    require_pictures(image)
    sources, view = Sources.of([image]), jittered(jax.random.uniform(key, (JITTER_DRAWS,), jnp.float32), amount, resize)
    frame = frame_of(size)
    view = view.letterboxed(sources.extent[0], frame) if letter_box else view
    views, parts, labels = jax.tree.map(lambda array: array[None], (view, whole(frame), checked_labels(boxes)))
    tiles, boxes = shown(sources, views, parts, labels, frame)
    return painted(sources, tiles, size), boxes[0]


@numpy_promotion()
def flip(key: Key, image: Picture, boxes: Labels) -> tuple[Array, Array]:
    """Mirrors half of the images from left to right.

    Args:
        key: for the draw.
        image: [H, W, C] of uint8.
        boxes: as for `jitter`.

    Returns:
        The image and its boxes.

    Example:
        >>> new_image, new_boxes = jd.augment.flip(key, image, boxes)
        >>> print(new_boxes[0, 1] in (0.25, 0.75))
        True
    """
    require_pictures(image)
    view, frame = View.plain().flipped(jax.random.bernoulli(key)), frame_of(image.shape)
    return jnp.where(view.is_mirrored, image[:, ::-1], image), view.boxes(checked_labels(boxes), whole(frame), frame)
