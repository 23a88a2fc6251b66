"""Whole networks inside other JAX programs, against the plain operations."""

import jax
import numpy as np
import pytest

import jdarknet as jd

KEY, X = jax.random.key(0), np.random.default_rng(0).random((2, 8, 8, 3), np.float32)
BLOCK = "[net] width=8 height=8 channels=3 [conv] filters=4 size=3 pad=1 batch_normalize=1 activation=leaky"
HEADS = [
    "[conv] filters=6 [yolo] classes=1 anchors=2,2",
    "[conv] filters=6 [region] classes=1",
    "[conn] output=24 [detection] side=2",
]


def agree(function, *arguments):
    with jd.ops.lowering_for("plain"):
        expected = function(*arguments)
    for ours, plain in zip(*map(jax.tree.leaves, (function(*arguments), expected)), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4 * np.abs(plain).max())


def test_the_gradient_of_losses_that_pass_the_state_on(cfg):
    net, truth = cfg(f"{BLOCK} [avgpool] [softmax]"), np.eye(4, dtype=np.float32)[:2]
    params, state = jd.init(net, KEY)

    def total(params):
        def step(state, x):
            return jd.loss(net, params, state, x, truth)[::-1]

        return 3 * jax.lax.scan(step, state, np.stack([X, X * X]))[1].sum()

    each = [jax.grad(lambda params, x=x: jd.loss(net, params, state, x, truth)[0])(params) for x in (X, X * X)]
    for actual, first, second in zip(*map(jax.tree.leaves, (jax.grad(total)(params), *each))):
        np.testing.assert_allclose(actual, 3 * (first + second), atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("head", HEADS)
def test_a_detector_learns_with_x64_enabled(cfg, head, dtype):
    net, truth = cfg(f"{BLOCK} {head}"), np.full((2, 1, 5), 0.5, np.float32)
    params, state = jd.init(net, KEY)
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        agree(jax.grad(lambda params: jd.loss(net, params, state, X.astype(dtype), truth)[0]), params)


def test_a_layer_with_an_effect(cfg):
    means = []

    class Watch(jd.layers.Layer):
        sections = ("watch",)

        def __call__(self, scope, x):
            jax.debug.callback(means.append, x.mean())
            return x

    watched = jd.Network((net := cfg(BLOCK)).settings, [*net.layers, Watch()])
    (y,) = jd.predictor(watched, *jd.init(watched, KEY))(X)
    jax.effects_barrier()
    np.testing.assert_allclose(means, [y.mean()], rtol=1e-5)
