import dataclasses
import pickle
import struct

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.network.variables import with_images_seen

KEY = jax.random.key(0)
SMALL = (
    "[net] width=8 height=8 channels=3 [conv] filters=4 size=3 pad=1 batch_normalize=1 activation=leaky "
    "[maxpool] stride=2 [conv] filters=2"
)
X = np.random.default_rng(0).random((4, 8, 8, 3), np.float32)


def test_python_network_is_the_cfgs(cfg):
    conv = jd.layers.Convolutional
    layers = [
        conv(filters=4, size=3, pad=True, batch_normalize=True, activation="leaky"),
        jd.layers.Maxpool(stride=2),
        conv(filters=2),
    ]
    net = jd.Network(jd.Settings(width=8, height=8, channels=3), layers)
    assert net == cfg(SMALL) == pickle.loads(pickle.dumps(net))
    assert hash(net) == hash(cfg(SMALL))
    assert list(jd.init(net, KEY)[0]) == ["000_convolutional", "002_convolutional"]


def test_overrides(cfg):
    net = cfg(SMALL, overrides={"net.width": 16, "conv.activation": "relu", "2.filters": "5"})
    assert net.nodes[-1].shape == (4, 8, 5)
    assert net.layers[0].activation == net.layers[2].activation == "relu"
    for target in "net.widht", "yolo.classes", "9.size", "width":
        with pytest.raises(jd.DarknetError, match=f"override {target}"):
            cfg(SMALL, overrides={target: 1})


def test_any_size_inner_layers_and_bytes(cfg):
    model = (net := cfg(SMALL)), *jd.init(net, KEY)
    outputs, _ = jd.apply(*model, np.zeros((1, 12, 6, 3)), layers=[0, -1])
    assert [y.shape for y in outputs] == [(1, 12, 6, 4), (1, 6, 3, 2)]
    pixels = (X * 255).astype(np.uint8)
    np.testing.assert_allclose(jd.predictor(*model)(pixels)[0], jd.apply(*model, pixels / 255)[0][0], atol=1e-6)
    with pytest.raises(ValueError, match=r"\[B, H, W, 3\]"):
        jd.apply(*model, X.transpose(0, 3, 1, 2))


def test_predictor_slices_large_batches(cfg):
    model = (
        (net := cfg("[net] width=128 height=128 channels=1 [conv] filters=16 [maxpool] stride=8")),
        *jd.init(net, KEY),
    )
    x, predict = np.random.default_rng(0).random((5, 128, 128, 1), np.float32), jd.predictor(*model)
    for outputs in predict(x), jax.jit(predict)(x):
        np.testing.assert_allclose(outputs[0], jd.apply(*model, x)[0][0], atol=1e-6)


def test_wide_and_narrow_layers_train_as_the_plain_ones(cfg):
    """Large enough for the CPU's fast paths to be chosen."""
    block = "[conv] size=3 pad=1 batch_normalize=1 activation=tanh"
    net = cfg(
        f"[net] width=40 height=36 channels=3 {block} filters=8 {block} filters=8 groups=8 "
        f"[conv] filters=32 {block} filters=32 "
        f"{block} filters=32 stride=2 groups=4 [maxpool] stride=2 {block} filters=48 [avgpool] [softmax]"
    )
    (params, state), x = jd.init(net, KEY), np.random.default_rng(0).random((2, 36, 40, 3), np.float32)
    gradient = jax.jit(jax.grad(lambda params: jd.loss(net, params, state, x, np.eye(48)[:2])[0]))
    with jd.ops.lowering_for("plain"):
        expected = gradient(params), jd.apply(net, params, state, x)[0]
    for ours, plain in zip(*map(jax.tree.leaves, ((gradient(params), jd.predictor(net, params, state)(x)), expected))):
        np.testing.assert_allclose(ours, plain, atol=1e-3 * np.abs(plain).max())


def test_fresh_statistics_start_as_a_plain_average(cfg):
    params, state = jd.init(net := cfg("[net] inputs=2 [batchnorm]"), KEY)
    batches = np.random.default_rng(0).standard_normal((3, 8, 2), np.float32)
    for x in batches:
        state = jd.apply(net, params, state, x, train=True)[1]
    np.testing.assert_allclose(state["000_batchnorm"]["rolling_variance"], batches.var(1, ddof=1).mean(0), rtol=1e-5)


def test_images_seen_pass_32_bits(cfg, tmp_path):
    params, state = jd.init(net := cfg(SMALL), KEY)
    state = jd.apply(net, params, with_images_seen(state, 2**32 - 1), X, train=True)[1]
    jd.save_weights(net, params, state, tmp_path / "w")
    assert struct.unpack_from("<3iQ", (tmp_path / "w").read_bytes()) == (0, 2, 5, 2**32 + 3)


def test_dialect_order(cfg, tmp_path):
    path, weights = tmp_path / "net.cfg", tmp_path / "w"
    net = cfg(SMALL, dialect="pjreddie")
    jd.save_weights(net, *jd.init(net, KEY), weights)
    assert cfg(SMALL).dialect == "alexeyab"
    assert jd.load(path, weights)[0].dialect == "pjreddie"
    assert jd.load(path, weights, overrides={"2.activation": "mish"})[0].dialect == "alexeyab"
    assert jd.load(path, weights, "pjreddie", {"2.activation": "mish"})[0].dialect == "pjreddie"
    assert cfg(f"{SMALL} [cost] type=L1").dialect == "pjreddie"


def test_backbones(cfg, tmp_path):
    net, path = cfg(SMALL), tmp_path / "w"
    params, state = jd.init(net, jax.random.key(1))
    jd.save_weights(dataclasses.replace(net, layers=net.layers[:1]), params, state, path)
    with pytest.raises(jd.DarknetError, match=r"516 bytes .* needs 556 bytes"):
        jd.load(tmp_path / "net.cfg", path)
    loaded = jd.load_backbone(net, path, KEY)
    assert loaded.filled == [0]
    np.testing.assert_array_equal(loaded.params["000_convolutional"]["weights"], params["000_convolutional"]["weights"])
    jd.save_weights(net, params, state, path)
    assert jd.load_backbone(cfg(SMALL, overrides={"2.dontload": 1}), path, KEY).filled == [0]
    assert jd.load_backbone(cfg(SMALL, overrides={"2.filters": 7}), path, KEY, source=net).filled == [0]
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(jd.DarknetError, match="cut short"):
        jd.load_backbone(net, path, KEY)


def test_lowers_for_cuda(cfg):
    net = cfg(
        f"{SMALL} [conv] filters=2 size=3 pad=1 groups=2 [conv] filters=6 [yolo] classes=1 anchors=2,2 iou_loss=ciou"
    )
    (params, state), truth = jd.init(net, KEY), np.full((4, 2, 5), 0.5, np.float32)
    step = jax.jit(lambda run: jax.tree.leaves(jd.train_step(net, run, X, truth, KEY)))
    leaves, tree = jax.tree.flatten(jd.start_training(net, params, state))
    with jd.ops.lowering_for("cuda"):
        forward = jax.export.export(jax.jit(lambda x: jd.apply(net, params, state, x)[0]), platforms=["cuda"])(X)
        training = jax.export.export(jax.jit(lambda leaves: step(tree.unflatten(leaves))), platforms=["cuda"])(leaves)
    assert forward.platforms == training.platforms == ("cuda",)
    assert (
        forward.mlir_module().count("stablehlo.convolution")
        == 4
        < training.mlir_module().count("stablehlo.convolution")
    )


def test_a_backbone_is_read_in_the_order_of_its_header(cfg, tmp_path):
    theirs = cfg("[net] inputs=3 [lstm] output=2", dialect="pjreddie")
    params, state = jd.init(theirs, KEY)
    jd.save_weights(theirs, params, state, tmp_path / "w")
    loaded = jd.load_backbone(cfg("[net] inputs=3 [lstm] output=2 [conn]"), tmp_path / "w", jax.random.key(1))
    jax.tree.map(np.testing.assert_array_equal, loaded.params["000_lstm"], params["000_lstm"])


def test_a_fresh_head_on_another_networks_features_starts_small(cfg, tmp_path):
    text = "[net] width=8 height=8 channels=3 [conv] filters=4 [conv] filters={} [yolo] classes={}"
    source, net = cfg(text.format(6, 1)), cfg(text.format(7, 2))
    jd.save_weights(source, *jd.init(source, KEY), tmp_path / "a.weights")
    params, _, filled = jd.load_backbone(net, tmp_path / "a.weights", KEY, source)
    assert filled == [0]
    expected = jd.init(net, KEY)[0]["001_convolutional"]["weights"] / 100
    np.testing.assert_allclose(params["001_convolutional"]["weights"], expected, rtol=1e-6)
