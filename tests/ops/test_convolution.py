import functools
import random

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.network.predictor import specialize
from jdarknet.ops.lowerings import depthwise, direct, grouped, winograd
from jdarknet.ops.target import tuned_jit
from jdarknet.ops.windows import Window


def geometry(rng):
    size, stride = ((rng.randint(1, high), rng.randint(1, high)) for high in (4, 3))
    return Window.of(size, stride, (rng.randint(0, 3), rng.randint(0, 3)), rng.randint(1, 2))


def dense(rng):
    return geometry(rng), rng.randint(1, 5), rng.randint(1, 9), 1


def undilated(rng):
    window, *rest = dense(rng)
    return window._replace(dilation=(1, 1)), *rest


def in_groups(rng):
    groups = rng.choice([2, 3, 4, 8])
    return geometry(rng), groups * rng.randint(2, 5), groups * rng.randint(1, 6), groups


def one_a_group(rng):
    channels = rng.choice([2, 5, 8, 16, 24])
    window = rng.choice([geometry(rng), Window.of((3, 3), 1, 1)])
    return window, channels, channels * rng.choice([1, 1, 2]), channels


def three_by_three(rng):
    return Window.of((3, 3), 1, (rng.randint(0, 2), rng.randint(0, 2))), rng.randint(1, 9), rng.randint(1, 9), 1


LOWERINGS = {
    "kernel": (direct.kernel, dense),
    "matrix_product": (direct.matrix_product, dense),
    "multiply_add": (direct.multiply_add, dense),
    "by_rows": (direct.by_rows, undilated),
    "grouped": (grouped.convolve, in_groups),
    "depthwise": (depthwise.convolve, one_a_group),
    **{f"winograd{tile}": (functools.partial(winograd.convolve, tile=tile), three_by_three) for tile in (2, 4)},
}


def with_gradients(lowering, x, weights, window):
    y, pullback = jax.vjp(lambda x, weights: lowering(x, weights, window), x, weights)
    return y, *pullback(jax.random.normal(jax.random.key(0), y.shape))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", LOWERINGS)
def test_lowerings_match_the_plain_one(name, seed):
    (lowering, draw), rng, normal = LOWERINGS[name], random.Random(seed), np.random.default_rng(seed).standard_normal
    window, channels, filters, groups = draw(rng)
    x = normal((rng.randint(1, 4), rng.randint(7, 12), rng.randint(7, 12), channels), np.float32)
    weights = normal((*window.size, channels // groups, filters), np.float32)
    run = jax.jit(with_gradients, static_argnums=(0, 3))
    for actual, expected in zip(run(lowering, x, weights, window), run(direct.plain, x, weights, window)):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("images", "side", "filters", "stride"),
    [(1, 13, 128, 1), (2, 26, 96, 1), (3, 40, 64, 2)],
    ids=["panels", "one panel", "kernel"],
)
def test_tuned_programs_match_the_plain_one(images, side, filters, stride):
    normal, window = np.random.default_rng(0).standard_normal, Window.of((3, 3), stride, 1)
    x, weights = normal((images, side, side, 32), np.float32), normal((3, 3, 32, filters), np.float32)

    def conv(x, weights, window):
        return jd.ops.conv(x, weights, window.stride, 1)

    expected = with_gradients(direct.plain, x, weights, window)
    inferred = specialize(lambda x: conv(x, weights, window), fuse=True)
    trained = tuned_jit(lambda x, weights: with_gradients(conv, x, weights, window))(x, weights)
    for actual, wanted in zip((inferred(x), *trained), (expected[0], *expected), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5 * np.abs(wanted).max())
    x[0, 5, 5, 0] = np.nan
    assert np.isnan(inferred(x)[0, 5 // stride, 5 // stride]).all()


@pytest.mark.parametrize(("groups", "channels", "filters"), [(32, 128, 128), (3, 15, 6), (2, 64, 256)])
def test_grouped_inference(groups, channels, filters):
    normal, window = np.random.default_rng(0).standard_normal, Window.of((3, 3), 1, 1)
    x, weights = normal((2, 9, 7, channels), np.float32), normal((3, 3, channels // groups, filters), np.float32)
    expected, dx, _ = with_gradients(direct.plain, x, weights, window)
    actual = specialize(lambda x: grouped.convolve(x, weights, window), fuse=True)(x)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())
    on_host = jax.jit(
        lambda x: with_gradients(lambda x, _, window: grouped.convolve(x, weights, window), x, 0.0, window)
    )
    np.testing.assert_allclose(on_host(x)[1], dx, atol=1e-5 * np.abs(dx).max())


def test_conv_against_numpy():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((2, 9, 8, 64), np.float32), rng.standard_normal((3, 3, 64, 64), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    expected = np.einsum("bhwcij,ijcf->bhwf", windows.astype(float), weights)
    np.testing.assert_allclose(jax.jit(lambda x: jd.ops.conv(x, weights, padding=1))(x), expected, atol=1e-3)
    batched = jax.jit(jax.vmap(lambda image: jd.ops.conv(image[None], weights, padding=1)[0]))
    np.testing.assert_allclose(batched(x), expected, atol=1e-3)


def test_second_derivative_through_a_maxpool():
    x = np.float32([1, 4, 2, 3]).reshape(1, 2, 2, 1)
    slope = jax.grad(lambda x: (jd.ops.maxpool(x, 2, 2) ** 3).sum())
    np.testing.assert_allclose(jax.grad(lambda x: slope(x).sum())(x).ravel(), [0, 24, 0, 0])


def test_channels_must_fit():
    with pytest.raises(ValueError, match="cannot convolve"):
        jd.ops.conv(np.zeros((1, 4, 4, 3)), np.zeros((1, 1, 2, 2)))
