"""Layers that have no training case from a C program: finite differences, or Darknet's rule where it departs."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jdarknet as jd

FORWARD = Path(__file__).parents[1] / "reference/forward"
KEY = jax.random.key(0)
CALCULUS = {
    "rnn": "[rnn] output=4 hidden=5 shortcut=1 activation=tanh",
    "gru": "[gru] output=4 tanh=1",
    "lstm": "[lstm] output=4",
    "crnn": "[crnn] hidden=3 output=2 pad=1 activation=tanh",
    "conv_lstm": "[conv_lstm] output=2 pad=1 peephole=1",
    "history": "[history] history_size=2",
    "crop": "[crop] crop_height=3 crop_width=2 flip=1 angle=20 saturation=1.5 exposure=1.5 shift=.2",
    "deconvolutional": "[deconv] filters=2 size=3 stride=2 pad=1",
    "activation": "[activation] activation=gelu",
    "reorg": "[reorg] stride=2",
    "reorg3d": "[reorg3d] stride=2",
    "sam": "[conv] filters=4 [sam] from=0",
    "scale_channels": "[implicit] filters=4 [scale_channels] from=0",
    "local_avgpool": "[local_avgpool] size=3 stride=2",
    "weighted_shortcut": "[conv] filters=4 [shortcut] from=0 weights_type=per_channel weights_normalization=softmax",
    "unequal_shortcut": "[conv] filters=5 stride=2 [shortcut] from=0 alpha=.5 beta=2",
    "antialiasing": "[conv] filters=2 size=3 pad=1 stride=2 antialiasing=1 [maxpool] stride=2 antialiasing=1",
    "share_index": "[conv] filters=4 [conv] filters=4 share_index=1",
    "maxpool_depth": "[maxpool] maxpool_depth=1 out_channels=2",
    "upsample": "[upsample] stride=3 scale=.5 [upsample] stride=-2 [empty]",
    "dilation": "[conv] filters=4 size=3 pad=1 dilation=2 groups=2 stride_x=2",
}


@pytest.mark.parametrize("name", CALCULUS)
def test_against_finite_differences(cfg, name):
    net = cfg(
        f"[net] width=4 height=4 channels=3 [conv] filters=4 activation=tanh {CALCULUS[name]} [cost]",
        dialect="alexeyab",
    )
    params, state = jd.init(net, KEY)
    rng, leading = np.random.default_rng(0), (3, 2) if net.is_recurrent else (2,)
    x, truth = rng.random((*leading, 4, 4, 3), np.float32), rng.random((*leading, *net.nodes[-1].shape), np.float32)
    grads = ravel_pytree(jax.grad(lambda params: jd.loss(net, params, state, x, truth, KEY)[0])(params))[0]
    (flat, unravel), direction = ravel_pytree(params), rng.standard_normal(len(grads), np.float32)

    def half_cost(step):
        (y,), _ = jd.apply(net, unravel(flat + step * direction), state, x, train=True, key=KEY)
        return ((np.asarray(y, float) - truth) ** 2).sum() / 2 / np.prod(leading)

    assert float(grads @ direction) == pytest.approx((half_cost(3e-4) - half_cost(-3e-4)) / 6e-4, rel=5e-3)


def delta(net, x, truth):
    """Darknet's δ at the input, and the printed loss."""
    arrays = jd.init(net, KEY)
    value, dx = jax.value_and_grad(lambda x: jd.loss(net, *arrays, x, truth, KEY)[0])(jnp.asarray(x))
    return -len(x) * np.asarray(dx), float(value)


X, T = np.random.default_rng(0).random((2, 2, 2, 3, 5), np.float32)
NET = "[net] width=3 height=2 channels=5"


def test_lrn_leaves_out_the_cross_terms(cfg):
    squares = np.apply_along_axis(np.convolve, -1, X**2, np.ones(3), "same")
    factor = (1.5 + 0.3 * squares) ** -0.6
    actual, _ = delta(cfg(f"{NET} [lrn] size=3 alpha=.3 beta=.6 kappa=1.5 [cost]"), X, T)
    np.testing.assert_allclose(actual, (T - X * factor) * factor, atol=1e-6)


def test_l2norm_passes_the_delta_on(cfg):
    np.testing.assert_allclose(
        delta(cfg(f"{NET} [l2norm] [cost]"), X, T)[0], T - X / np.linalg.norm(X, axis=3, keepdims=True), atol=1e-6
    )


def test_logistic_has_cross_entropy(cfg):
    y, (actual, value) = 1 / (1 + np.exp(-X)), delta(cfg(f"{NET} [logistic]"), X, T)
    np.testing.assert_allclose(actual, T - y, atol=1e-6)
    assert value == pytest.approx(-(T * np.log(y) + (1 - T) * np.log(1 - y)).sum() / 2, rel=1e-5)


def test_batchnorm_layer_has_darknets_rule(cfg):
    centred, s = X - X.mean((0, 1, 2)), np.sqrt(X.var((0, 1, 2), ddof=1) + 1e-5)
    g = T - centred / s
    expected = (g - g.mean((0, 1, 2))) / s - centred * (g * centred).mean((0, 1, 2)) / s**3
    np.testing.assert_allclose(delta(cfg(f"{NET} [batchnorm] [cost]"), X, T)[0], expected, atol=1e-5)


def test_spatial_softmax(cfg):
    y = np.exp(X / 2) / np.exp(X / 2).sum(3, keepdims=True)
    np.testing.assert_allclose(delta(cfg(f"{NET} [softmax] spatial=1 temperature=2"), X, T)[0], T - y, atol=1e-6)


def test_tree_softmax_skips_unknown_groups(cfg):
    x, truth = X.reshape(6, 10), np.tile(np.float32([0, 1, 0, -1234, -1234, 0, 0, 1, -1234, -1234]), (6, 1))
    y = np.hstack([np.exp(part) / np.exp(part).sum(1, keepdims=True) for part in np.split(x, [3, 5, 8], 1)])
    actual, _ = delta(cfg(f"[net] inputs=10 [softmax] tree={FORWARD}/softmax_tree/classes.tree"), x, truth)
    np.testing.assert_allclose(actual, np.where(truth < 0, 0, truth - y), atol=1e-6)


def test_cost_smooth_and_thresh(cfg):
    d = 0.8 * T + 0.2 / 30 - X
    np.testing.assert_allclose(delta(cfg(f"{NET} [cost] smooth=.2 thresh=6"), X, T)[0], d * (abs(d) >= 0.2), atol=1e-6)


ONE_CELL = "[net] width=1 height=1 channels={}"


def test_yolo_counters_per_class(cfg):
    head = "[yolo] classes=2 anchors=.5,.5 counters_per_class=90,10 max_delta=4 cls_normalizer=.5 iou_normalizer=1"
    actual, _ = delta(
        cfg(f"{ONE_CELL.format(7)} {head}"), np.zeros((1, 1, 1, 7), np.float32), np.float32([[[1, 0.6, 0.5, 0.5, 0.5]]])
    )
    np.testing.assert_allclose(actual.ravel(), [4 * 1.75 * 0.1, 0, 0, 0, 4 * 0.5, -0.5, 4 * 0.5 * 0.5], atol=1e-6)


def test_yolo_truth_thresh_assigns_other_anchors(cfg):
    net = cfg(
        f"{ONE_CELL.format(6)} [yolo] classes=1 mask=0 num=2 anchors=.5,.5,.6,.6 truth_thresh=.6", dialect="pjreddie"
    )
    actual, _ = delta(net, np.zeros((1, 1, 1, 6), np.float32), np.float32([[[0, 0.5, 0.5, 0.6, 0.6]]]))
    np.testing.assert_allclose(actual.ravel(), [0, 0, *[1.64 * np.log(1.2)] * 2, 0.5, 0.5], atol=1e-6)


def test_region_of_pjreddie(cfg):
    """The factor 2 - wh; logistic classes, of which a second truth sets only its own."""
    net = cfg(f"{ONE_CELL.format(8)} [region] classes=3 anchors=.5,.5", dialect="pjreddie")
    truth = np.float32([[[0, 0.5, 0.5, 0.2, 0.2], [2, 0.7, 0.5, 0.5, 0.5]]])
    actual, value = delta(net, np.zeros((1, 1, 1, 8), np.float32), truth)
    np.testing.assert_allclose(actual.ravel(), [1.75 * 0.2 / 4, 0, 0, 0, 0.5 / 4, 0.5, -0.5, 0.5], atol=1e-6)
    assert value == pytest.approx((1.75 * 0.2) ** 2 + 4 * 0.25)


def test_region_tree_and_map(cfg, tmp_path):
    (tmp_path / "classes.map").write_text("6\n9\n")
    net = cfg(
        f"{ONE_CELL.format(15)} "
        f"[region] classes=10 anchors=.5,.5 tree={FORWARD}/softmax_tree/classes.tree map=classes.map"
    )
    actual, _ = delta(net, np.zeros((1, 1, 1, 15), np.float32), np.float32([[[1, 0.5, 0.5, 0.5, 0.5]]]))
    np.testing.assert_allclose(actual.ravel()[5:], [2 / 3, -1 / 3, -1 / 3, 0.5, -0.5, 0, 0, 0, -0.5, 0.5], atol=1e-6)


def test_contrastive(cfg):
    net = cfg(
        "[net] width=3 height=1 channels=4 [empty] [conv] filters=6 stopbackward=0 [yolo] classes=1 anchors=1,1 "
        "delta_normalizer=0 [route] layers=0 [contrastive] yolo_layer=2 temperature=.5 cls_normalizer=2"
    )
    z = np.random.default_rng(0).standard_normal((6, 4), np.float32)
    truth = np.tile(np.float32([[0, x, 0.5, 0.3, 0.9] for x in (0.1, 0.5, 0.9)]), (2, 1, 1))
    lengths, expected = np.linalg.norm(z, axis=1), np.zeros((6, 4))
    s = z @ z.T / np.outer(lengths, lengths)

    def p(i, j):
        ratio = np.exp(2 * s[i, j]) / sum(np.exp(2 * s[k, j]) for k in range(6) if k not in (i, j))
        return 0.9999 if ratio > 1 else ratio

    for i in range(6):
        j = (i + 3) % 6
        expected[i] = (z[j] - s[i, j] * z[i]) * (1 - p(i, j))
        expected[i] -= sum((z[k] - s[i, k] * z[i]) * p(i, k) for k in [k for k in range(6) if k not in (i, j)][:3])
    np.testing.assert_allclose(
        delta(net, z.reshape(2, 1, 3, 4), truth)[0].reshape(6, 4), 4 * expected / lengths[:, None], atol=1e-5
    )


@pytest.mark.parametrize("case", ["gru_pjreddie", "lstm_alexeyab", "conv_lstm", "history"])
def test_streaming_continues_a_sequence(case):
    model, data = (
        jd.load(FORWARD / case / "net.cfg", FORWARD / case / "net.weights"),
        np.load(FORWARD / case / "data.npz"),
    )
    carry = None
    for x, expected in zip(data["x"], data["y0"]):
        (y,), carry = jd.stream(*model, x[None], carry)
        np.testing.assert_allclose(y[0], expected, atol=1e-4)
