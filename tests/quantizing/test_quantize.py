import re
import shutil

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.quantizing.equalizing import equalized
from jdarknet.quantizing.observing import observe
from jdarknet.quantizing.rounding import rounded
from jdarknet.quantizing.sparing import Rounding, bearable

WIDE = """[net] width=12 height=12 channels=3 [conv] filters=48 size=3 pad=1 batch_normalize=1 activation=leaky
[conv] filters=48 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky
[conv] filters=48 groups=48 size=3 activation=relu [avgpool] [connected] output=5 activation=linear"""


def images(count, seed=0):
    return list(np.random.default_rng(seed).random((count, 12, 12, 3), np.float32))


def model_of(net):
    return net, *jax.device_get(jd.init(net, jax.random.key(0)))


def test_layers_are_chosen_by_shape_and_the_scores_stay_close(cfg, tmp_path):
    model, unseen = model_of(cfg(WIDE)), np.array(images(4, seed=1))
    jd.save_packed(*jd.quantize(*model, images(8)), tmp_path / "net.packed")
    net, params, state = jd.load(tmp_path / "net.cfg", tmp_path / "net.packed")
    assert [(layer.int8, layer.int8_weights) for layer in net.layers[:3]] == [(0, 1), (1, 0), (0, 1)]
    assert (tmp_path / "net.packed").stat().st_size < 0.3 * 4 * model[0].floats
    expected = jd.apply(*model, unseen)[0][0]
    np.testing.assert_allclose(jd.predictor(net, params, state)(unseen)[0], expected, atol=0.02 * abs(expected).max())


def test_equalizing_evens_the_channels_and_computes_the_same(cfg):
    net, params, state = model_of(cfg(WIDE.replace("batch_normalize=1", "")))
    params["000_convolutional"]["weights"] = params["000_convolutional"]["weights"] * np.float32([1, 16] * 24)
    observed = observe((net, params, state), [0, 1], images(4), 4)
    changed, _ = equalized(net, params, observed, [1])
    x = np.array(images(4))
    before, after = (jd.apply(net, each, state, x, layers=[0, 1])[0] for each in (params, changed))
    np.testing.assert_allclose(after[1], before[1], atol=1e-4)
    spreads = [np.log(abs(np.asarray(maps[0])).max((0, 1, 2))).std() for maps in (before, after)]
    assert spreads[1] < 0.7 * spreads[0]


@pytest.mark.parametrize("groups", [1, 4])
def test_rounding_beats_the_nearest_levels_on_inputs_that_go_together(groups):
    rng = np.random.default_rng(0)
    patches = np.float32(2 + rng.standard_normal((2000, 1, 8)) + 0.1 * rng.standard_normal((2000, 9, 8)))
    weights = rng.standard_normal((3, 3, 8 // groups, 16), np.float32)
    steps = abs(weights).max((0, 1, 2)) / 127

    def outputs(weights):
        pairs = zip(np.split(patches[1000:], groups, 2), np.split(weights.reshape(9, -1, 16), groups, 2))
        return np.hstack([np.einsum("ntc,tcf->nf", *pair) for pair in pairs])

    result = rounded({"weights": weights, "biases": np.zeros(16, np.float32)}, patches[:1000])
    np.testing.assert_allclose(result["weights"] / steps, np.round(result["weights"] / steps), atol=1e-4)
    ours = outputs(result["weights"]) + result["biases"] - outputs(weights)
    nearest = outputs(np.round(weights / steps) * steps) - outputs(weights)
    assert ours.std(0).mean() < 0.6 * nearest.std(0).mean()
    assert abs(ours.mean(0)).max() < 0.05 * abs(nearest.mean(0)).max()


def test_only_what_harms_too_much_goes_back_to_floats(cfg):
    harms = {(0, "weights"): 5, (1, "weights"): 1, (1, "input"): 0.01, (2, "weights"): 0.1}

    def spared(limit):
        kept = bearable(cfg(WIDE), [Rounding(*each) for each in harms], lambda on, _: sum(map(harms.get, on)), 2, limit)
        return harms.keys() - kept

    assert spared(7) == set()
    harms[0, "weights"], harms[2, "weights"] = 0.1, 5
    assert spared(2) == {(2, "weights")}
    with pytest.warns(jd.DarknetWarning, match="change by 1.049"):
        assert (1, "weights") not in spared(0), "most of the file"


@pytest.mark.parametrize(
    ("data", "score"), [("det.data", "mAP@0.50"), ("shapes", "agreement")], ids=["labelled", "unlabelled"]
)
def test_command_writes_a_file_that_detects(jdarknet, project, data, score):
    output = jdarknet(f"quantize {data} det.cfg det.weights det.packed")
    assert re.search(rf"bytes +ms +{score}\nbefore +\d+ .*\nafter +{(project / 'det.packed').stat().st_size} ", output)
    assert "Predicted in" in jdarknet("detector test det.data det.cfg det.packed shapes/0000.jpg")
    assert "would overwrite" in jdarknet(f"quantize {data} det.cfg det.packed det.weights", status=1)
    assert "packed file" in jdarknet(f"quantize {data} det.cfg det.weights det.onnx", status=1)
    assert "packed file" in jdarknet("rgbgr det.cfg det.packed swapped.weights", status=1)


def test_a_classifier_trained_with_the_key_is_packed_as_it_is(jdarknet, project):
    jdarknet("classifier train cls.data cls.cfg -set convolutional.int8=1")
    output = jdarknet("quantize cls.data cls.cfg backup/cls_final.weights cls.packed -set convolutional.int8=1")
    assert "1 are int8, and 1 more have int8 weights" in output
    assert re.search(r"after .* 1\.0000", output)
    assert "red" in jdarknet("classifier predict cls.data cls.cfg cls.packed colours/red/0.png -t 1")


def test_shared_and_cbn_layers_stay_in_floats_and_the_precision_stays(cfg):
    net = cfg("""[net] width=12 height=12 channels=3 precision=bfloat16 [conv] filters=3 cbn=1
        [conv] filters=3 [conv] filters=3 share_index=1 [conv] filters=3""")
    after, _, _ = jd.quantize(*model_of(net), images(2))
    assert [layer.int8_weights for layer in after.layers] == [False, False, False, True]
    assert after.settings == net.settings


def test_bad_input_is_refused(cfg):
    net, params, state = model_of(cfg(WIDE))
    for wrong in [], "dog.jpg":
        with pytest.raises(jd.DarknetError, match="list of images"):
            jd.quantize(net, params, state, wrong)
    params["000_convolutional"]["biases"] = np.full(48, np.nan, np.float32)
    with pytest.raises(jd.DarknetError, match="not finite"):
        jd.quantize(net, params, state, images(1))


def test_a_published_model_agrees_with_its_floats_in_a_third_of_the_bytes(jdarknet, shared, tmp_path):
    files = [shared / "models/yoloface-500k-v2" / f"yoloface-500k-v2.{suffix}" for suffix in ("cfg", "weights")]
    (tmp_path / "some").mkdir()
    for image in sorted((shared / "datasets/coco50/images").iterdir())[:32]:
        shutil.copy(image, tmp_path / "some")
    output = jdarknet("quantize some", *files, "face.packed")
    assert float(re.search(r"after .* (\S+)", output)[1]) >= 0.99
    assert 3 * (tmp_path / "face.packed").stat().st_size < files[1].stat().st_size
