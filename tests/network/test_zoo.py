"""The cfgs that both forks ship."""

import csv
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jdarknet as jd
from jdarknet.layers.base import Loss

TABLE = Path(os.environ.get("JDARKNET_SHARED", Path(__file__).parents[3] / "shared")) / "cfg/expected.tsv"
ROWS = list(csv.reader(TABLE.read_text().splitlines()[1:], delimiter="\t")) if TABLE.exists() else [("absent", "", "")]
# Tracing every cfg takes many minutes. These cover each section; JDARKNET_TRACE_ALL=1 traces them all.
TRACED = ("alexnet", "crnn.train", "go.test", "gru", "lstm.train", "resnet18", "t1.test", "vgg-conv", "yolo9000")
TRACED += ("yolov3-tiny_occlusion_track", "yolov3-tiny_xnor", "yolov4-tiny_contrastive", "strided", "v1-tiny-yolo")

pytestmark = pytest.mark.filterwarnings("ignore::jdarknet.DarknetWarning")


@pytest.mark.parametrize(("file", "dialect", "floats"), ROWS, ids=[row[0] for row in ROWS])
def test_builds_and_traces(shared, file, dialect, floats):
    if file == "alexeyab/cspx-p7-mish_hp.cfg":  # its anchors lack a comma
        with pytest.raises(jd.DarknetError, match=r"cfg:2351: anchors="):
            jd.load_cfg(shared / "cfg" / file)
        anchors = ",".join(["8"] * 40)
        assert jd.load_cfg(shared / "cfg" / file, {"yolo.anchors": anchors}).floats == int(floats)
        return
    net = jd.load_cfg(shared / "cfg" / file, dialect=dialect)
    assert floats == "refused" or net.floats == int(floats)
    if Path(file).stem not in TRACED and not os.environ.get("JDARKNET_TRACE_ALL"):
        return
    settings = net.settings
    leading = (settings.time_steps,) * net.is_recurrent + (settings.whole_batch,)
    x = jax.ShapeDtypeStruct((*leading, *settings.input_shape), jnp.float32)
    key = jax.random.key(0)
    params, state = jax.eval_shape(jd.init, net, key)
    outputs, _ = jax.eval_shape(jd.apply, net, params, state, x)
    assert [y.shape for y in outputs] == [(*leading, *net.nodes[head].shape) for head in net.heads]
    if any(isinstance(layer, Loss) for layer in net.layers):
        truth = jax.ShapeDtypeStruct((*leading, 4, 5), jnp.float32) if net.detection_heads else outputs[-1]
        run = jax.eval_shape(jd.start_training, net, params, state)
        assert jax.eval_shape(jd.train_step, net, run, x, truth, key)[1]["loss"].shape == ()
