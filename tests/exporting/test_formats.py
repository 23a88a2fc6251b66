"""ncnn, LiteRT and float16."""

import jax
import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper

import jdarknet as jd
from jdarknet.exporting import check, ncnn
from jdarknet.exporting.litert import operators
from jdarknet.exporting.onnx.single import for_one_image
from jdarknet.exporting.runtimes import open_program
from jdarknet.formats.exports import files_of, format_of
from tests.tasks.test_export import assert_like_the_c_program, load

IN_BOTH = [
    *("activation_relu6", "batchnorm_layer_pjreddie", "connected_after_conv", "conv_groups", "conv_stride_xy"),
    *("maxpool_padding", "shortcut_unequal_channels", "softmax_classifier", "yolo_two_heads"),
]
CASES = [
    *((name, suffix) for name in IN_BOTH for suffix in (".param", ".tflite")),
    ("conv_xnor", ".tflite"),
]


def run(path, x):
    return open_program(format_of(path), files_of(path), "").run(np.ascontiguousarray(x.transpose(0, 3, 1, 2)))


@pytest.fixture
def _unchecked(monkeypatch):
    """The self-check takes most of an export's time, and these tests have expected values of their own."""
    monkeypatch.setattr(check, "largest_error", lambda *_: 0)


@pytest.mark.usefixtures("_unchecked")
@pytest.mark.parametrize(("name", "suffix"), CASES)
def test_layers_match_the_c_program(name, suffix, tmp_path):
    model, data = load(name)
    jd.export(*model, path := tmp_path / f"net{suffix}")
    assert_like_the_c_program(run(path, data["x"]), model[0], data)


@pytest.mark.usefixtures("_unchecked")
@pytest.mark.parametrize("suffix", [".param", ".tflite"])
def test_mish(suffix, cfg, tmp_path):
    net = cfg("[net] width=4 height=1 channels=1 [activation] activation=mish")
    jd.export(net, *jd.init(net, jax.random.key(0)), path := tmp_path / f"net{suffix}")
    x = np.float32([-3, 0.5, 4.8, 100])
    np.testing.assert_allclose(run(path, x.reshape(1, 1, 4, 1))[0][0], x * np.tanh(np.logaddexp(0, x)), rtol=1e-5)


@pytest.mark.usefixtures("_unchecked")
def test_litert_names_its_outputs_and_takes_channels_last(tmp_path):
    model, data = load("yolo_two_heads")
    x = data["x"][:1].clip(0, 1)
    jd.export(*model, tmp_path / "net.tflite", nms=True, thresh=0.3)
    outputs = Interpreter(str(tmp_path / "net.tflite")).get_signature_runner()(images=x)
    found = jd.detector(*model, thresh=0.3)(x[0])
    assert np.count_nonzero(outputs["scores"]) == len(found) > 5
    np.testing.assert_allclose(outputs["boxes"][0, : len(found)], found.relative, atol=1e-4)
    np.testing.assert_array_equal(outputs["classes"][0, : len(found)], found.classes)


def test_half_is_the_body_alone(tmp_path):
    model, data = load("yolo_two_heads")
    jd.export(*model, tmp_path / "net.onnx", half=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "net.onnx"), True, True).graph
    types = {info.name: info.type.tensor_type.elem_type for info in (*graph.input, *graph.value_info, *graph.output)}
    halves = {node.op_type for node in graph.node if types[node.output[0]] == TensorProto.FLOAT16}
    assert halves == {"Cast", "Conv", "LeakyRelu", "Resize", "Concat"}
    assert {types[name] for name in ("images", "boxes", "scores")} == {TensorProto.FLOAT}
    # Four convolutions deep, each rounding by 2**-11.
    assert_like_the_c_program(run(tmp_path / "net.onnx", data["x"]), model[0], data, tolerance=4 * 2**-11)


def test_half_is_refused_where_a_gpu_would_overflow(cfg, tmp_path):
    net = cfg("[net] width=2 height=2 channels=3" + " [convolutional] filters=4 activation=linear" * 3)
    params, state = jd.init(net, jax.random.key(0))
    for layer, factor in zip(params.values(), (1e3, 1e3, 1e-3)):
        layer["weights"] *= factor
    with pytest.raises(jd.DarknetError, match=r"layer 1 reaches .* overflows float16"):
        jd.export(net, params, state, tmp_path / "net.onnx", half=True)


def test_the_check_lets_exp_overflow_in_any_way():
    assert check._error(np.float32([np.inf, 1]), np.float32([2.4e38, 1]), 0) == 0


@pytest.mark.parametrize(
    ("name", "file", "options", "message"),
    [
        ("deconv", "net.tflite", {}, "LiteRT export does not cover .* `ConvTranspose`"),
        ("conv_xnor", "net.param", {}, "ncnn export does not cover .* `GreaterOrEqual`"),
        ("reorg", "net.param", {}, "more than four axes"),
        ("yolo_two_heads", "net.param", {"nms": True}, "cannot include NMS"),
        ("conv_basic", "net.tflite", {"half": True}, "only for .onnx"),
        ("conv_basic", "net.bin", {}, "must end in"),
    ],
)
def test_what_a_format_cannot_hold_leaves_no_file(name, file, options, message, tmp_path):
    with pytest.raises(jd.DarknetError, match=message):
        jd.export(*load(name)[0], tmp_path / file, **options)
    assert not list(tmp_path.iterdir())


def test_rounding_to_integers_is_refused():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 1, 1, 1]) for name in "xy")
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "s"], ["y"]),
    ]
    model = helper.make_model(helper.make_graph(nodes, "", [x], [y], [helper.make_tensor("s", 1, [], [0.1])]))
    for write in ncnn.to_ncnn, operators.to_litert:
        with pytest.raises(jd.DarknetError, match=r"does not cover .* `DequantizeLinear`"):
            write(for_one_image(model))


@pytest.mark.parametrize(("suffix", "rules"), [(".param", ncnn._RULES), (".tflite", operators._RULES)])
def test_a_file_that_disagrees_is_not_left(suffix, rules, tmp_path, monkeypatch):
    monkeypatch.setitem(rules, "Clip", lambda *arguments: rules["Abs"](*arguments[:3]))
    with pytest.raises(jd.DarknetError, match="differs from jdarknet"):
        jd.export(*load("activation_relu6")[0], tmp_path / f"net{suffix}")
    assert not list(tmp_path.iterdir())
