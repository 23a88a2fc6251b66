"""What a call to a detector can be given."""

import io
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import ExifTags, Image

import jdarknet as jd
from jdarknet.tasks import tiles

NET = "[net] width=32 height=32 channels=3 [conv] filters=8 stride=4 activation=linear [yolo] classes=3 anchors=6,6"
IMAGE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


@pytest.fixture
def model(cfg, tmp_path):
    (tmp_path / "net.names").write_text("a\nb\nc\n")
    net = cfg(NET)
    return net, *jd.init(net, jax.random.key(0))


def test_every_kind_of_image_gives_the_same(model, tmp_path):
    detect, path = jd.detector(*model, thresh=0.1), tmp_path / "turned.png"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(IMAGE)).save(path, exif=exif)
    expected, data = list(detect(IMAGE)), path.read_bytes()
    assert expected
    for image in path, data, bytearray(data), Image.open(io.BytesIO(data)), Image.fromarray(IMAGE).convert("RGBA"):
        assert list(detect(image)) == list(detect(image, bgr=True)) == list(next(detect.each(image))) == expected
    assert list(detect(IMAGE[..., ::-1], bgr=True)) == expected != list(detect(IMAGE[..., ::-1]))
    assert list(next(jd.detector(*model, thresh=0.1, bgr=True).follow([IMAGE[..., ::-1]]))) == expected
    np.testing.assert_array_equal(detect(path).picture(), detect(IMAGE).draw(IMAGE))
    with pytest.raises(jd.DarknetError, match="20 bytes: cannot be read as an image"):
        detect(data[:20])


def test_options_compile_nothing_and_last_one_call(model, caplog):
    detect = jd.detector(*model, thresh=0.2)
    before, every = list(detect(IMAGE)), list(detect(IMAGE, thresh=0, nms=1))
    assert len(every) == 8 * 8 * 3
    with jax.log_compiles():
        assert list(detect(IMAGE, thresh=0.3, nms=1)) == [row for row in every if row.score > 0.3] != every
        assert list(detect(IMAGE, classes=["a", 2])) == [row for row in before if row.name != "b"] != before
        assert not detect(IMAGE, classes=[])
        alone = detect(IMAGE, thresh=0, nms=0.99, agnostic=True)
    assert "Compiling" not in caplog.text
    best = {row.xyxy: row for row in reversed(every)}
    assert sorted(alone) == sorted(best.values())
    assert list(detect(IMAGE)) == before


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"classes": "dog"}, jd.DarknetError, "'dog', which is none of the 3 classes: a, b, c"),
        ({"classes": 3}, jd.DarknetError, "3, which is none"),
        ({"conf": 0.5}, TypeError, "no option `conf`; choose from bgr, thresh"),
        ({"tile": True}, ValueError, "such as 640"),
        ({"tile": 2}, jd.DarknetError, "more than 10,000 tiles"),
    ],
)
def test_bad_options(model, options, error, message):
    with pytest.raises(error, match=message):
        jd.detector(*model)(np.zeros((300, 300, 3), np.uint8), **options)


def test_names(model, cfg, tmp_path):
    assert set(jd.detector(*model, 0, names=list("xyz"))(IMAGE).names) == set("xyz")
    with pytest.raises(jd.DarknetError, match="2 class names, but the cfg has classes=3"):
        jd.detector(*model, names=["x", "y"])
    (tmp_path / "net.names").write_text("of\nanother\n")
    assert set(jd.detector(cfg(NET), *model[1:], 0)(IMAGE).names) == set("012")


def seen_in(view, objects):
    """What a perfect detector finds in a view: the part of each object that lies in it."""
    edges = objects.clip(np.tile(view[:2], 2), np.tile(view[2:], 2)) - np.tile(view[:2], 2)
    boxes = np.hstack([edges[:, :2], edges[:, 2:] - edges[:, :2]])[(edges[:, 2:] > edges[:, :2]).all(1)]
    return jd.Detections(
        np.float32(boxes), np.ones(len(boxes)), np.zeros(len(boxes), int), tuple(view[:1:-1] - view[1::-1])
    )


@pytest.mark.parametrize("seed", range(20))
def test_tiles_give_each_object_once_and_whole(seed):
    rng = np.random.default_rng(seed)
    size, objects = tuple(rng.integers(300, 900, 2)), []
    for corner in rng.integers(0, size[::-1], (60, 2)):
        box = np.hstack([corner, np.minimum(corner + rng.integers(5, rng.choice([30, 300]), 2), size[::-1])])
        if not any((box[:2] < other[2:]).all() and (other[:2] < box[2:]).all() for other in objects):
            objects.append(box)
    views, objects = tiles.views_of(size, (100, 150)), np.array(objects)
    parts = [seen_in(view, objects) for view in views]
    parts[0] = parts[0][:: 1 + seed % 2][: seed % 4 * 5]  # the whole image shows only some
    assert sorted(tiles.joined(views, parts, False).xyxy.tolist()) == sorted(objects.tolist())


def test_tiles_find_in_a_large_picture_what_its_parts_show(shared):
    model = shared / "models/yolo-fastest-1.1/yolo-fastest-1.1"
    detect = jd.detector(*jd.load(Path(f"{model}.cfg"), Path(f"{model}.weights")), thresh=0.5)
    paths = sorted((shared / "datasets/coco50/images").glob("*.jpg"))[:16]
    photographs = np.stack([Image.open(path).convert("RGB").resize((640, 480)) for path in paths])
    large = photographs.reshape(4, 4, 480, 640, 3).swapaxes(1, 2).reshape(1920, 2560, 3)
    tiled, refound = detect(large, tile=640), []
    for index, part in enumerate(detect(photographs)):
        boxes = part.xywh + np.array([index % 4 * 640, index // 4 * 480, 0, 0])
        overlaps = jd.ops.box_iou(boxes[:, None], tiled.xywh[None]) * (part.classes[:, None] == tiled.classes)
        refound += list(overlaps.max(1) > 0.5)
    assert np.mean(refound) > 0.6
    assert 4 * len(detect(large)) < len(tiled) < 2 * len(refound)
    assert list(detect(photographs[0], tile=640)) == list(detect(photographs[0]))
