import cv2
import numpy as np
import pytest

from jdarknet.data import mixing
from jdarknet.data.classification_set import ClassificationSet
from jdarknet.data.classifier_batches import ClassifierBatches
from jdarknet.data.detection_set import Sample
from jdarknet.data.detector_batches import DetectorBatches, training_sizes

DETECTOR = "[net] batch=8 width=96 height=64 channels=3 max_batches=1000 {} [conv] filters=8 [yolo] classes=3 {}"


@pytest.fixture
def samples(tmp_path):
    """Black images, each with one box whose class is its colour channel."""
    result = []
    for kind in range(3):
        image = np.zeros((100, 80, 3), np.uint8)
        image[20:60, 8 + 10 * kind : 40 + 10 * kind, 2 - kind] = 255
        cv2.imwrite(str(path := tmp_path / f"{kind}.png"), image)
        result.append(Sample(path, np.float32([[kind, (24 + 10 * kind) / 80, 0.4, 0.4, 0.4]]), kind))
    return result


@pytest.mark.parametrize(
    "keys", ["", "letter_box=1", "mosaic=1", "mosaic=1 letter_box=1", "mixup=1", "cutmix=1", "blur=1 gaussian_noise=5"]
)
def test_boxes_follow_the_pixels(cfg, samples, keys, monkeypatch):
    """CutMix's patch is pinned to the right half. It may hide part of an earlier box, but only there."""
    monkeypatch.setattr(mixing, "patch", lambda size, rng: mixing.Rectangle(48, 0, 96, 64))
    batches = DetectorBatches(cfg(DETECTOR.format(keys, "jitter=.3 resize=1.5")), samples, seed=0)
    mixed = 0
    for iteration in range(1, 6):
        for image, rows in zip(*batches(iteration, range(8))):
            boxed = np.zeros(image.shape, bool)
            for index, (kind, x, y, w, h) in enumerate(rows):
                edges = (x - w / 2) * 96, (y - h / 2) * 64, (x + w / 2) * 96, (y + h / 2) * 64
                left, top, right, bottom = np.round(edges).astype(int)
                if w > 0:
                    boxed[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2, int(kind)] = True
                    right = min(right, 48) if "cutmix" in keys and index == 0 else right
                    assert (image[top + 2 : max(bottom - 2, 0), left + 2 : max(right - 2, 0), int(kind)] > 100).all()
                    assert left >= 48 or index == 0 or "cutmix" not in keys
                    mixed += index > 0
            stray = (image > 120) & ~boxed
            if "cutmix" in keys and not rows[0].any():  # a box goes when three quarters of it are hidden
                stray[:, :48] = False
            if "cutmix" in keys and not rows[1].any():  # and when less than a pixel of it is in the patch
                stray[:, 48] = False
            assert not stray.any()
            assert (rows[:, 1:] >= 0).all()
            assert (rows[:, 1:] <= 1).all()
    assert (mixed > 5) == ("mix" in keys or "mosaic" in keys)


@pytest.mark.parametrize(("left", "is_kept"), [(20, True), (14, False)])
def test_cutmix_drops_a_box_that_is_mostly_hidden(cfg, samples, monkeypatch, left, is_kept):
    """The box runs from 9.6 to 48, so the patch hides 73 or 89 % of it."""
    monkeypatch.setattr(mixing, "choose_mix", lambda *_: "cutmix")
    monkeypatch.setattr(mixing, "patch", lambda *_: mixing.Rectangle(left, 0, 96, 64))
    truth = DetectorBatches(cfg(DETECTOR.format("cutmix=1 flip=0", "jitter=0")), samples[:1], 0)(1, range(1))[1][0]
    np.testing.assert_allclose(truth[0], [0, 0.3, 0.4, 0.4, 0.4] if is_kept else 0, atol=1e-6)
    np.testing.assert_allclose(truth[1], [0, (left + 48) / 192, 0.4, (48 - left) / 96, 0.4], atol=1e-6)


@pytest.mark.parametrize(
    "key",
    [
        "flip=1",
        "hue=.2",
        "saturation=2",
        "exposure=2",
        "blur=9",
        "gaussian_noise=9",
        "mosaic=1",
        "mixup=1",
        "cutmix=1",
        "letter_box=1",
    ],
)
def test_each_key_changes_a_detectors_batch(cfg, samples, key):
    plain, changed = (
        DetectorBatches(cfg(DETECTOR.format(keys, "")), samples, 0)(1, range(8))[0]
        for keys in ("flip=0", key if "flip" in key else f"flip=0 {key}")
    )
    assert not np.array_equal(plain, changed)


def test_a_batch_depends_on_the_seed_and_iteration_alone(cfg, samples):
    net = cfg(DETECTOR.format("mosaic=1 hue=.1", ""))
    first, second, other = (DetectorBatches(net, samples, seed) for seed in (0, 0, 1))
    first(1, range(8))
    for whole, share in zip(first(7, range(8)), second(7, range(4, 8))):
        np.testing.assert_array_equal(whole[4:], share)
    assert not np.array_equal(first(7, range(8))[0], other(7, range(8))[0])


def test_no_box_is_dropped(cfg, samples):
    crowded = samples[0]._replace(boxes=np.tile(np.float32([0, 0.5, 0.5, 0.001, 0.001]), (300, 1)))
    assert (DetectorBatches(cfg(DETECTOR.format("", "")), [crowded], 0)(1, range(2))[1][..., 3] > 0).sum() == 600


def test_random_sizes(cfg, samples):
    net = cfg(DETECTOR.format("", "random=1"), overrides={"net.width": 416, "net.height": 416})
    sizes = [DetectorBatches(net, samples, 0).size(iteration) for iteration in range(1, 1001)]
    assert set(sizes) == set(training_sizes(net)) == {(n, n) for n in range(320, 609, 32)}
    assert all(len(set(sizes[start : start + 10])) == 1 for start in range(0, 1000, 10))


def test_contrastive_pairs_and_tracked_clips(cfg, samples):
    classes = DetectorBatches(cfg(DETECTOR.format("contrastive=1", "jitter=0")), samples, 0)(1, range(8))[1][:, 0, 0]
    assert (classes[::2] == classes[1::2]).all()
    net = cfg(DETECTOR.format("track=1 augment_speed=1 time_steps=3 [history] history_size=1", "jitter=0"))
    assert (np.diff(DetectorBatches(net, samples, 0)(1, range(8))[1][:, :, 0, 0], axis=0) % 3 == 1).all()


CLASSIFIER = "[net] batch=12 width=20 height=20 channels=1 {} [conn] output=4 [softmax]"


def test_without_augmentation_an_epoch_is_the_data(cfg):
    images = np.random.default_rng(0).integers(0, 255, (4, 20, 20), np.uint8)
    x, truth = ClassifierBatches(
        cfg(CLASSIFIER.format("flip=0 max_crop=20")), ClassificationSet(images, np.arange(4)), 0
    )(1, range(12))
    np.testing.assert_array_equal(x[..., 0], images[truth.argmax(1)])
    assert (truth.reshape(3, 4, 4).sum(1) == 1).all()


@pytest.mark.parametrize("key", ["mixup=1", "cutmix=1", "mosaic=1"])
def test_truths_mix_as_the_images_do(cfg, key):
    shades = np.uint8([0, 80, 160, 240])
    data = ClassificationSet(np.tile(shades[:, None, None], (1, 20, 20)), np.arange(4))
    x, truth = ClassifierBatches(cfg(CLASSIFIER.format(f"{key} max_crop=20")), data, 0)(1, range(12))
    np.testing.assert_allclose(x.mean((1, 2, 3)), truth @ shades, atol=0.01)
    assert truth.max(1).min() < 1
