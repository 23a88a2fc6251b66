import json
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import jax
import numpy as np
import pytest

import jdarknet as jd

TREE = Path(__file__).parents[1] / "reference/forward/softmax_tree/classes.tree"


def constant_detector(cfg, head, outputs, size="width=64 height=64", **options):
    """A network with one cell, whose head is always given `outputs`."""
    net = cfg(
        f"[net] {size} channels=3 [avgpool] [conv] filters={len(outputs)} activation=linear {head}",
        dialect=options.pop("dialect", None),
    )
    params, state = jd.init(net, jax.random.key(0))
    params["001_convolutional"] = {"weights": 0 * params["001_convolutional"]["weights"], "biases": np.float32(outputs)}
    return jd.detector(net, params, state, **options)


IMAGE, SURE = np.zeros((100, 200, 3), np.uint8), 30


@pytest.mark.parametrize(
    ("head", "outputs", "box", "score"),
    [
        ("[yolo] classes=1 anchors=16,32", [0, 0, np.log(2), 0, 0, SURE], [50, 25, 100, 50], 0.5),
        (
            "[yolo] classes=1 anchors=16,32 new_coords=1 scale_x_y=2",
            [0.625, 0.5, 0.5, 0.25, 0.5, 0.8],
            [125, 43.75, 50, 12.5],
            0.4,
        ),
        ("[Gaussian_yolo] classes=1 anchors=16,32", [0, 0, 0, 0, 0, 0, 0, 0, SURE, SURE], [75, 25, 50, 50], 0.5),
        ("[region] classes=1 softmax=1 anchors=.25,.5", [0, 0, 0, 0, 0, 0], [75, 25, 50, 50], 0.5),
        ("[detection] classes=1 side=1 sqrt=1 coords=4", [0.8, 0.5, 0.25, 0.5, 0.5, 1], [25, 0, 50, 100], 0.4),
    ],
)
def test_decoding(cfg, head, outputs, box, score):
    found = constant_detector(cfg, head, outputs)(IMAGE)
    np.testing.assert_allclose(found.boxes, [box], atol=1e-3)
    np.testing.assert_allclose(found.scores, [score], atol=1e-6)


def test_letterbox_boxes_are_in_the_images_pixels(cfg):
    detect = constant_detector(cfg, "[yolo] classes=1 anchors=16,16", [0, 0, 0, 0, SURE, SURE], letter_box=True)
    for found in detect([IMAGE, IMAGE / 255]):
        np.testing.assert_allclose(found.boxes, [[75, 25, 50, 50]], atol=1e-3)


def test_a_long_job_gives_each_image_its_own_result(cfg):
    net = cfg("[net] width=512 height=512 channels=3 [conv] filters=2 [avgpool] [softmax]")
    params, state = jd.init(net, jax.random.key(0))
    images = [np.full((2, 2, 3), value, np.uint8) for value in range(0, 255, 7)]
    logits = np.outer(range(0, 255, 7), params["000_convolutional"]["weights"].sum(2)) / 255
    expected = jax.nn.softmax(1 / (1 + np.exp(-logits)))
    np.testing.assert_allclose(list(jd.classifier(net, params, state).each(iter(images))), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "count"),
    [("default", 1), ("cornersnms", 1), ("greedynms", 2), ("diounms beta_nms=.6", 2), ("diounms beta_nms=2", 1)],
)
def test_nms_kind(cfg, kind, count):
    """Two boxes with an IoU of 0.51."""
    outputs = [0, 0, 0, 0, SURE, SURE, 0.67, 0, 0, 0, 1, SURE]
    assert (
        len(
            constant_detector(cfg, f"[yolo] classes=1 num=2 anchors=32,32,32,32 nms_kind={kind}", outputs)(IMAGE).scores
        )
        == count
    )


@pytest.mark.parametrize(
    ("dialect", "hier", "kind", "score"),
    [("pjreddie", 0.5, 3, 0.5), ("pjreddie", 0.9, 0, 0.5), ("alexeyab", 0.5, 3, 0.72)],
)
def test_hierarchy(cfg, dialect, hier, kind, score):
    outputs = [0, 0, 0, 0, 0, *np.log([0.8, 0.1, 0.1, 0.9, 0.1, 1, 1, 1, 1, 1])]
    found = constant_detector(cfg, f"[region] classes=10 tree={TREE}", outputs, dialect=dialect, hier=hier)(IMAGE)
    assert found.classes.tolist() == [kind]
    assert found.scores[0] == pytest.approx(score, abs=1e-5)


def rows_of(frame):
    return np.array(
        [[o["class_id"], *o["relative_coordinates"].values(), o["confidence"]] for o in frame["objects"]]
    ).reshape(-1, 6)


def assert_same_detections(ours, theirs, thresh, tolerance):
    """Rows of (class, cx, cy, w, h, score). One that barely passes the threshold may be missing from the other, and
    of two overlapping boxes with all but equal scores, either may have suppressed the other."""
    for rows, others in (ours, theirs), (theirs, ours):
        for row in rows[rows[:, 5] > thresh + tolerance]:
            tied = (abs(others - row)[:, [0, 5]].max(1) < 1e-3) & (jd.ops.box_iou(others[:, 1:5], row[1:5]) > 0.45)
            assert abs(others - row).max(1).min() < tolerance or tied.any()


@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yoloface-500k-v2", "mobilenetv2-yolov3-nano-voc"])
def test_published_models(shared, jdarknet, name):
    """The C program decodes JPEG with stb_image, whose pixels move its own results by up to 0.015 from libjpeg's."""
    folder = shared / "models" / name
    expected = json.loads((folder / "expected-result.json").read_text())
    paths = "\n".join(str(shared / "datasets/coco50" / frame["filename"]) for frame in expected)
    jdarknet(
        "detect -out result.json", next(folder.glob("*.cfg")), next(folder.glob("*.weights")), stdin=paths.encode()
    )
    actual = json.loads(Path("result.json").read_text())
    assert len(actual) == len(expected) == 12
    for ours, theirs in zip(actual, expected):
        assert_same_detections(rows_of(ours), rows_of(theirs), 0.25, 0.02)


def test_map_and_valid_on_coco50(shared, jdarknet):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    coco, model = (
        shared / "datasets/coco50",
        [shared / f"models/yolo-fastest-1.1/yolo-fastest-1.1.{kind}" for kind in ("cfg", "weights")],
    )
    Path("coco.data").write_text(f"valid = {coco}/valid.txt\nnames = {coco}/coco.names\neval = coco\n")
    assert float(jdarknet("detector map coco.data", *model).split("(mAP@0.50) = ")[1][:8]) == pytest.approx(
        0.183047, abs=0.005
    )
    jdarknet("detector valid coco.data", *model)
    truth = COCO(coco / "instances_val2017.json")
    evaluator = COCOeval(truth, truth.loadRes("results/coco_results.json"), "bbox")
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    Path("coco.data").write_text(f"valid = {coco}/instances_val2017.json\nnames = {coco}/coco.names\n")
    # `map` cuts and suppresses a little more than `valid` does.
    assert float(jdarknet("detector map coco.data", *model).split("AP50:95 = ")[1][:8]) == pytest.approx(
        evaluator.stats[0], abs=0.01
    )


def test_opencv_reads_our_weights(project, jdarknet):
    if not hasattr(cv2.dnn, "readNetFromDarknet"):
        pytest.skip("OpenCV 5 has no Darknet importer")
    Path("det.cfg").write_text(
        Path("det.cfg").read_text().replace("filters=16\n", "filters=16\nsize=1\nstride=1\n") + "mask=0,1\n"
    )
    jdarknet("detector train det.data det.cfg")
    image = cv2.resize(cv2.imread("shapes/0000.jpg"), (32, 32))
    net = cv2.dnn.readNetFromDarknet("det.cfg", "backup/det_final.weights")
    net.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
    rows = net.forward()
    slots, classes = np.nonzero(rows[:, 5:] > 0.25)
    found = jd.detector(*jd.load("det.cfg", "backup/det_final.weights"), nms=1)(image)
    assert len(slots) > 5
    ours = np.column_stack([found.classes, found.relative, found.scores])
    assert_same_detections(ours, np.column_stack([classes, rows[slots, :4], rows[slots, 5 + classes]]), 0.25, 1e-3)


@pytest.mark.skipif(not shutil.which("darknet"), reason="needs pjreddie's darknet on the PATH")
def test_c_darknet_reads_our_weights(project, jdarknet):
    jdarknet("classifier train cls.data cls.cfg -set net.max_batches=5")
    cv2.imwrite("square.png", cv2.imread("colours/red/0.png")[:8, :8])
    command = "classifier predict cls.data cls.cfg backup/cls_final.weights square.png"
    theirs = subprocess.run(["darknet", *command.split()], capture_output=True, text=True).stdout
    ours = dict(line.split(": ") for line in jdarknet(command).splitlines()[1:])
    for name, score in ours.items():
        assert float(re.search(rf"([\d.]+)%: {name}", theirs)[1]) == pytest.approx(100 * float(score), abs=0.02)
