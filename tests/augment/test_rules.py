"""Each augmentation against AlexeyAB's rule, worked with OpenCV as his loader does, or against a formula."""

import colorsys

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.augment import mixing, views
from jdarknet.augment.colours import Colouring
from jdarknet.augment.sources import Sources, frame_of, painted, whole
from jdarknet.ops.arrays import numpy_promotion

KEY, KEYS = jax.random.key(0), jax.random.split(jax.random.key(0), 12)
NOISE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
SMOOTH = cv2.resize(NOISE[:5, :6], (200, 100), interpolation=cv2.INTER_CUBIC)
BOX = np.float32([[2, 0.4, 0.5, 0.2, 0.4]])


def alexeyabs_view(left, right, top, bottom, flips):
    """Cuts so many pixels off each edge of SMOOTH, pads with its mean, and resizes to 64×48."""
    padded = cv2.copyMakeBorder(SMOOTH, *[200] * 4, cv2.BORDER_CONSTANT, value=cv2.mean(SMOOTH))
    sized = cv2.resize(padded[200 + top : 300 - bottom, 200 + left : 400 - right], (64, 48))
    return sized[:, ::-1] if flips else sized


def drawn(view, part):
    sources, frame = Sources.of([SMOOTH]), frame_of((48, 64))
    each_view, parts, labels = jax.tree.map(lambda array: array[None], (view, part, BOX))
    tiles, boxes = views.shown(sources, each_view, parts, labels, frame)
    return np.asarray(painted(sources, tiles, (48, 64))), boxes[0]


@pytest.mark.parametrize("flips", [False, True])
@numpy_promotion()
def test_jitter_and_zoom_move_the_edges_as_alexeyabs_do(flips):
    """With jitter=.25 and resize=2, each edge takes -.25 to .25 of its own, and -.5 to .25 that two share."""
    view = views.jittered(jnp.array([0.7, 0.1, 0.3, 0.9, 0.8, 0.6]), 0.25, 2).flipped(jnp.array(flips))
    image, boxes = drawn(view, whole(frame_of((48, 64))))
    left, right, top, bottom = 20 + 20, -40 - 10, -10 + 10, 20 - 5
    assert np.quantile(abs(image.astype(int) - alexeyabs_view(left, right, top, bottom, flips)), 0.97) <= 2
    x = (80 - left) / 210
    np.testing.assert_allclose(boxes, [[2, 1 - x if flips else x, 50 / 85, 40 / 210, 40 / 85]], atol=1e-5)


@pytest.mark.parametrize("flips", [False, True])
@pytest.mark.parametrize("quadrant", range(4))
@numpy_promotion()
def test_a_mosaics_corner_shift_is_alexeyabs(quadrant, flips):
    """The outer edges become the image's own, and the view's inner corner goes where the quadrants meet."""
    is_low, is_right = divmod(quadrant, 2)
    across = (50, 0) if is_right != flips else (0, 50)
    expected = alexeyabs_view(*across, *((20, 0) if is_low else (0, 20)), flips)
    expected = expected[
        slice(None, 28) if is_low else slice(28, None), slice(None, 40) if is_right else slice(40, None)
    ]
    part = np.array([[0, 0, 24, 20], [24, 0, 64, 20], [0, 20, 24, 48], [24, 20, 64, 48]], np.int32)[quadrant]
    view = views.View(jnp.array([[0.3, -0.05], [0.05, 0.15]]), jnp.array(False)).flipped(jnp.array(flips))
    inner = mixing.INNER_EDGES[quadrant]
    image, _ = drawn(mixing.against_centre(mixing.cornered(view, inner), inner, part, frame_of((48, 64))), part)
    np.testing.assert_allclose(image[part[1] : part[3], part[0] : part[2]], expected, atol=1)


def coloured(terms, saturates):
    planes = Colouring(0.5, 2, 2, saturates).applied(list(jnp.float32(NOISE.T)), list(jnp.float32(terms)))
    return np.stack(planes).T


@pytest.mark.parametrize("terms", [(-0.1, 1.4, 0.8), (0.1, 0.7, 1.3), (0.45, 1, 1)])
def test_a_detectors_colours_saturate_as_opencvs_bytes_do(terms):
    hue, saturation, value = np.moveaxis(cv2.cvtColor(NOISE, cv2.COLOR_RGB2HSV), 2, 0)
    hsv = np.dstack([hue + 179 * terms[0], saturation * terms[1], value * terms[2]]).round().clip(0, 255)
    expected = cv2.cvtColor(hsv.astype(np.uint8), cv2.COLOR_HSV2RGB)
    assert np.quantile(abs(coloured(terms, saturates=True) - expected), 0.99) < 8.5  # OpenCV's hue has steps of 2°
    assert terms[0] > 0 or np.quantile(abs(coloured(terms, saturates=False) - expected), 0.99) > 30


@pytest.mark.parametrize("terms", [(-0.1, 1.4, 0.8), (0.3, 0.7, 1.3)])
def test_other_colours_wrap_as_darknets_floats_do(terms):
    def distorted(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel.astype(float))
        return colorsys.hsv_to_rgb((hue + terms[0]) % 1, saturation * terms[1], value * terms[2])

    np.testing.assert_allclose(coloured(terms, saturates=False), np.apply_along_axis(distorted, 2, NOISE), atol=2e-3)


def test_recolour_keeps_alpha_and_exposes_grey():
    rgba = np.dstack([NOISE, NOISE[..., 0]])
    np.testing.assert_array_equal(jd.augment.recolour(KEY, rgba)[..., 3], NOISE[..., 0])
    greys = jax.vmap(lambda key: jd.augment.recolour(key, np.full((1, 1, 1), 100, np.uint8), exposure=2))(KEYS)
    assert 50 <= greys.min() < 100 < greys.max() <= 200


@pytest.mark.parametrize("size", [9, 16])
def test_blur_is_opencvs(size):
    expected = cv2.GaussianBlur(NOISE, (size | 1, size | 1), 0.3 * (size // 2 - 1) + 0.8)
    np.testing.assert_allclose(jd.augment.blur(NOISE, size), expected, atol=1)
    expected[12:28, 18:30] = NOISE[12:28, 18:30]
    np.testing.assert_allclose(jd.augment.blur(NOISE, size, spared=BOX), expected, atol=1)


def test_noise_has_its_deviation():
    noisy = np.asarray(jd.augment.add_noise(KEY, np.full_like(SMOOTH, 128), 10))
    np.testing.assert_allclose([noisy.mean(), noisy.std()], [128, 10], atol=0.15)


def test_flip_mirrors_about_half():
    images, boxes = jax.device_get(jax.vmap(lambda key: jd.augment.flip(key, NOISE, BOX))(KEYS))
    is_flipped = boxes[:, 0, 1] > 0.5
    assert 2 < is_flipped.sum() < 10
    np.testing.assert_array_equal(images, np.where(is_flipped[:, None, None, None], NOISE[:, ::-1], NOISE))
    np.testing.assert_allclose(boxes[:, 0, 1], np.where(is_flipped, 0.6, 0.4), atol=1e-6)


def test_jitter_without_an_amount_resizes_as_opencv_does():
    image, boxes = jd.augment.jitter(KEY, SMOOTH, BOX, (48, 64), amount=0)
    np.testing.assert_allclose(image, cv2.resize(SMOOTH, (64, 48)), atol=1)
    np.testing.assert_allclose(boxes, BOX, atol=1e-6)
    _, boxes = jd.augment.jitter(KEY, SMOOTH, BOX, (64, 64), amount=0, letter_box=True)
    np.testing.assert_allclose(boxes, BOX * [1, 1, 1, 1, 0.5], atol=1e-6)


def test_mosaic_joins_four_corners():
    images, all_of_it = [NOISE // 4 + 64 * index for index in range(4)], np.float32([[1, 0.5, 0.5, 1, 1]])
    image, boxes = jax.jit(jd.augment.mosaic)(KEY, images, [all_of_it] * 4)
    x, y = np.round(np.asarray(boxes[0, 3:]) * [60, 40]).astype(int)
    assert 12 <= x <= 48
    upper, lower = [images[0][-y:, -x:], images[1][-y:, :-x]], [images[2][:-y, -x:], images[3][:-y, :-x]]
    np.testing.assert_array_equal(image, np.vstack([np.hstack(upper), np.hstack(lower)]))
    np.testing.assert_allclose(boxes[:, 3:].prod(1), np.bincount(np.ravel(image // 64)) / image.size, atol=1e-6)


def test_cutmix_drops_a_box_that_is_mostly_hidden():
    box = np.float32([[2, 24.5 / 60, 20.5 / 40, 13 / 60, 17 / 40]])  # no patch hides exactly three quarters
    images, labels = [np.zeros_like(NOISE), np.ones_like(NOISE)], [box, np.float32([[1, 0.5, 0.5, 1, 1]])]
    mixed, boxes = jax.device_get(jax.vmap(lambda key: jd.augment.cutmix(key, images, labels))(KEYS))
    is_kept = mixed[:, 12:29, 18:31].mean((1, 2, 3)) <= 0.75
    assert 0 < is_kept.sum() < len(KEYS)
    np.testing.assert_allclose(boxes[:, 0], box * is_kept[:, None], atol=1e-6)
    np.testing.assert_allclose(boxes[:, 1, 3:].prod(1), mixed.mean((1, 2, 3)), atol=1e-6)


def test_mixup_averages_and_keeps_all_boxes():
    image, boxes = jd.augment.mixup([NOISE, NOISE[::-1]], [BOX, np.vstack([BOX, BOX])])
    np.testing.assert_allclose(image, NOISE / 2 + NOISE[::-1] / 2, atol=0.5)
    np.testing.assert_array_equal(boxes, BOX * [[1], [0], [1], [1]])


def test_a_random_crop_scales_and_turns_within_its_limits():
    """On a ramp, the slope of the result shows both."""
    ramp = np.tile(np.arange(200, dtype=np.uint8)[:, None], (200, 1, 1))

    def crop(key):
        return jd.augment.random_crop(key, ramp, (20, 20), min_crop=25, max_crop=50, angle=20, flip=False)

    pieces = np.asarray(jax.vmap(crop)(KEYS), float)[..., 0]
    is_whole = pieces[:, 6:14, 6:14].min((1, 2)) > 0
    across = (pieces[is_whole, 10, 13] - pieces[is_whole, 10, 6]) / 7
    down = (pieces[is_whole, 13, 10] - pieces[is_whole, 6, 10]) / 7
    assert 3.8 < np.hypot(across, down).min() < np.hypot(across, down).max() < 8.2
    assert 10 < abs(np.degrees(np.arctan2(down, across))).max() < 22
