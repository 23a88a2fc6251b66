"""`jdarknet.darknet` and `jdarknet.dnn`, called as scripts call AlexeyAB's binding and OpenCV."""

import concurrent.futures
import ctypes
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jdarknet as jd
from jdarknet import darknet, dnn
from jdarknet.ops import target
from tests.darknet_runs import PLAIN_NMS, RECORDS, through_opencv, write_inputs
from tests.test_docs import blocks

EXPECTED = json.loads(RECORDS.read_text())


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.fixture
def model(inputs):
    return darknet.load_network(*(str(inputs / f"yolo.{suffix}") for suffix in ("cfg", "data", "weights")))


def as_image(pixels):
    image = darknet.make_image(*pixels.shape[1::-1], 3)
    darknet.copy_image_from_bytes(image, pixels.tobytes())
    return image


def test_detect_image_suppresses_by_plain_overlap(inputs, model):
    """This cfg has an nms_kind, which the binding ignores. The C result is of a cfg without one."""
    network, names, _ = model
    image = as_image(np.asarray(Image.open(inputs / "ant0.png")))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        found = pool.submit(darknet.detect_image, network, names, image, thresh=0.25).result()
    objects = sorted(EXPECTED[PLAIN_NMS.command]["files"]["r.json"][0]["objects"], key=lambda each: each["confidence"])
    assert [name for name, _, _ in found] == [each["name"] for each in objects]
    assert all(isinstance(confidence, str) for _, confidence, _ in found)
    np.testing.assert_allclose(
        [float(row[1]) for row in found], [100 * each["confidence"] for each in objects], atol=0.006
    )
    boxes = np.array([list(each["relative_coordinates"].values()) for each in objects]) * (64, 48, 64, 48)
    np.testing.assert_allclose([box for _, _, box in found], boxes, atol=2e-3)
    assert darknet.detect_image(network, names, darknet.load_image(bytes(inputs / "ant0.png"), 0, 0), 0.25) == found
    assert len(darknet.detect_image(network, names, image, 0.25, nms=0)) > len(found)


def test_a_batch_of_planar_floats(inputs, model):
    network, names, _ = model
    pixels = [np.asarray(Image.open(inputs / name))[:32, :32] for name in ("ant0.png", "bee1.png")]
    planes = np.ascontiguousarray(np.transpose(pixels, (0, 3, 1, 2)), np.float32) / 255
    images = darknet.IMAGE(64, 96, 3, planes.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    for pair, image in zip(darknet.network_predict_batch(network, images, 2, 64, 96, 0.25, 0.5, None, 0, 0), pixels):
        rows = sorted(darknet.remove_negatives(pair.dets, names, pair.num), key=lambda row: row[1])
        alone = darknet.detect_image(network, names, as_image(image), 0.25, nms=0)
        np.testing.assert_allclose([100 * row[1] for row in rows], [float(row[1]) for row in alone], atol=0.006)
        assert np.sum([row[2] for row in rows], 0) == pytest.approx(
            np.sum([row[2] for row in alone], 0) * (2, 3, 2, 3), 1e-4
        )
        darknet.do_nms_obj(pair.dets, pair.num, 3, 0)
        boxes = {row[2] for row in darknet.remove_negatives(pair.dets, names, pair.num)}
        edges = np.array([[x - w / 2, y - h / 2, x + w / 2, y + h / 2] for x, y, w, h in boxes])
        touching = (edges[:, None, :2] < edges[None, :, 2:]).all(2)
        np.testing.assert_array_equal(touching & touching.T, np.eye(len(boxes), dtype=bool))


def test_printing_and_drawing(capsys):
    found, image = [("cat", "87.5", (30.0, 40.0, 20.0, 100.0))], np.zeros((60, 80, 3), np.uint8)
    darknet.print_detections(found, True)
    assert (
        capsys.readouterr().out == "\nObjects:\ncat: 87.5%    (left_x: 30   top_y:  40   width:   20   height:  100)\n"
    )
    assert darknet.bbox2points(found[0][2]) == (20, -10, 40, 90)
    assert darknet.draw_boxes(found, image, {"cat": (1, 2, 3)}) is image
    assert image[40, [19, 20, 30, 39]].tolist() == [[0, 0, 0], [1, 2, 3], [0, 0, 0], [1, 2, 3]]
    assert darknet.draw_boxes(found, np.zeros((60, 80), np.uint8), {"cat": (1, 2, 3)})[40, 20] == 1
    with pytest.raises(TypeError, match="older darknet"):
        darknet.detect_image(None, darknet.METADATA(1, [b"cat"]), None)
    darknet.copy_image_from_bytes(copy := darknet.make_image(80, 60, 3), image.ctypes.data_as(ctypes.c_char_p))
    np.testing.assert_array_equal(copy.data, image)
    with pytest.raises(ValueError, match="cannot be filled from 5 bytes"):
        darknet.copy_image_from_bytes(darknet.make_image(2, 2, 3), b"short")


def test_dnn_gives_what_opencv_4_gave(inputs):
    results = through_opencv(dnn, inputs)
    assert results.keys() == EXPECTED["OpenCV 4"].keys()
    for name, arrays in results.items():
        for ours, theirs in zip(arrays, EXPECTED["OpenCV 4"][name], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4, strict=True, err_msg=name)


def test_dnn_says_what_it_lacks(inputs):
    net = dnn.readNet(inputs / "yolo.cfg", inputs / "yolo.weights")
    assert dnn.DetectionModel(net).detect(np.zeros((9, 9, 3), np.uint8), 1) == ((), (), ())
    with pytest.raises(ValueError, match="call `setInput`"):
        net.forward()
    net.setInput(np.zeros((1, 3, 32, 32)))
    with pytest.raises(ValueError, match="'conv_0' is none of the outputs"):
        net.forward("conv_0")
    net.forward()
    assert net.getPerfProfile()[0] > 0


def test_the_migration_page(shared, tmp_path, monkeypatch):
    """yolo-fastest-1.1 stands in for its model. The boxes are what its first example gave under OpenCV 4.14."""
    monkeypatch.chdir(tmp_path)
    for file in (shared / "models/yolo-fastest-1.1").iterdir():
        shutil.copy(file, f"yolov4-tiny{file.suffix}")
    Path("coco.data").write_text("names = yolov4-tiny.names")
    shutil.copy(shared / "datasets/coco50/images/000000037777.jpg", "dog.jpg")
    names = {}
    for block in blocks("docs/migrating.md", "python"):
        if "jdarknet" in block:  # the others need what it replaces
            exec(block, names)
    assert names["class_ids"].tolist() == [69, 72, 72, 72]
    np.testing.assert_allclose(
        names["boxes"], [[148, 142, 48, 48], [121, 102, 63, 88], [283, 78, 69, 137], [35, 93, 57, 80]], atol=1
    )
    assert len(names["found"]) > 0
    assert len(names["detections"]) > 0


def test_a_forked_child_gets_an_error_and_does_not_hang(inputs):
    """The child is of a fresh process, in which nothing else has used JAX."""
    code = """if True:
        import os, signal
        from jdarknet import darknet
        network, names, _ = darknet.load_network("yolo.cfg", "yolo.data", "yolo.weights")
        if os.fork():
            os.wait()
        else:
            signal.alarm(60)
            darknet.detect_image(network, names, darknet.make_image(32, 32, 3))"""
    assert b"was forked" in subprocess.run([sys.executable, "-c", code], cwd=inputs, capture_output=True).stderr


def test_every_use_checks_its_process(inputs, monkeypatch):
    model, image = jd.load(inputs / "yolo.cfg", inputs / "yolo.weights"), np.zeros((32, 32, 3), np.uint8)
    detect, predict = jd.detector(*model), jd.predictor(*model)
    monkeypatch.setattr(target, "_first_process", lambda: -1)
    for use in lambda: detect(image), lambda: predict(image[None]), lambda: jd.detector(*model):
        with pytest.raises(RuntimeError, match="was forked"):
            use()
