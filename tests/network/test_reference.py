"""The results of the C programs; see tests/reference/README.md."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jdarknet as jd

REFERENCE = Path(__file__).parents[1] / "reference"
pytestmark = pytest.mark.filterwarnings("ignore:.*given twice")


def cases(kind):
    return pytest.mark.parametrize("case", sorted((REFERENCE / kind).iterdir()), ids=lambda path: path.name)


def load(case, weights="net.weights"):
    spec = json.loads((case / "case.json").read_text())
    return *jd.load(case / "net.cfg", case / weights, dialect=spec["dialect"]), float(spec["tolerance"])


@cases("forward")
def test_forward(case):
    net, params, state, tolerance = load(case)
    data = np.load(case / "data.npz")
    with jd.ops.lowering_for("plain"):
        plain = jd.apply(net, params, state, data["x"])[0]
    for outputs in plain, jd.apply(net, params, state, data["x"])[0], jd.predictor(net, params, state)(data["x"]):
        assert len(outputs) == len(data) - 1
        for index, output in enumerate(outputs):
            expected = data[f"y{index}"]
            assert output.shape == expected.shape
            assert np.abs(np.asarray(output) - expected).max() <= tolerance * np.abs(expected).max()


@cases("train")
@pytest.mark.parametrize("platform", ["cpu", "plain"])
def test_train(case, platform):
    net, params, state, tolerance = load(case)
    data = np.load(case / "data.npz")
    run = jd.start_training(net, params, state)
    for x, truth, expected in zip(data["x"], data["truth"], data["loss"]):
        with jd.ops.lowering_for(platform):
            run, metrics = jd.train_step(net, run, x, truth, jax.random.key(0))
        assert float(metrics["loss"]) == pytest.approx(expected, rel=tolerance)
    _, after_params, after_state, _ = load(case, "after.weights")
    assert jd.images_seen(run.state) == jd.images_seen(after_state)
    trees = (params, state), (run.params, run.state), (after_params, after_state)
    for before, ours, theirs in zip(*(jax.tree.leaves(jax.device_get(tree)) for tree in trees)):
        assert np.abs(ours - theirs).max() <= tolerance * np.abs(theirs - before).max()


@cases("forward")
def test_weights_and_cfg_round_trip(case, tmp_path):
    net, params, state, _ = load(case)
    jd.save_weights(net, params, state, tmp_path / "out.weights")
    jd.save_cfg(net, tmp_path / "out.cfg")
    assert (tmp_path / "out.weights").read_bytes() == (case / "net.weights").read_bytes()
    assert jd.load(tmp_path / "out.cfg", tmp_path / "out.weights")[0] == net
