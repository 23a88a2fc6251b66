import cv2
import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.data import store
from jdarknet.data.classification_set import ClassificationSet
from jdarknet.data.detection_set import Sample
from jdarknet.data.image_batches import ClassifierBatches, DetectorBatches
from jdarknet.data.input_sizes import size_at, training_sizes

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


def batch(batches, iteration=1):
    return jax.device_get(next(batches(range(iteration, iteration + 1))))


@pytest.mark.parametrize(
    "keys", ["", "letter_box=1", "mosaic=1", "mosaic=1 letter_box=1", "mixup=1", "cutmix=1", "blur=1 gaussian_noise=5"]
)
def test_boxes_follow_the_pixels(cfg, samples, keys):
    """CutMix's patch may hide part of the first box, or most of it, and then the box goes."""
    batches = DetectorBatches(cfg(DETECTOR.format(keys, "jitter=.3 resize=1.5")), samples, seed=0)
    mixed = 0
    for iteration, (images, truths) in enumerate(jax.device_get(list(batches(range(1, 6)))), 1):
        has_patch = batches.choose(iteration, slice(None))[1].mix * ("cutmix" in keys)
        for image, rows, is_patched in zip(images, truths, has_patch):
            boxed = np.zeros(image.shape, bool)
            for index, (kind, x, y, w, h) in enumerate(rows):
                edges = (x - w / 2) * 96, (y - h / 2) * 64, (x + w / 2) * 96, (y + h / 2) * 64
                left, top, right, bottom = np.round(edges).astype(int)
                if w > 0:
                    boxed[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2, int(kind)] = True
                    inner = image[top + 2 : max(bottom - 2, 0), left + 2 : max(right - 2, 0), int(kind)]
                    assert (inner > 100).all() or (is_patched and index == 0)
                    mixed += index > 0
            stray = (image > 120) & ~boxed
            is_sliver = min(stray.any((0, 2)).sum(), stray.any((1, 2)).sum()) <= 1  # a box under a pixel wide goes
            assert is_sliver or (is_patched and not rows[0].any())
            assert (rows[:, 1:] >= 0).all()
            assert (rows[:, 1:] <= 1).all()
    assert (mixed > 5) == ("mix" in keys or "mosaic" in keys)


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
        batch(DetectorBatches(cfg(DETECTOR.format(keys, "")), samples, 0))[0]
        for keys in ("flip=0", key if "flip" in key else f"flip=0 {key}")
    )
    assert not np.array_equal(plain, changed)


def test_a_batch_depends_on_the_seed_and_iteration_alone(cfg, samples, monkeypatch):
    """Neither on what came before, nor on how much is cached, nor on how the images travel."""
    net = cfg(DETECTOR.format("mosaic=1 hue=.1", ""))
    expected = jax.device_get(list(DetectorBatches(net, samples, 0)(range(1, 8))))
    np.testing.assert_equal(batch(DetectorBatches(net, samples, 0), 7), expected[-1])
    assert not np.array_equal(batch(DetectorBatches(net, samples, 1), 7)[0], expected[-1][0])
    monkeypatch.setattr(store, "_LOAD_PIXELS", 10_000)
    for cache_bytes in 0, 30_000:
        np.testing.assert_equal(
            jax.device_get(list(DetectorBatches(net, samples, 0, cache_bytes)(range(1, 8)))), expected
        )


@pytest.mark.parametrize(("cache_bytes", "reads"), [(None, 3), (2 * 24_000, 2 + 5), (0, 3 * 5)])
def test_what_fits_the_cache_is_decoded_once(cfg, samples, monkeypatch, cache_bytes, reads):
    read, calls = store.read_image, []
    monkeypatch.setattr(store, "read_image", lambda *arguments: calls.append(arguments) or read(*arguments))
    assert len(list(DetectorBatches(cfg(DETECTOR.format("", "")), samples, 0, cache_bytes)(range(1, 6)))) == 5
    assert len(calls) == reads


def test_images_of_many_sizes_compile_once_and_large_ones_are_reduced(cfg, tmp_path, caplog):
    sizes = [(20 + 37 * index, 300 - 9 * index) for index in range(30)]
    for index, size in enumerate(sizes):
        cv2.imwrite(str(tmp_path / f"{index}.jpg"), np.full((*size, 3), 8 * index, np.uint8))
    data = ClassificationSet([tmp_path / f"{index}.jpg" for index in range(30)], np.arange(30))
    net = cfg("[net] batch=5 width=16 height=16 channels=3 max_crop=16 [conn] output=30 [softmax]")
    with jax.log_compiles():
        batches = jax.device_get(list(ClassifierBatches(net, data, 0, cache_bytes=0)(range(1, 7))))
    assert caplog.text.count("Finished XLA compilation") <= 5
    for x, truth in batches:
        np.testing.assert_allclose(x[:, 8, 8, 0], 8 * truth.argmax(1), atol=1)
    short_sides = store.Images.of(data.images, 3, 16).extents.min(1)
    assert ((short_sides >= 16) & (short_sides <= 32)).all()


def test_a_batch_of_large_images_goes_in_slices(cfg, samples, monkeypatch):
    frames = store.Images(["a.jpg"] * 999, 3, np.ones(999, int), np.tile(np.int32([3840, 2160]), (999, 1)))
    assert store.Store(frames, 64, 4, jax.devices()[0], 0).rows == 4  # 16 frames are just under 2²⁷ pixels
    batches = DetectorBatches(cfg(DETECTOR.format("mosaic=1 hue=.1", "")), samples, 0, cache_bytes=0)
    x, truth = batch(batches)
    monkeypatch.setattr(store, "_PASSING_PIXELS", 1)
    sliced_x, sliced_truth = batch(batches)
    np.testing.assert_allclose(sliced_x, x, atol=1)  # programs of other shapes round differently
    np.testing.assert_allclose(sliced_truth, truth, atol=1e-6)


def test_an_image_that_changes_size_is_named(cfg, samples):
    batches = DetectorBatches(cfg(DETECTOR.format("", "")), samples, 0)
    cv2.imwrite(str(samples[1].path), np.zeros((9, 9, 3), np.uint8))
    with pytest.raises(jd.DarknetError, match=r"1\.png: its size has changed"):
        batch(batches)


def test_no_box_is_dropped(cfg, samples):
    crowded = samples[0]._replace(boxes=np.tile(np.float32([0, 0.5, 0.5, 0.001, 0.001]), (300, 1)))
    assert (batch(DetectorBatches(cfg(DETECTOR.format("", "")), [crowded], 0))[1][..., 3] > 0).sum() == 8 * 300


def test_random_sizes(cfg):
    net = cfg(DETECTOR.format("", "random=1"), overrides={"net.width": 416, "net.height": 416})
    sizes = [size_at(net, 0, iteration) for iteration in range(1, 1001)]
    assert set(sizes) == set(training_sizes(net)) == {(n, n) for n in range(320, 609, 32)}
    assert all(len(set(sizes[start : start + 10])) == 1 for start in range(0, 1000, 10))


def test_contrastive_pairs_and_tracked_clips(cfg, samples):
    x, _ = batch(DetectorBatches(cfg(DETECTOR.format("contrastive=1 hue=.2", "")), samples, 0))
    np.testing.assert_array_equal(x[::2], x[1::2])
    _, truth = batch(DetectorBatches(cfg(DETECTOR.format("contrastive=1 contrastive_jit_flip=1", "")), samples, 0))
    assert (truth[::2, 0, 0] == truth[1::2, 0, 0]).all()
    assert (truth[::2, 0, 1] != truth[1::2, 0, 1]).all()
    net = cfg(DETECTOR.format("track=1 augment_speed=1 time_steps=3 [history] history_size=1", "jitter=0"))
    assert (np.diff(batch(DetectorBatches(net, samples, 0))[1][:, :, 0, 0], axis=0) % 3 == 1).all()


CLASSIFIER = "[net] batch=12 width=20 height=20 channels=1 {} [conn] output=4 [softmax]"


def test_without_augmentation_an_epoch_is_the_data(cfg):
    images = np.random.default_rng(0).integers(0, 255, (4, 20, 20), np.uint8)
    x, truth = batch(
        ClassifierBatches(cfg(CLASSIFIER.format("flip=0 max_crop=20")), ClassificationSet(images, np.arange(4)), 0)
    )
    np.testing.assert_array_equal(x[..., 0], images[truth.argmax(1)])
    assert (truth.reshape(3, 4, 4).sum(1) == 1).all()


@pytest.mark.parametrize("key", ["mixup=1", "cutmix=1", "mosaic=1"])
def test_truths_mix_as_the_images_do(cfg, key):
    shades = np.uint8([0, 80, 160, 240])
    data = ClassificationSet(np.tile(shades[:, None, None], (1, 20, 20)), np.arange(4))
    x, truth = batch(ClassifierBatches(cfg(CLASSIFIER.format(f"{key} max_crop=20")), data, 0))
    np.testing.assert_allclose(x.mean((1, 2, 3)), truth @ shades, atol=0.01)
    assert truth.max(1).min() < 1


def test_mixing_leaves_open_what_one_image_of_a_hierarchy_does(cfg, tmp_path):
    (tree := tmp_path / "a.tree").write_text("animal -1\nplant -1\ncat 0\ndog 0\n")
    data = ClassificationSet(np.zeros((2, 20, 20), np.uint8), np.array([1, 2]))
    net = cfg(CLASSIFIER.format("mixup=1") + f" tree={tree}", overrides={"net.batch": 40})
    truths = {tuple(row) for row in batch(ClassifierBatches(net, data, 0))[1].tolist()}
    secret = jd.ops.SECRET_NUM
    assert truths == {(0, 1, secret, secret), (1, 0, 1, 0), (0.5, 0.5, secret, secret)}
