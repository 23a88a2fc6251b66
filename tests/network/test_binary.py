import dataclasses
import hashlib
import random
from pathlib import Path

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.layers import Connected, Convolutional, Maxpool
from jdarknet.network.walk import walk
from jdarknet.ops.fusion import fused

STORED = Path(__file__).parents[1] / "stored"


def randomised(net, seed):
    """Random arrays, a fifth of the weights being 0."""
    rng, (params, state) = np.random.default_rng(seed), jd.init(net, jax.random.key(seed))
    params = jax.tree.map(lambda a: rng.standard_normal(a.shape, np.float32) * (rng.random(a.shape) > 0.2), params)
    return params, state


@pytest.mark.parametrize("seed", range(16))
def test_packed_layer_matches_numpy_and_floats(seed):
    rng = random.Random(seed)
    groups, size, stride, dilation = rng.choice([1, 1, 2, 3]), rng.randint(1, 4), rng.randint(1, 3), rng.randint(1, 2)
    channels, filters, padding = (
        groups * rng.choice([1, 5, 32, 33, 70, 160]),
        groups * rng.choice([1, 7, 16]),
        rng.randint(0, 2),
    )
    dilation = dilation if size > 1 else 1
    layer = Convolutional(
        filters=filters,
        size=size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        xnor=True,
        activation="linear",
    )
    net = jd.Network(jd.Settings(width=9, height=8, channels=channels), [layer])
    params, state = randomised(net, seed)
    x = np.random.default_rng(seed).integers(-1, 2, (2, 8, 9, channels)).astype(np.float32)
    weights, biases = (params["000_convolutional"][name] for name in ("weights", "biases"))

    padded = np.pad(np.where(x >= 0, 1, -1), [(0, 0), *[(padding * dilation,) * 2] * 2, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, ((size - 1) * dilation + 1,) * 2, (1, 2))
    windows = windows[:, ::stride, ::stride, :, ::dilation, ::dilation]
    pairs = zip(np.split(windows, groups, 3), np.split(np.where(weights > 0, 1, -1), groups, 3))
    expected = (
        np.concatenate([np.einsum("bhwcij,ijcf->bhwf", *pair) for pair in pairs], 3) * abs(weights).mean((0, 1, 2))
        + biases
    )
    for (actual,) in jd.predictor(net, params, state)(x), jd.apply(net, params, state, x, train=True)[0]:
        np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())


def chain(**extra):
    def xnor(filters, activation):
        return Convolutional(
            filters=filters, size=3, pad=True, xnor=True, batch_normalize=True, activation=activation, **extra
        )

    layers = [
        Convolutional(filters=40, activation="linear"),
        Maxpool(stride=2),
        xnor(33, "leaky"),
        Maxpool(size=2),
        xnor(8, "relu"),
    ]
    return jd.Network(
        jd.Settings(width=9, height=7, channels=3),
        [*layers, xnor(8, "linear"), Connected(output=5, xnor=True, activation="linear")],
    )


def walker(net, packed):
    return lambda params, state, x: walk(net, params, state, x, packed=packed).outputs


@pytest.mark.parametrize("input_scaling", [False, True])
def test_chain_of_bits_matches_floats(input_scaling):
    net = chain(input_scaling=input_scaling)
    model, x = (net, *randomised(net, 0)), np.random.default_rng(0).standard_normal((3, 7, 9, 3), np.float32)
    for train_state in model[2], jd.apply(*model, x, train=True)[1]:
        expected = jd.apply(*model[:2], train_state, x)[0][0]
        for packed in True, False:
            np.testing.assert_allclose(jd.predictor(*model[:2], train_state, packed=packed)(x)[0], expected, atol=1e-4)
    for packed in True, False:
        assert ("jdarknet_PackedSigns" in jax.jit(fused(walker(net, packed))).lower(*model[1:], x).as_text()) == packed


def test_input_scaling_is_the_papers():
    layer = Convolutional(filters=2, size=3, pad=True, xnor=True, activation="linear")
    nets = [
        jd.Network(jd.Settings(width=5, height=4, channels=3), [each])
        for each in (layer, dataclasses.replace(layer, input_scaling=True))
    ]
    arrays, x = jd.init(nets[0], jax.random.key(0)), np.random.default_rng(0).standard_normal((1, 4, 5, 3), np.float32)
    k = np.lib.stride_tricks.sliding_window_view(np.pad(abs(x[0]).mean(2), 1), (3, 3)).mean((2, 3))
    plain, scaled = (np.asarray(jd.apply(net, *arrays, x, train=True)[0][0]) for net in nets)
    np.testing.assert_allclose(scaled, plain * k[:, :, None], atol=1e-5)


def test_the_mask_covers_a_shortcuts_gradient_too(cfg):
    net = cfg(
        "[net] width=2 height=2 channels=4 [empty] [conv] filters=4 xnor=1 activation=linear [shortcut] from=0 [cost]"
    )
    arrays, x = jd.init(net, jax.random.key(0)), np.linspace(-2, 2, 16, dtype=np.float32).reshape(1, 2, 2, 4)
    dx = jax.grad(lambda x: jd.loss(net, *arrays, x, np.full(x.shape, 9.0))[0])(x)
    np.testing.assert_array_equal(np.asarray(dx) != 0, abs(x) < 1)


def test_packed_file_gives_the_same_outputs_in_a_28th_of_the_room(cfg, tmp_path):
    net = cfg(
        "[net] width=4 height=4 channels=256 [conv] filters=256 size=3 pad=1 xnor=1 batch_normalize=1 activation=linear"
    )
    model, x = (net, *randomised(net, 0)), np.random.default_rng(0).standard_normal((1, 4, 4, 256), np.float32)
    jd.save_weights(*model, tmp_path / "net.weights")
    jd.save_packed(*model, tmp_path / "net.packed")
    assert (tmp_path / "net.weights").stat().st_size >= 28 * (tmp_path / "net.packed").stat().st_size
    loaded = jd.load(tmp_path / "net.cfg", tmp_path / "net.packed")
    np.testing.assert_array_equal(jd.predictor(*loaded)(x)[0], jd.predictor(*model)(x)[0])


def test_damaged_packed_files_are_refused(tmp_path):
    net = chain()
    jd.save_cfg(net, tmp_path / "net.cfg")
    jd.save_packed(net, *randomised(net, 0), path := tmp_path / "net.packed")
    whole = path.read_bytes()
    with pytest.raises(jd.DarknetError, match="another cfg"):
        jd.load(tmp_path / "net.cfg", path, overrides={"2.xnor": 0})
    for at in range(0, len(whole), 97):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(jd.DarknetError):
                jd.load(tmp_path / "net.cfg", path)
    later = whole[:-32].replace(b'"version": 2', b'"version": 3')
    path.write_bytes(later + hashlib.sha256(later).digest())
    with pytest.raises(jd.DarknetError, match="newer jdarknet"):
        jd.load(tmp_path / "net.cfg", path)


def test_stored_packed_file_opens():
    """Format 1. Never write this fixture again: add one for each new format."""
    packed, original = (jd.load(STORED / "net.cfg", STORED / name) for name in ("net.packed", "net_last.weights"))
    x = np.random.default_rng(0).random((4, 8, 8, 3), np.float32)
    np.testing.assert_allclose(jd.apply(*packed, x)[0][0], jd.apply(*original, x)[0][0], atol=1e-6)
    assert jd.images_seen(packed[2]) == jd.images_seen(original[2]) > 0
