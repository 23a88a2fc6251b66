"""Darknet's rules, against NumPy written from their formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.ops import ACTIVATIONS

KEY = jax.random.key(0)
X = np.float32([-5, -2.5, -1, -0.3, 0, 0.4, 1, 1.5, 4.5, 7])


def pulled_back(function, g, *arguments):
    y, pullback = jax.vjp(function, *map(jnp.asarray, arguments))
    return jax.device_get((y, *pullback(jnp.asarray(g, y.dtype))))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


SLOPES = {
    "linear": lambda y: np.ones_like(y),
    "sigmoid": lambda y: y * (1 - y),
    "relu": lambda y: 1.0 * (y > 0),
    "ramp": lambda y: (y > 0) + 0.1,
    "leaky": lambda y: np.where(y > 0, 1, 0.1),
    "tanh": lambda y: 1 - y * y,
    "relu6": lambda y: 1.0 * ((y > 0) & (y < 6)),
    "hardtan": lambda y: 1.0 * (abs(y) < 1),
    "lhtan": lambda y: np.where((y > 0) & (y < 1), 1, 0.001),
    "stair": lambda y: 1.0 * (np.floor(y) != y),
}


@pytest.mark.parametrize("name", SLOPES)
def test_slope_comes_from_the_output(name):
    y, dx = pulled_back(lambda x: jd.ops.activate(x, name), np.ones_like(X), X)
    np.testing.assert_allclose(dx, SLOPES[name](y), atol=1e-6)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_slope_is_the_derivative_away_from_kinks(name):
    x, g, direction = X[None] + np.float32(0.13), normal(1, 10), normal(1, 10, seed=1)
    with jax.enable_x64():
        ahead, behind = (
            np.asarray(jd.ops.activate(jnp.asarray(x + step * direction.astype(float)), name)) for step in (1e-6, -1e-6)
        )
    dx = pulled_back(lambda x: jd.ops.activate(x, name), g, x)[1]
    assert (dx * direction).sum() == pytest.approx(((ahead - behind) * g).sum() / 2e-6, rel=1e-4, abs=1e-5)


def test_dropout():
    x, g = normal(100, 100), normal(100, 100, seed=1)
    kept = np.asarray(jax.random.uniform(KEY, x.shape)) >= 0.3
    y, dx = pulled_back(lambda x: jd.ops.dropout(x, KEY, 0.3), g, x)
    np.testing.assert_allclose(y, x * kept / 0.7, rtol=1e-6)
    np.testing.assert_allclose(dx, g * kept / 0.7, rtol=1e-6)
    assert kept.mean() == pytest.approx(0.7, abs=0.02)
    np.testing.assert_array_equal(x, normal(100, 100))


@pytest.mark.parametrize("name", ["linear", "sigmoid", "relu", "ramp", "tanh"])
def test_fused_dropout_takes_the_slope_of_the_dropped_output(name):
    x = normal(500)
    kept = np.asarray(jax.random.uniform(KEY, x.shape)) >= 0.5
    y, dx = pulled_back(lambda x: jd.ops.activate_with_dropout(x, name, KEY, 0.5), np.ones_like(x), x)
    np.testing.assert_allclose(y, 2 * kept * np.asarray(jd.ops.activate(x, name)), rtol=1e-6)
    np.testing.assert_allclose(dx, SLOPES[name](y), atol=1e-6)


T = np.float32([0, 1, 2, -1234, 0.5, 1, 0, 1.5, -2, 9])
D = T - X
COSTS = {
    "sse": (D**2, D),
    "detection": (D**2 * [1, 0, 0, 0, 0, 1, 1, 1, 1, 1], D * [1, 0, 0, 0, 0, 1, 1, 1, 1, 1]),
    "masked": (D**2 * (T != -1234), D * (T != -1234)),
    "smooth": (np.where(abs(D) < 1, D**2, 2 * abs(D) - 1), D.clip(-1, 1)),
    "L1": (abs(D), np.where(D > 0, 1, -1)),
    "seg": (D**2 * np.where(T == 0, 0.25, 1), D * np.where(T == 0, 0.25, 1)),
    "wgan": (np.where(T != 0, -X, X), np.where(T > 0, 1, -1)),
}


@pytest.mark.parametrize("kind", COSTS)
def test_cost(kind):
    value, dx = pulled_back(lambda x: jd.ops.cost(x, T, kind, scale=3, noobj=0.25), 1, X)
    assert value == pytest.approx(COSTS[kind][0].sum(), rel=1e-6)
    np.testing.assert_allclose(dx, -3 * COSTS[kind][1], rtol=1e-6)


def test_no_truth_no_cost():
    value, dx = pulled_back(lambda x: jd.ops.cost(x, None), 1, X)
    assert value == 0
    assert not dx.any()


@pytest.mark.parametrize("xnor", [False, True])
def test_binary_convolution_with_ties_at_zero(xnor):
    x, weights, g = normal(2, 5, 6, 3), normal(3, 3, 3, 4, seed=1), normal(2, 5, 6, 4, seed=2)
    x.flat[::4], x.flat[1::9], x.flat[2::11], weights.flat[::5] = 0, 1, -1, 0
    signed = np.where(weights > 0, 1, -1) * abs(weights).mean((0, 1, 2))
    padded = np.pad(np.where(x >= 0, 1.0, -1.0) if xnor else x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    y, dpadded, dweights = np.zeros(g.shape), np.zeros(padded.shape), np.zeros(weights.shape)
    for i, j in np.ndindex(3, 3):
        y += padded[:, i : i + 5, j : j + 6] @ signed[i, j]
        dpadded[:, i : i + 5, j : j + 6] += g @ signed[i, j].T
        dweights[i, j] = np.einsum("bhwc,bhwf->cf", padded[:, i : i + 5, j : j + 6], g)
    dx = dpadded[:, 1:-1, 1:-1] * (abs(x) < 1 if xnor else 1)
    conv = jax.jit(lambda x, weights: (jd.ops.xnor_conv if xnor else jd.ops.binary_conv)(x, weights, padding=1))
    for actual, expected in zip(pulled_back(conv, g, x, weights), (y, dx, dweights)):
        np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_batch_norm():
    x, scales, biases, dy = normal(2, 3, 4), normal(4, seed=1), normal(4, seed=2), normal(2, 3, 4, seed=3)
    centred, s, g = x - x.mean((0, 1)), np.sqrt(x.var((0, 1), ddof=1) + 1e-5), scales * dy
    dx = g / s - g.mean((0, 1)) / s - centred * (g * centred).mean((0, 1)) / s**3
    expected = scales * centred / s + biases, dx, (dy * centred / s).sum((0, 1)), dy.sum((0, 1))
    for actual, wanted in zip(pulled_back(lambda *a: jd.ops.batch_norm(*a)[0], dy, x, scales, biases), expected):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 2, None), (2, 1, None), (3, 2, 0), (5, 1, None), (2, 3, 1)]
)
@pytest.mark.parametrize("platform", ["cpu", "plain"])
def test_maxpool_gives_ties_to_the_first(size, stride, padding, platform):
    x = np.random.default_rng(0).integers(-3, 0, (2, 7, 8, 3)).astype(np.float32)
    total = size - 1 if padding is None else padding
    padded = np.pad(x, [(0, 0), *[(total // 2, total - total // 2)] * 2, (0, 0)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
    g, dpadded = normal(*windows.shape[:4]), np.zeros(padded.shape)
    for b, i, j, c in np.ndindex(g.shape):
        down, across = divmod(windows[b, i, j, c].argmax(), size)
        dpadded[b, i * stride + down, j * stride + across, c] += g[b, i, j, c]
    with jd.ops.lowering_for(platform):
        y, dx = pulled_back(jax.jit(lambda x: jd.ops.maxpool(x, size, stride, padding)), g, x)
    np.testing.assert_array_equal(y, windows.max((4, 5)))
    np.testing.assert_allclose(dx, dpadded[:, total // 2 :, total // 2 :][:, :7, :8], atol=1e-5)


def test_rules_compose_with_vmap_and_scan():
    def loss(x, key):
        y = jd.ops.activate(jd.ops.dropout(jd.ops.binarize(x), key, 0.5), "ramp")
        return jd.ops.cost(y, jnp.zeros_like(y))

    xs, keys = normal(3, 10), jax.random.split(KEY, 3)
    each = np.stack([jax.grad(loss)(x, key) for x, key in zip(xs, keys)])
    assert each.any()
    np.testing.assert_allclose(jax.vmap(jax.grad(loss))(xs, keys), each, rtol=1e-6)
    np.testing.assert_allclose(
        jax.grad(lambda xs: jax.lax.map(lambda a: loss(*a), (xs, keys)).sum())(xs), each, rtol=1e-6
    )
