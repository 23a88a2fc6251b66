import random
from pathlib import Path

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.layers import Convolutional

STORED = Path(__file__).parents[1] / "stored"
MIXED = """[net] width=8 height=8 channels=3 batch=4 learning_rate=0.05
[conv] filters=8 size=3 pad=1 batch_normalize=1 int8_weights=1 activation=leaky
[conv] filters=8 groups=8 size=3 pad=1 batch_normalize=1 int8=1 activation=linear
[conv] filters=20 size=3 pad=1 batch_normalize=1 xnor=1 activation=leaky
[conv] filters=6 size=3 stride=2 batch_normalize=1 int8=1 activation=leaky
[conv] filters=6 activation=leaky
[connected] output=2 int8=1 activation=linear [softmax]"""
IN_FLOATS = {"conv.int8": 0, "conv.int8_weights": 0, "connected.int8": 0}


def rounded(x, low, high):
    step = (high - low) / 255
    zero = round(-low / step)
    return (np.clip(np.round(x / step) + zero, 0, 255) - zero) * step


def rounded_filters(weights):
    steps = abs(weights).max((0, 1, 2)) / 127
    return np.round(weights / steps) * steps


def images(count=4):
    return np.random.default_rng(0).random((count, 8, 8, 3), np.float32)


def with_ranges(net):
    params, state = jd.init(net, jax.random.key(0))
    return net, params, jd.apply(net, params, state, images(), train=True)[1]


@pytest.mark.parametrize("seed", range(6))
def test_a_layer_matches_numpy_on_integers_and_in_floats(seed):
    rng, draws = random.Random(seed), np.random.default_rng(seed)
    groups, size, stride, padding = rng.choice([1, 1, 3]), rng.randint(1, 3), rng.randint(1, 2), rng.randint(0, 2)
    channels, filters = groups * rng.choice([1, 5, 70]), groups * rng.choice([1, 7, 16])
    keys = {"filters": filters, "size": size, "stride": stride, "padding": padding, "groups": groups}
    layer = Convolutional(**keys, int8=True, activation="linear")
    net = jd.Network(jd.Settings(width=9, height=8, channels=channels), [layer])
    params, state = jd.init(net, jax.random.key(seed))
    state["000_convolutional"]["input_range"] = np.float32([-1, 2.5])
    x = np.float32((draws.integers(-99, 199, (2, 8, 9, channels)) + 0.3) * 3.5 / 255)  # far from any tie

    padded = np.pad(rounded(x, -1, 2.5), [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
    weights = rounded_filters(np.asarray(params["000_convolutional"]["weights"]))
    pairs = zip(np.split(windows, groups, 3), np.split(weights, groups, 3))
    expected = np.concatenate([np.einsum("bhwcij,ijcf->bhwf", *pair) for pair in pairs], 3)
    for (actual,) in jd.predictor(net, params, state)(x), jd.apply(net, params, state, x)[0]:
        np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())


def test_gradients_go_straight_through_inside_the_range(cfg):
    net = cfg("[net] width=1 height=1 channels=3 [conv] filters=1 int8=1 activation=linear")
    weights, x = np.float32([0.5, -1.27, 0.304]).reshape(1, 1, 3, 1), np.float32([[[[-3, 1.234, 2]]]])
    params, state = jd.init(net, jax.random.key(0))
    state["000_convolutional"]["input_range"] = np.float32([-1, 1.55])

    def output(weights, x):
        own = {"000_convolutional": params["000_convolutional"] | {"weights": weights}}
        return jd.apply(net, own, state, x)[0][0].sum()

    by_weights, by_x = jax.grad(output, (0, 1))(weights, x)
    np.testing.assert_allclose(by_weights.ravel(), [-1, 1.23, 1.55], rtol=1e-5)
    np.testing.assert_allclose(by_x.ravel(), [0, -1.27, 0], rtol=1e-5)


def test_training_starts_the_range_at_the_first_batch_and_then_follows(cfg):
    net = cfg("[net] width=2 height=1 channels=1 [conv] int8=1")
    params, state = jd.init(net, jax.random.key(0))
    for batch, expected in ([-1, 3], [-1, 3]), ([-3, 23], [-1.1, 4]):
        state = jd.apply(net, params, state, np.float32(batch).reshape(1, 1, 2, 1), train=True)[1]
        np.testing.assert_allclose(state["000_convolutional"]["input_range"], expected, rtol=1e-6)


def test_float_int8_and_xnor_layers_train_together(cfg):
    net, x = cfg(MIXED), images()
    run, truth = jd.start_training(net, *jd.init(net, jax.random.key(0))), np.eye(2, dtype=np.float32)[[0, 1, 1, 0]]
    for _ in range(40):
        run, _ = jd.train_step(net, run, x, truth, jax.random.key(0))
    (scores,) = jd.predictor(net, run.params, run.state)(x)
    np.testing.assert_allclose(scores, truth, atol=0.2)


def test_weights_files_keep_the_ranges_after_all_that_darknet_reads(cfg, tmp_path):
    net, params, state = with_ranges(cfg(MIXED))
    jd.save_weights(net, params, state, whole := tmp_path / "int8.weights")
    jd.save_weights(cfg(MIXED, overrides=IN_FLOATS), params, state, bare := tmp_path / "float.weights")
    ranges = [state[name]["input_range"] for name in ("001_convolutional", "003_convolutional", "005_connected")]
    assert whole.read_bytes() == bare.read_bytes() + np.array(ranges).tobytes()
    for loaded in jd.load(tmp_path / "net.cfg", whole)[2], jd.load_backbone(net, whole, jax.random.key(1)).state:
        np.testing.assert_array_equal(loaded["003_convolutional"]["input_range"], ranges[1])

    skipping = cfg(MIXED, overrides={"5.dontload": 1})
    assert not jd.load_backbone(skipping, whole, jax.random.key(1)).state["003_convolutional"]["input_range"].any()

    with pytest.raises(jd.DarknetError, match="has no ranges"):
        jd.load(tmp_path / "net.cfg", bare)
    start = jd.load_backbone(net, bare, jax.random.key(1))
    jax.tree.map(np.testing.assert_array_equal, start.params, params)
    assert not start.state["003_convolutional"]["input_range"].any()


def test_a_packed_file_tells_a_float_cfg_which_layers_are_int8(cfg, tmp_path):
    model = with_ranges(cfg(MIXED))
    jd.save_packed(*model, tmp_path / "net.packed")
    loaded = jd.load(tmp_path / "net.cfg", tmp_path / "net.packed", overrides=IN_FLOATS)
    assert loaded[0].layers == model[0].layers
    np.testing.assert_array_equal(jd.predictor(*loaded)(images())[0], jd.predictor(*model)(images())[0])
    with pytest.raises(jd.DarknetError, match="another cfg"):
        jd.load(tmp_path / "net.cfg", tmp_path / "net.packed", overrides={"4.int8_weights": 1})


def test_stored_packed_file_of_format_2_opens():
    """Never write this fixture again: add one for each new format."""
    folder = STORED / "packed-2"
    net, params, state = jd.load(folder / "net.cfg", folder / "net.packed")
    _, real, real_state = jd.load(folder / "net.cfg", folder / "net.weights")
    expected = rounded_filters(np.asarray(real["003_convolutional"]["weights"]))
    np.testing.assert_allclose(params["003_convolutional"]["weights"], expected, rtol=1e-6)
    np.testing.assert_allclose(
        jd.apply(net, params, state, images())[0][0], jd.apply(net, real, real_state, images())[0][0], atol=1e-6
    )


def test_what_cannot_be_int8_is_refused(cfg):
    with pytest.raises(jd.DarknetError, match=r"net.cfg:7: .*cannot stand with"):
        cfg("[net] width=2 height=2 channels=1 [conv] xnor=1 int8=1")
    with pytest.raises(jd.DarknetError, match="share_index"):
        cfg("[net] width=2 height=2 channels=1 [conv] int8=1 [conv] int8=1 share_index=0")
    frozen = cfg("[net] width=2 height=2 channels=1 [conv] int8=1 [conv] stopbackward=1")
    with pytest.raises(jd.DarknetError, match="frozen"):
        jd.apply(frozen, *jd.init(frozen, jax.random.key(0)), np.ones((1, 2, 2, 1), np.float32), train=True)


@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
def test_qdq_export_gives_our_scores(cfg, tmp_path, runtime):
    """Without VNNI, ONNX Runtime would saturate on the pair of layers, and OpenCV 5 once failed on the pool."""
    import onnx

    from jdarknet.exporting.runtimes import open_program

    model = with_ranges(
        cfg("""[net] width=8 height=8 channels=3 [conv] filters=8 int8=1 activation=linear
        [conv] filters=8 size=3 pad=1 int8=1 batch_normalize=1 activation=leaky [maxpool] size=3 stride=1
        [route] layers=-1,-2 [conv] filters=4 int8_weights=1 activation=leaky
        [connected] output=5 int8=1 activation=linear""")
    )
    jd.export(*model, path := tmp_path / "net.onnx")
    operators = [node.op_type for node in onnx.load(path).graph.node]
    assert (operators.count("QuantizeLinear"), operators.count("DequantizeLinear")) == (3, 7)
    (scores,) = open_program(runtime, [path], "cannot run").run(np.ascontiguousarray(images().transpose(0, 3, 1, 2)))
    np.testing.assert_allclose(scores, jd.predictor(*model)(images())[0], atol=1e-4)
    for name, half in ("net.tflite", False), ("half.onnx", True):
        with pytest.raises(jd.DarknetError, match="for float networks"):
            jd.export(*model, tmp_path / name, half=half)
