"""Exported files on the command line."""

import importlib.util
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.exporting import check
from tests.projects import write_projects

FILES = "det.onnx", "det.stablehlo", "det.param", "det.tflite"
MAP = "detector map det.data det.cfg -iou_thresh 0.1"  # at which random weights find something
without_openvino = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason='needs the "openvino" extra')


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Without the self-check, which takes most of an export's time."""
    write_projects(folder := tmp_path_factory.mktemp("exported"))
    rng = np.random.default_rng(0)
    for name, files in ("cls", ["cls.param"]), ("det", [*FILES, "nms.onnx"]):
        net = jd.load_cfg(folder / f"{name}.cfg")
        params, state = jd.init(net, jax.random.key(0))
        params = jax.tree.map(lambda array: rng.normal(0, 0.5, array.shape).astype(np.float32), params)
        jd.save_weights(net, params, state, folder / f"{name}.weights")
        with mock.patch.object(check, "largest_error", return_value=0):
            for file in files:
                jd.export(net, params, state, folder / file, nms=file == "nms.onnx", thresh=0.005)
    return folder


@pytest.fixture(autouse=True)
def _files(exported, tmp_path):
    shutil.copytree(exported, tmp_path, dirs_exist_ok=True)


def figures(output):
    """But for the mean overlap, whose last digit rounding may turn."""
    return re.findall(r"(?:count|ap|TP|FP|\)|95) = ([\d.]+)", output)


@pytest.mark.parametrize(
    "file",
    [
        *FILES,
        "nms.onnx",
        "det.onnx -runtime opencv",
        pytest.param("det.onnx -runtime openvino", marks=without_openvino),
    ],
)
def test_an_export_has_the_map_of_its_weights(jdarknet, file):
    expected = figures(jdarknet(f"{MAP} det.weights"))
    assert float(expected[-2]) > 0.01
    output = jdarknet(f"{MAP} {file}")
    assert figures(output) == expected
    assert ("includes NMS" in output) == (file == "nms.onnx")


def test_an_export_has_the_accuracy_of_its_weights(jdarknet):
    valid = "classifier valid cls.data cls.cfg"
    assert jdarknet(f"{valid} cls.param") == jdarknet(f"{valid} cls.weights")


@pytest.mark.parametrize("path", list(map(Path, FILES)), ids=str)
def test_a_file_that_is_cut_short_or_of_another_size(jdarknet, path):
    output = jdarknet(f"{MAP} {path} -set net.width=64", status=1)
    assert "takes images of 32 x 32 x 3, but the cfg has 64 x 32 x 3" in output
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert f"{path}: is damaged" in jdarknet(f"{MAP} {path}", status=1)


def test_ncnn_needs_just_its_own_arrays(jdarknet):
    arrays = Path("det.bin").read_bytes()
    for content in arrays[:-4], arrays + bytes(4):
        Path("det.bin").write_bytes(content)
        assert "det.bin does not hold the arrays" in jdarknet(f"{MAP} det.param", status=1)
    Path("det.bin").unlink()
    assert "det.bin: no such file" in jdarknet(f"{MAP} det.param", status=1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{MAP} det.onnx -set 0.stride=8", "shapes [(1, 128, 4), (1, 128, 3)], but the cfg's have [(1, 32, 4)"),
        ("classifier valid cls.data cls.cfg nms.onnx -set net.width=32 -set net.height=32", "the cfg's have [(1, 2)]"),
        (f"{MAP} det.param -runtime opencv", "-runtime is only for .onnx files"),
        ("detector valid det.data det.cfg det.tflite", "an export for LiteRT, not a weights file"),
        ("detector train det.data det.cfg det.onnx", "an export for ONNX, not a weights file"),
        (f"{MAP} det.bin", "half of an export for ncnn"),
    ],
)
def test_a_file_in_the_wrong_place(jdarknet, command, message):
    assert message in jdarknet(command, status=1)


def test_a_missing_extra_is_named(jdarknet, monkeypatch):
    monkeypatch.setitem(sys.modules, "ncnn", None)
    for command in f"{MAP} det.param", "export det.cfg det.weights new.param":
        assert 'needs the "ncnn" extra' in jdarknet(command, status=1)


def test_ncnn_replaces_only_its_own_second_file(jdarknet):
    Path("firmware.bin").write_text("mine")
    assert "would overwrite firmware.bin" in jdarknet("export det.cfg det.weights firmware.param", status=1)
    assert Path("firmware.bin").read_text() == "mine"
    Path("det.weights").rename("net.bin")
    assert "is an input" in jdarknet("export det.cfg net.bin net.param", status=1)
    Path("old.param").write_text("7767517\n")
    Path("old.bin").write_text("")
    assert "Saved old.param and old.bin" in jdarknet("export det.cfg net.bin old.param")
