"""A cfg's whole augmentation, which resamples each image once."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Int, Real, UInt32

from jdarknet import ops
from jdarknet.augment import filters, mixing, views
from jdarknet.augment.colours import COLOUR_DRAWS, Colouring
from jdarknet.augment.crops import CROP_DRAWS, Cropping
from jdarknet.augment.mixing import INNER_EDGES, PART_DRAWS, Mix
from jdarknet.augment.sources import Frame, Size, Sources, frame_of
from jdarknet.augment.views import JITTER_DRAWS, View
from jdarknet.layers import hierarchy
from jdarknet.network.graph import Network
from jdarknet.network.settings import Settings
from jdarknet.ops.arrays import AnyArray, Array, Key, numpy_promotion
from jdarknet.ops.fusion import fused
from jdarknet.ops.painting import Tiles, paint

type _Bits = UInt32[AnyArray, " 2"]  # of a Threefry key, as the host can make them
_BACKGROUND_BLUR, _CLASSIFIER_BLUR = 17, 15  # the kernels for blur=1


class Choice(NamedTuple):
    """What goes into each image of a batch, but for the pixels."""

    mix: Int[AnyArray, " images"]
    labels: Real[AnyArray, "images tiles ..."]  # each source's boxes, or its class
    leaders: Int[AnyArray, "images 2"]  # the rows of the whole batch's draws that give its geometry and its colours


class _Draws(NamedTuple):
    """Uniform numbers for each image, drawn at once: XLA is slow to compile each further draw."""

    geometry: Array  # a row for each tile
    parts: Array
    colours: Array  # a row for each tile
    blur: Array
    noise: Array

    @classmethod
    def of(cls, key: Key, images: int, choice: Choice) -> _Draws:
        shape = images, 2, choice.labels.shape[1] + 1, max(JITTER_DRAWS + 2, CROP_DRAWS, COLOUR_DRAWS, PART_DRAWS)
        draws = fused(lambda key: jax.random.uniform(key, shape, jnp.float32))(key)
        geometry, colours = (draws[choice.leaders[:, use], use] for use in range(2))
        return cls(geometry[:, 1:], geometry[:, 0, :PART_DRAWS], colours[:, 1:], colours[:, 0, 0], colours[:, 0, 1])


def mixes(settings: Settings) -> list[Mix]:
    return [mix for mix in (Mix.MIXUP, Mix.CUTMIX, Mix.MOSAIC) if getattr(settings, mix.name.lower())]


def cropping(settings: Settings) -> Cropping:
    least = settings.min_ratio * settings.width if settings.min_ratio else settings.min_crop
    most = settings.max_ratio * settings.width if settings.max_ratio else settings.max_crop
    size = settings.height, settings.width
    return Cropping.of(size, least, most, settings.aspect, settings.angle, settings.flip)


class _Plan(NamedTuple):
    tables: tuple[AnyArray, AnyArray]  # of the tiles
    truth: Array
    draws: _Draws


def augmented(net: Network, size: Size, key: _Bits, sources: Sources, choice: Choice) -> tuple[Array, Array]:
    """x and truth. The places of the sources are [images, tiles], with a sequence's images in order of time.

    The plan is slow to compile, and so is a program of its own, which serves every size.
    """
    return _carried_out(net, size, key, sources.pixels, choice, _planned(net, frame_of(size), key, sources, choice))


def _colouring(net: Network) -> Colouring:
    settings, saturates = net.settings, bool(net.detection_heads) and net.rules.hsv_saturates
    return Colouring(settings.hue, settings.saturation, settings.exposure, saturates)


@jax.jit
@numpy_promotion()
def _planned(net: Network, frame: Frame, key: _Bits, sources: Sources, choice: Choice) -> _Plan:
    layout: Callable = _detector_layout if net.detection_heads else _classifier_layout

    def one(start: AnyArray, extent: AnyArray, choice: Choice, draws: _Draws) -> _Plan:
        own = Sources(sources.pixels, start, extent)
        parts = mixing.parts_of(choice.mix, draws.parts, frame, len(start))
        tiles, truth = layout(net, frame, own, parts, choice.mix, choice.labels, draws.geometry)
        return _Plan(tiles._replace(terms=jax.vmap(_colouring(net).terms)(draws.colours)).tables(), truth, draws)

    draws = _Draws.of(_key(key), 2 * net.settings.images_per_iteration, choice)  # an odd batch's last pair is whole
    return jax.vmap(one)(sources.start, sources.extent, choice, draws)


@functools.partial(jax.jit, static_argnums=1)
@numpy_promotion()
def _carried_out(
    net: Network, size: Size, key: _Bits, pixels: Array, choice: Choice, plan: _Plan
) -> tuple[Array, Array]:
    settings, ((places, floats), truth, draws) = net.settings, plan
    painted = functools.partial(paint, pixels, size=size, finish=_colouring(net).applied, dtype=np.uint8)
    x = painted((places, floats))
    if settings.mixup:
        first = painted((places[:, :1], floats[:, :1]))
        x = jnp.where((choice.mix == Mix.MIXUP)[:, None, None, None], mixing.averaged(first, x), x)
    if settings.blur:
        blur: Callable = _detector_blur if net.detection_heads else _classifier_blur
        x = _each(functools.partial(blur, settings.blur), x, truth, draws.blur)
    if settings.gaussian_noise:
        x = _each(functools.partial(_noisy, settings.gaussian_noise, key), x, choice.leaders[:, 1], draws.noise)
    leading = (settings.time_steps, -1) if net.is_recurrent else (-1,)
    return x.reshape(*leading, *x.shape[1:]), truth.reshape(*leading, *truth.shape[1:])


def _each(function: Callable[..., Array], *arrays: AnyArray) -> Array:
    """A CPU takes one image at a time, which stays in cache, and can skip what a `cond` leaves out."""
    return lax.platform_dependent(
        *arrays, cpu=lambda *arrays: lax.map(lambda each: function(*each), arrays), default=jax.vmap(function)
    )


def _key(data: _Bits) -> Key:
    return jax.random.wrap_key_data(jnp.asarray(data), impl="threefry2x32")


def _noisy(deviation: int, key: _Bits, image: Array, leader: Array, draw: Array) -> Array:
    noisy = fused(lambda key, image: filters.add_noise(key, image, deviation))
    return lax.cond(draw < 0.5, noisy, lambda key, image: image, jax.random.fold_in(_key(key), leader), image)


def _detector_layout(
    net: Network, frame: Frame, sources: Sources, parts: Array, mix: Array, labels: Array, draws: Array
) -> tuple[Tiles, Array]:
    settings, head = net.settings, net.detection_heads[-1]

    def view_of(draws: Array, extent: AnyArray, inner: AnyArray, part: Array) -> View:
        flips, corners = draws[-2:] < 0.5
        view = views.jittered(draws[:JITTER_DRAWS], head.jitter, head.resize)
        view = view.letterboxed(extent, frame) if settings.letter_box else view
        view = view.flipped(flips) if settings.flip else view
        if not settings.mosaic:
            return view
        slid = view._replace(margins=jnp.where(corners, mixing.cornered(view, inner).margins, view.margins))
        slid = mixing.against_centre(slid, inner, part, frame)
        return view._replace(margins=jnp.where(mix == Mix.MOSAIC, slid.margins, view.margins))

    each_view = jax.vmap(view_of)(draws, sources.extent, INNER_EDGES[: len(parts)], parts)
    tiles, boxes = views.shown(sources, each_view, parts, labels, frame)
    if settings.cutmix:
        visible = mixing.without_hidden(boxes[0], parts[1], frame)
        boxes = boxes.at[0].set(jnp.where(mix == Mix.CUTMIX, visible, boxes[0]))
    return tiles, boxes.reshape(-1, 5)


def _detector_blur(strength: int, image: Array, boxes: Array, draw: Array) -> Array:
    """A third of the images get each: nothing; the background; or all, by at most an eighth of the smallest object."""
    height, width, _ = image.shape
    is_background = (draw >= 1 / 3) & ((draw < 2 / 3) | (strength == 1))
    sides = boxes[:, 3:] * np.array([width, height], np.float32)
    all_over = (sides / 8).min(initial=strength, where=sides > 0).astype(jnp.int32)
    size = jnp.where(is_background, _BACKGROUND_BLUR, jnp.where(draw < 1 / 3, 1, all_over))
    result = filters.blurred(image, size, max(strength, _BACKGROUND_BLUR))
    return jnp.where(is_background & filters.in_boxes(boxes, height, width), image, result)


def _classifier_layout(
    net: Network, frame: Frame, sources: Sources, parts: Array, mix: Array, labels: Array, draws: Array
) -> tuple[Tiles, Array]:
    """Truths mix in proportion to the images. A class of a hierarchy that one leaves open stays open."""
    to_source = jax.vmap(cropping(net.settings).to_source)(draws, sources.extent)
    shares = (parts[1:, 2:] - parts[1:, :2]).prod(1) / frame.prod() * jnp.where(mix == Mix.MIXUP, 0.5, 1)
    truths = _classifier_truths(net, labels)
    mixed = truths[0] + (shares[:, None] * (truths[1:] - truths[0])).sum(0)
    return sources.tiles(parts, to_source), jnp.where((truths == ops.SECRET_NUM).any(0), ops.SECRET_NUM, mixed)


def _classifier_truths(net: Network, labels: Array) -> Array:
    if net.class_tree:
        lineage, known = hierarchy.targets(labels, net.class_tree)
        return jnp.where(known, lineage.astype(jnp.float32), ops.SECRET_NUM)
    classes, eps = math.prod(net.nodes[-1].shape), net.settings.label_smooth_eps
    return jnp.where(labels[:, None] == np.arange(classes), np.float32(1 - eps), eps / max(classes - 1, 1))


def _classifier_blur(strength: int, image: Array, truth: Array, draw: Array) -> Array:
    size = _CLASSIFIER_BLUR if strength == 1 else strength
    return filters.blurred(image, jnp.where(draw < 0.25, size, 1), size)
