import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import jdarknet as jd
from jdarknet.exporting.onnx import primitives

FORWARD = Path(__file__).parents[1] / "reference/forward"
UNEXPORTABLE = ("rnn", "gru", "lstm", "history", "flat_input", "softmax_tree")
CASES = [case for case in sorted(FORWARD.iterdir()) if not any(word in case.name for word in UNEXPORTABLE)]
pytestmark = pytest.mark.filterwarnings("ignore:.*given twice")


def load(name):
    dialect = json.loads((FORWARD / name / "case.json").read_text())["dialect"]
    return jd.load(FORWARD / name / "net.cfg", FORWARD / name / "net.weights", dialect), np.load(
        FORWARD / name / "data.npz"
    )


def run(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"images": np.ascontiguousarray(x.transpose(0, 3, 1, 2))})


def decode(head, y, size):
    """Boxes and scores from the C program's output of a head, by the formulas of its get_*_detections."""
    if isinstance(head, jd.layers.Detection):
        cells = head.side**2
        classes, sure, boxes = np.split(y, np.cumsum([cells * head.classes, cells * head.num]), axis=1)
        boxes, places = boxes.reshape(2, cells, head.num, 4), np.stack(np.divmod(range(cells), head.side)[::-1], 1)
        boxes = np.concatenate([(boxes[..., :2] + places[:, None]) / head.side, boxes[..., 2:] ** 2], -1)
        scores = sure.reshape(2, cells, head.num, 1) * classes.reshape(2, cells, 1, head.classes)
        return boxes.reshape(2, -1, 4), scores.reshape(2, -1, head.classes)
    (height, width), anchors = y.shape[1:3], np.reshape(head.anchors, (-1, 2))
    is_region = isinstance(head, jd.layers.Region)
    anchors = anchors / (width, height) if is_region else anchors[list(head.mask)] / size[::-1]
    y = y.reshape(2, height, width, len(anchors), -1)
    box, sure, classes = y[..., : -head.classes - 1], y[..., -head.classes - 1, None], y[..., -head.classes :].copy()
    if isinstance(head, jd.layers.GaussianYolo):
        box, sure = box[..., ::2], sure * (1 - box[..., 1::2].mean(-1, keepdims=True))
    places = np.stack(np.meshgrid(range(width), range(height)), -1)[:, :, None]
    factors = 4 * box[..., 2:] ** 2 if getattr(head, "new_coords", False) else np.exp(box[..., 2:])
    boxes = np.concatenate([(places + box[..., :2]) / (width, height), factors * anchors], -1)
    scores = sure * classes
    if is_region and head.tree:  # AlexeyAB's: the last class whose absolute probability is above a half
        for index, parent in enumerate(head.tree.parents):
            classes[..., index] *= classes[..., parent] if parent >= 0 else 1
        is_last = np.cumsum(classes[..., ::-1] > 0.5, -1)[..., ::-1] == 1
        scores = classes * (classes > 0.5) * is_last * (sure > 0.25)
    return boxes.reshape(2, -1, 4), scores.reshape(2, -1, head.classes)


def assert_like_the_c_program(outputs, net, data, first=0, tolerance=1e-4):
    """`first` is the number, among the C program's outputs, of the network's first head."""
    if heads := net.detection_heads:
        decoded = [decode(head, data[f"y{n}"], data["x"].shape[1:3]) for n, head in enumerate(heads, first)]
        results = [np.concatenate(parts, 1) for parts in zip(*decoded)]
    else:
        results = [(data["y0"].transpose(0, 3, 1, 2) if data["y0"].ndim == 4 else data["y0"]).reshape(2, -1)]
    for actual, expected in zip(outputs, results, strict=True):
        np.testing.assert_allclose(actual[:2], expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_layer_matches_the_c_program(case, tmp_path):
    model, data = load(case.name)
    if case.name == "region_alexeyab":  # its heads differ in their classes: keep the one with the tree
        model = (
            dataclasses.replace(
                model[0],
                layers=[
                    *model[0].layers[:2],
                    jd.layers.Empty(),
                    *model[0].layers[3:5],
                    jd.layers.Empty(),
                    *model[0].layers[6:],
                ],
            ),
            *model[1:],
        )
    assert jd.export(*model, tmp_path / "net.onnx") <= 1e-4
    outputs = run(tmp_path / "net.onnx", data["x"][[0, 1, 0]])  # a batch size that the export never saw
    assert {len(output) for output in outputs} == {3}
    assert_like_the_c_program(outputs, model[0], data, first=2 if case.name == "region_alexeyab" else 0)


@pytest.mark.parametrize("kind", ["default", "greedynms"])
def test_nms_gives_the_detectors_boxes(kind, tmp_path):
    case = FORWARD / "yolo_two_heads"
    model = jd.load(case / "net.cfg", case / "net.weights", overrides={"yolo.nms_kind": kind})
    x = np.load(case / "data.npz")["x"].clip(0, 1)
    jd.export(*model, tmp_path / "net.onnx", nms=True, thresh=0.3, names=['a "b"', "c", "d"])
    for boxes, scores, classes, found in zip(*run(tmp_path / "net.onnx", x), jd.detector(*model, thresh=0.3)(list(x))):
        count = len(found.scores)
        assert count > 5
        assert not scores[count:].any()
        np.testing.assert_allclose(boxes[:count], found.relative, atol=1e-4)
        np.testing.assert_array_equal(classes[:count], found.classes)
    metadata = onnxruntime.InferenceSession(tmp_path / "net.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["names"]) == ['a "b"', "c", "d"]


def test_stablehlo_has_a_free_batch(tmp_path):
    model, data = load("softmax_classifier")
    jd.export(*model, tmp_path / "net.stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "net.stablehlo").read_bytes()))
    np.testing.assert_allclose(exported.call(data["x"][:1].transpose(0, 3, 1, 2))[0], data["y0"][:1], atol=1e-5)


def test_a_file_that_disagrees_is_not_left(tmp_path, monkeypatch):
    monkeypatch.setitem(primitives.LAZY, "max", primitives.LAZY["min"])
    (tmp_path / "net.onnx").write_text("the earlier export")
    with pytest.raises(jd.DarknetError, match="was not written"):
        jd.export(*load("conv_basic")[0], tmp_path / "net.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the earlier export"]


def test_recurrent_networks_are_refused(tmp_path):
    with pytest.raises(jd.DarknetError, match="only classifiers and detectors"):
        jd.export(*load("gru_pjreddie")[0], tmp_path / "net.onnx")


@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yoloface-500k-v2", "mobilenetv2-yolov3-nano-voc"])
def test_published_models(shared, name, tmp_path):
    folder = shared / "models" / name
    assert (
        jd.export(*jd.load(next(folder.glob("*.cfg")), next(folder.glob("*.weights"))), tmp_path / "net.onnx") <= 1e-4
    )


def test_nothing_that_opencv_4_or_older_tensorrt_lacks(tmp_path):
    jd.export(*load("yolo_two_heads")[0], tmp_path / "net.onnx")
    assert onnx.TensorProto.BOOL not in {each.data_type for each in onnx.load(tmp_path / "net.onnx").graph.initializer}
    jd.export(*load("yolo_two_heads")[0], tmp_path / "net.onnx", nms=True)
    assert "Mod" not in {node.op_type for node in onnx.load(tmp_path / "net.onnx").graph.node}


def test_mish_is_one_operator(cfg, tmp_path):
    """A runtime can then keep it finite in float16."""
    net = cfg("[net] width=3 height=1 channels=1 [activation] activation=mish")
    jd.export(net, *jd.init(net, jax.random.key(0)), tmp_path / "net.onnx")
    operators = {node.op_type for node in onnx.load(tmp_path / "net.onnx").graph.node}
    assert operators - {"Transpose", "Reshape", "Identity"} == {"Mish"}
    x = np.float32([-5, 4.8, 60])
    y = run(tmp_path / "net.onnx", x.reshape(1, 1, 3, 1))[0][0]
    np.testing.assert_allclose(y, x * np.tanh(np.logaddexp(0, x)), rtol=1e-5)


@pytest.mark.parametrize("end", ["linear [yolo]", "logistic [yolo] new_coords=1"])
def test_rounding_that_signs_and_heads_magnify_is_no_fault(cfg, tmp_path, end, monkeypatch):
    """Fresh xnor layers often sum to 0, and these logits are in the thousands."""
    xnor = "[convolutional] filters=32 size=3 pad=1 xnor=1 activation=linear"
    head = f"[convolutional] filters=6 activation={end} classes=1 anchors=4,4"
    net = cfg(f"[net] width=16 height=16 channels=3 [convolutional] filters=32 activation=tanh {xnor} {xnor} {head}")
    own = jd.ops.straight_through(lambda x: (x >= 0).astype(x.dtype) * 2 - 1)
    net = dataclasses.replace(net, binarizer=jd.ops.Binarizer(inputs=own))
    params, state = jd.init(net, jax.random.key(0))
    params["002_convolutional"]["weights"] *= 10_000
    assert jd.export(net, params, state, tmp_path / "net.onnx") <= 1e-4
    monkeypatch.setitem(primitives.LAZY, "tanh", primitives.LAZY["sin"])
    with pytest.raises(jd.DarknetError, match="was not written"):
        jd.export(net, params, state, tmp_path / "net.onnx")


def test_a_wrong_head_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setitem(primitives.LAZY, "exp", primitives.LAZY["abs"])
    with pytest.raises(jd.DarknetError, match="was not written"):
        jd.export(*load("yolo_two_heads")[0], tmp_path / "net.onnx")
