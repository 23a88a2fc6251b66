"""What an accelerator needs of inference, checked on any device."""

import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.tasks import candidates

DETECTOR = (
    "[net] width=32 height=32 channels=3 [conv] filters=8 stride=4 activation=linear [yolo] classes=3 anchors=6,6"
)
IMAGES = [np.random.default_rng(size).integers(0, 256, (size, 150 - size, 3), np.uint8) for size in range(20, 130, 3)]


@pytest.fixture
def model(cfg):
    net = cfg(DETECTOR)
    return net, *jd.init(net, jax.random.key(0))


@pytest.mark.parametrize("room", [1, 40, 4096])
def test_candidates_that_a_device_selects_are_all_above_the_threshold(room, monkeypatch):
    monkeypatch.setattr(candidates, "on_cpu", lambda: False)
    monkeypatch.setattr(candidates, "_ROOM", room)
    rng = np.random.default_rng(0)
    boxes, scores = (
        rng.random((3, 50, 4), np.float32),
        rng.random((3, 50, 4), np.float32) * np.float32([[[1]], [[0.85]], [[0]]]),
    )
    selection = jax.jit(lambda *decoded: candidates.selected(decoded, 0.75))(boxes, scores)
    if room == 4096:  # nothing else may be needed
        selection = selection._replace(scores=None)
    for found, own_boxes, own_scores in zip(candidates.fetched(selection, 0.75), boxes, scores, strict=True):
        slots, classes = np.nonzero(own_scores > 0.75)
        np.testing.assert_equal(tuple(found), (own_boxes[slots], own_scores[slots, classes], classes))


def test_images_of_many_sizes_compile_few_programs(model, caplog):
    detect = jd.detector(*model, thresh=0.1)
    with jax.log_compiles():
        one_by_one = list(map(detect, IMAGES))
    assert caplog.text.count("Finished XLA compilation") <= 3  # the resize, the weights and the network
    mixed = [image / 255 if index % 3 else image for index, image in enumerate(IMAGES)]
    for together, alone in zip(detect(mixed), one_by_one, strict=True):
        assert len(alone.scores)
        np.testing.assert_allclose(together.scores, alone.scores, atol=1e-5)


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
def test_a_large_image_sends_every_row_that_is_read(cfg, fit):
    net = cfg("[net] width=9 height=12 channels=1 [activation] activation=linear")
    classify = jd.classifier(net, *jd.init(net, jax.random.key(0)), fit)
    for height in 100, 111, 30_001:
        image = np.random.default_rng(height).integers(1, 256, (height, 150, 1), np.uint8)
        np.testing.assert_allclose(classify(image), jd.augment.resize(image, (12, 9), fit=fit).ravel(), atol=1e-6)


@pytest.mark.parametrize(("is_live", "most"), [(True, 2), (False, 25)])
def test_a_video_holds_few_frames(model, is_live, most):
    taken = []

    def frames():
        for image in IMAGES * 2:
            taken.append(1)
            yield image

    held = []
    for done, _ in enumerate(jd.detector(*model).follow(frames(), is_live)):
        time.sleep(0.002)
        held.append(len(taken) - done)
    assert len(held) == 2 * len(IMAGES)
    assert max(held) <= most


def test_nothing_imports_opencv(project):
    commands = [
        "detector train det.data det.cfg -map -show_imgs",
        "detect det.cfg backup/det_final.weights shapes/0000.jpg",
    ]
    code = "import sys; sys.modules['cv2'] = None; import jdarknet.cli.main as cli, jdarknet.cli.project"
    code += f"; sys.exit(any(cli.main(command.split()) for command in {commands}))"
    result = subprocess.run([sys.executable, "-c", code], cwd=project, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
