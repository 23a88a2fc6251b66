import jax
import numpy as np
import pytest

import jdarknet as jd

RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def darknets_resize(image, height, width):
    """Columns and then rows, as in image.c."""
    for axis, want in (1, width), (0, height):
        places = np.linspace(0, image.shape[axis] - 1, want)
        image = np.apply_along_axis(lambda line, at=places: np.interp(at, np.arange(len(line)), line), axis, image)
    return image


@pytest.mark.parametrize("lowering", ["cpu", "plain"])
@pytest.mark.parametrize(
    ("shape", "size"), [((37, 53, 3), (16, 20)), ((5, 3, 1), (33, 18)), ((1, 1, 4), (3, 2)), ((9, 8, 6), (2, 31))]
)
def test_resize_is_darknets(shape, size, lowering):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = darknets_resize(image / 255, *size)
    with jd.ops.lowering_for(lowering):
        for given in image, np.float32(image / 255):
            np.testing.assert_allclose(jd.augment.resize(given, size), expected, atol=1e-5)


def test_letterbox_and_crop():
    barred = np.pad(RGB / 255, [(1, 2), (0, 0), (0, 0)], constant_values=0.5)
    np.testing.assert_allclose(jd.augment.resize(RGB, (7, 6), fit="letterbox"), barred, atol=1e-6)
    np.testing.assert_allclose(jd.augment.resize(RGB, (4, 3), fit="crop"), RGB[:, 1:4] / 255, atol=1e-6)
    enlarged = np.pad(darknets_resize(RGB / 255, 20, 30), [(5, 5), (0, 0), (0, 0)], constant_values=0.5)
    np.testing.assert_allclose(jd.augment.resize(RGB, (30, 30), fit="letterbox"), enlarged, atol=1e-5)


def test_resize_under_jit_vmap_and_grad():
    images = np.stack([RGB, 255 - RGB])
    actual = jax.jit(jax.vmap(lambda image: jd.augment.resize(image, (5, 9))))(images)
    np.testing.assert_allclose(actual, [darknets_resize(image / 255, 5, 9) for image in images], atol=1e-5)
    slope = jax.grad(lambda image: jd.augment.resize(image, (1, 3)).sum())(np.zeros((1, 2, 1), np.float32))
    np.testing.assert_allclose(slope.ravel(), [1.5, 1.5])


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match="`fit` is one of"):
        jd.augment.resize(RGB, (2, 2), fit="pad")
    with pytest.raises(ValueError, match="not int32"):
        jd.augment.resize(RGB.astype(np.int32), (2, 2))
    with pytest.raises(ValueError, match="must be uint8"):
        jd.augment.recolour(jax.random.key(0), RGB / 255)
    with pytest.raises(ValueError, match="mosaic takes 4 images"):
        jd.augment.mosaic(jax.random.key(0), [RGB] * 3, [np.zeros((1, 5))] * 3)
