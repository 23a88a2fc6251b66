"""Arrays and keys at the edge of what the functions take: each gives the right result, or says what is wrong."""

import jax
import numpy as np
import optax
import pytest

import jdarknet as jd
from jdarknet.network.variables import with_images_seen
from tests.projects import DETECTOR

X, TRUTH = np.full((4, 32, 32, 3), 0.5, np.float32), np.float32([[[0, 0.5, 0.5, 0.3, 0.3]]] * 4)


@pytest.fixture
def model(cfg):
    net = cfg(DETECTOR)
    return net, *jd.init(net, jax.random.key(0))


@pytest.mark.parametrize("dtype", [np.int64, np.uint16, np.int32, np.int8])
def test_integers_of_no_known_range_are_refused(model, dtype):
    for function in jd.predictor(*model), lambda x: jd.apply(*model, x), lambda x: jd.loss(*model, x, TRUTH):
        with pytest.raises(ValueError, match="must be uint8, or floats"):
            function(X.astype(dtype))


def test_each_takes_one_image_as_one(model, project):
    detect, image = jd.detector(*model), np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8)
    for one in image, image[..., 0], str(project / "shapes/0000.jpg"):
        (found,) = detect.each(one)
        np.testing.assert_array_equal(found.boxes, detect(one).boxes)
    assert [found.image_size for found in detect.each(np.stack([image[..., 0]] * 5))] == [(20, 30)] * 5
    with pytest.raises(jd.DarknetError, match="this image has 30"):
        list(detect.each(image.transpose(2, 0, 1)))


def test_arrays_of_the_wrong_size_are_not_repeated(model):
    with pytest.raises(ValueError, match="one for each channel"):
        jd.ops.batch_norm(np.ones((2, 3, 3, 8), np.float32), np.ones(4, np.float32), np.zeros(4, np.float32))
    with pytest.raises(ValueError, match="2 boxes, 1 scores"):
        jd.ops.nms(np.ones((2, 4)), np.ones(1))
    with pytest.raises(ValueError, match="cannot convolve uint8"):
        jd.ops.conv(np.ones((1, 3, 3, 1), np.uint8), np.ones((1, 1, 1, 1), np.float32))
    net, params, state = model
    params["001_convolutional"]["biases"] = np.zeros(8, np.float32)
    with pytest.raises(ValueError, match=r"001_convolutional biases must have shape \(16,\), not \(8,\)"):
        jd.apply(net, params, state, X)


def test_an_empty_batch(model):
    for outputs in jd.apply(*model, X[:0])[0], jd.predictor(*model)(X[:0]):
        assert [y.shape for y in outputs] == [(0, 8, 8, 16)]
    assert jd.detector(*model)([]) == jd.detector(*model)(X[:0]) == []
    with pytest.raises(ValueError, match="empty batch"):
        jd.train_step(model[0], jd.start_training(*model), X[:0], TRUTH[:0])
    with pytest.raises(ValueError, match="empty batch"):
        jd.loss(*model, X[:0], TRUTH[:0])


def test_a_step_without_a_truth_has_no_cost(model):
    run, metrics = jd.train_step(model[0], jd.start_training(*model, optax.sgd(1.0)), X, None)
    assert metrics["loss"] == 0
    assert jd.images_seen(run.state) == 4
    assert jax.tree.all(jax.tree.map(np.array_equal, run.params, model[1]))


def test_a_truth_may_be_a_list(model):
    losses = [
        jd.train_step(model[0], jd.start_training(*model), X, truth)[1]["loss"] for truth in (TRUTH, TRUTH.tolist())
    ]
    assert losses[0] == losses[1] > 0
    assert jd.loss(*model, X, TRUTH.tolist())[0] == jd.loss(*model, X, TRUTH)[0]


@pytest.mark.parametrize("batch", [1, 6, 64, 65535])
def test_a_schedule_resumes_under_jit(cfg, batch):
    net = cfg(f"[net] inputs=1 batch={batch} [connected] [cost]")
    params, state = jd.init(net, jax.random.key(0))
    start, rng = jax.jit(jd.start_training), np.random.default_rng(0)
    iterations = [
        0,
        1,
        2**24 + 1,
        2**31 - 200,
        2**31 - 1,
        2**31,
        2**40,
        *(2 ** rng.uniform(0, 31, 50)).astype(int).tolist(),
    ]
    for seen in (iteration * batch + rest for iteration in iterations for rest in (0, batch - 1)):
        run = start(net, params, with_images_seen(state, seen))
        assert run.iteration == optax.tree.get(run.opt_state, "iteration") == min(seen // batch, 2**31 - 1)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("net.sequential_subdivisions=8", "not supported in training"),
        ("net.adversarial_lr=.05", "not supported in training"),
        ("net.mixup=3", "at most 1"),
        ("net.policy=cosine", "unknown policy"),
        ("net.policy=steps", "needs steps="),
        ("net.hue=1e30", r"at most 100, not 1e\+30"),
        ("net.subdivisions=0", "at least 1"),
        ("0.assisted_excitation=4000", "not supported in training"),
        ("0.train_only_bn=1", "not supported in training"),
        ("0.cbn=1", "not supported in training"),
        ("yolo.iou_loss=siou", "unknown iou_loss"),
        ("yolo.counters_per_class=1,2", "needs 3 numbers"),
    ],
)
def test_a_key_for_training_does_not_stop_inference(model, cfg, tmp_path, key, message):
    net = cfg(DETECTOR.replace("batch_normalize=1", "") if "cbn" in key else DETECTOR, overrides=dict([key.split("=")]))
    np.testing.assert_array_equal(jd.apply(net, *model[1:], X)[0][0], jd.apply(*model, X)[0][0])
    jd.save_cfg(net, tmp_path / "saved.cfg")
    for each in net, jd.load_cfg(tmp_path / "saved.cfg"):
        for train in jd.start_training, lambda *arguments: jd.loss(*arguments, X, TRUTH):
            with pytest.raises(jd.DarknetError, match=message):
                train(each, *model[1:])
