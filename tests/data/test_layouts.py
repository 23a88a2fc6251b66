"""A data set opens as its tool exported it."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import jdarknet as jd
from jdarknet.data.detection_folder import open_set
from jdarknet.data.detection_set import read_detection_set
from jdarknet.formats.datafile import read_data
from jdarknet.formats.paths import Bases
from tests import layouts
from tests.layouts import Photo, Set, put

pytestmark = pytest.mark.filterwarnings("ignore::jdarknet.DarknetWarning")
by_name = {"ids": lambda layout: layout.__name__}
ROOT = Path("set")


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small(tmp_path):
    """Six photos to train on, of which one has no objects, three to validate and two to test."""
    rng, photos = np.random.default_rng(0), []
    (tmp_path / "photos").mkdir()
    for index in range(11):
        Image.new("RGB", (40, 24), (20 * index, 0, 0)).save(path := tmp_path / f"photos/p{index}.jpg")
        rows = [(kind, *rng.uniform(0.3, 0.7, 2).tolist(), *rng.uniform(0.2, 0.5, 2).tolist()) for kind in range(3)]
        photos.append(Photo(path, rows if index else [], (40, 24)))
    return Set(["no", "hot dog", "Zoë"], photos[:6], photos[6:9], photos[9:])


@pytest.fixture(scope="module")
def bccd(shared):
    folder = shared / "datasets/bccd"

    def photos(split):
        for line in (folder / f"{split}.txt").read_text().split():
            rows = map(str.split, (folder / "labels" / f"{Path(line).stem}.txt").read_text().splitlines())
            yield Photo(folder / line, [(int(row[0]), *map(float, row[1:])) for row in rows], (640, 480))

    return Set((folder / "bccd.names").read_text().split(), list(photos("train")), list(photos("valid")), [])


def assert_same(samples, names, photos, true_names):
    assert sorted(sample.path.name for sample in samples) == sorted(photo.path.name for photo in photos)
    rows = {photo.path.name: [row for row in photo.rows if row[3] and row[4]] for photo in photos}
    for sample in samples:
        expected = np.reshape(rows[sample.path.name], (-1, 5))
        assert [names[int(kind)] for kind in sample.boxes[:, 0]] == [true_names[int(kind)] for kind in expected[:, 0]]
        np.testing.assert_allclose(sample.boxes[:, 1:], expected[:, 1:], atol=2e-5)


def read(source, names, split="train", bases=Bases()):  # noqa: B008
    problems = []
    data = read_detection_set(Path(source), bases, names, problems, split=split, decode=True)
    assert problems == []
    return data.samples


def assert_project_is(path, data):
    project = read_data(path)
    names = project.names("names")
    assert sorted(names) == sorted(data.names)
    for split in "train", "valid":
        assert_same(read(project.file(split), names, split, project.bases), names, getattr(data, split), data.names)


def with_split_of(opened, data):
    """For a tool that has no splits: the fifth that was held out."""
    held, photos = {sample.path.name for sample in opened.valid}, data.train + data.valid
    assert len(held) == round(len(photos) / 5)
    return data._replace(
        train=[photo for photo in photos if photo.path.name not in held],
        valid=[photo for photo in photos if photo.path.name in held],
    )


@pytest.mark.parametrize("layout", layouts.LAYOUTS, **by_name)
def test_new_check_and_a_data_file_agree(layout, small, jdarknet):
    layout(ROOT, small)
    if layout in layouts.WITH_SPLITS:
        for split in "train", "valid":
            assert_same(read(ROOT, small.names, split), small.names, getattr(small, split), small.names)
    else:
        small = with_split_of(open_set(ROOT), small)
    output = jdarknet("new set")
    assert_project_is("set-training/set.data", small)
    assert output.count("warning") == ("2 test image(s) are left out" in output) + ("means no objects" in output)
    assert "No problems" in jdarknet("check set-training/set.data set-training/set.cfg")


@pytest.mark.parametrize("layout", layouts.LAYOUTS, **by_name)
def test_bccd_is_the_same_in_every_layout(layout, bccd):
    layout(ROOT, bccd)
    opened = open_set(ROOT)
    if layout not in layouts.WITH_SPLITS:
        layouts.put_photos(Path("flat"), bccd.train + bccd.valid, layouts.yolo)
        bccd = with_split_of(open_set(Path("flat")), bccd)
    assert opened.names == (
        sorted(bccd.names) if "voc" in layout.__name__ and "cvat" not in layout.__name__ else bccd.names
    )
    assert_same(opened.train, opened.names, bccd.train, bccd.names)
    assert_same(opened.valid, opened.names, bccd.valid, bccd.names)
    shutil.rmtree(ROOT)


def test_bccd_from_roboflow_to_detections(bccd, jdarknet, shared):
    layouts.roboflow_coco(ROOT, bccd)
    printed = jdarknet("new set -width 128 -height 96 -set net.max_batches=400").split("Train with:\n\n")[1]
    trained = jdarknet("", *shlex.split(printed.split("\n")[0])[1:])
    weights = "set-training/set.cfg set-training/backup/set_final.weights"
    plain = jdarknet("detector map", shared / "datasets/bccd/bccd.data", *weights.split())
    ours, theirs = (float(output.split("(mAP@0.50) = ")[-1][:8]) for output in (trained, plain))
    assert ours == pytest.approx(theirs, abs=1e-5)
    photo = next(photo for photo in bccd.valid if sum(row[0] == 1 for row in photo.rows) == 1)
    jdarknet(f"detector test set-training/set.data {weights} set/valid/{photo.path.name} -out found.json")
    best = next(each for each in json.loads(Path("found.json").read_text())[0]["objects"] if each["name"] == "WBC")
    (truth,) = (row[1:] for row in photo.rows if row[0] == 1)
    assert jd.ops.box_iou(np.float32(truth), np.float32(list(best["relative_coordinates"].values()))) > 0.5


@pytest.mark.parametrize("layout", layouts.WITH_SPLITS, **by_name)
def test_capitals_hidden_files_and_loops_change_nothing(layout, small):
    layout(ROOT, small)
    for path in sorted(ROOT.rglob("*"), reverse=True):
        (path.parent / f"._{path.name}").write_bytes(b"\0\5\x16\7")
        path.rename(path.with_name(path.name.upper() if path.is_dir() else path.stem + path.suffix.upper()))
    shutil.copytree("photos", ROOT / ".thumbnails")
    for name, target in ("again", "."), ("up", ".."), ("self", "self"):
        (ROOT / name).symlink_to(target)
    opened, shouted = open_set(ROOT), [photo._replace(path=photo.path.with_suffix(".JPG")) for photo in small.train]
    assert_same(opened.train, opened.names, shouted, small.names)
    assert [sample.path.stem for sample in opened.valid] == ["p6", "p7", "p8"]


@pytest.mark.parametrize(
    "words",
    [
        "training validation testing",
        "TRAIN Val Test",
        "train2014 minival2014 test-dev2015",
        "WIDER_train WIDER_val WIDER_test",
        "trainset devset testset",
        "training_data/train training_data/eval test_data",
        "test_project/train test_project/valid test_project/test",
        "train/car valid/train test/train",
    ],
)
@pytest.mark.parametrize("by", ["folder", "list", "name"])
def test_spellings_of_a_split(words, by, small):
    if by != "folder" and ("/" in words or "_" in words):
        words = "train val test"
    for word, photos in small.splits(*words.split()):
        layouts.put_photos(ROOT / word if by == "folder" else ROOT, photos, layouts.yolo)
        if by == "list":
            put(ROOT / f"lists/{word}.txt", layouts.lines(photo.path.name for photo in photos))
        for path in [path for photo in photos for path in ROOT.glob(f"{photo.path.stem}.*")] if by == "name" else []:
            path.rename(ROOT / f"{word}_{path.name[1:]}")
    opened = open_set(ROOT)
    numbers = [[int(sample.path.stem.split("_")[-1].strip("p")) for sample in part] for part in opened[1:3]]
    assert numbers == [[0, 1, 2, 3, 4, 5], [6, 7, 8]]


def test_folders_of_things_are_no_split(small):
    for word, photos in small.splits("test_tubes", "beakers", "train"):
        layouts.put_photos(ROOT / "things" / word if word == "train" else ROOT / word, photos, layouts.yolo)
    assert [len(part) for part in open_set(ROOT)[1:3]] == [9, 2]


def test_test_images_are_never_trained_on(small):
    layouts.plain(ROOT, small)
    (ROOT / "valid.txt").unlink()
    put(ROOT / "train.txt", layouts.lines(f"images/p{index}.jpg" for index in range(11)))
    with pytest.warns(jd.DarknetWarning, match=r"2 training image\(s\) are in another split"):
        opened = open_set(ROOT)
    assert sorted(sample.path.stem for sample in opened.train + opened.valid) == [f"p{index}" for index in range(9)]
    put(ROOT / "obj.data", "train = data/train.txt\nvalid = data/test.txt\n")  # as Darknet's README has it
    assert [sample.path.stem for sample in open_set(ROOT).valid] == ["p10", "p9"]


@pytest.mark.parametrize("layout", [layouts.official_coco, layouts.cvat_xml], **by_name)
def test_splits_may_name_their_images_alike(layout, small):
    for index, photo in enumerate(small.valid):
        put(Path(f"others/p{index}.jpg"), photo.path)
        small.valid[index] = photo._replace(path=Path(f"others/p{index}.jpg"))
    layout(ROOT, small)
    opened = open_set(ROOT)
    assert_same(opened.valid, opened.names, small.valid, small.names)
    assert [sample.path.read_bytes() for sample in opened.valid] == [photo.path.read_bytes() for photo in small.valid]
    opened.valid[1].path.unlink()
    with pytest.raises(jd.DarknetError, match=r"cannot find p1\.jpg"):
        open_set(ROOT)


@pytest.mark.parametrize(
    ("layout", "source"),
    [
        (layouts.official_coco, "annotations/instances_val2017.json"),
        (layouts.cvat_coco, "annotations/instances_Validation.json"),
        (layouts.official_voc, "VOCdevkit/VOC2012/ImageSets/Main/val.txt"),
        (layouts.cvat_yolo, "Validation.txt"),
        (layouts.cvat_xml, "annotations.xml"),
        (layouts.ultralytics, "cells.yaml"),
        (layouts.ultralytics, "images/b"),
    ],
)
def test_a_data_file_may_name_a_part_of_an_export(layout, source, small):
    layout(ROOT, small)
    assert_same(read(ROOT / source, small.names, "valid"), small.names, small.valid, small.names)


def test_an_exports_own_description_serves_as_a_data_file(small, project, jdarknet):
    layouts.cvat_yolo(Path("cvat"), small), layouts.roboflow_yolo(Path("roboflow"), small)
    for data in "cvat/obj.data", "roboflow/data.yaml":
        assert "No problems" in jdarknet(f"check {data} det.cfg")
        assert "unique_truth_count = 9\n" in jdarknet(f"detector map {data} det.cfg det.weights")


def test_a_copied_set_does_not_lead_to_the_original(small):
    layouts.plain(ROOT, small)
    for split in "train", "valid":
        put(
            ROOT / f"{split}.txt",
            layouts.lines(ROOT.absolute() / line for line in (ROOT / f"{split}.txt").read_text().split()),
        )
    opened = open_set(shutil.copytree(ROOT, Path("copy")))
    assert [sample.path for sample in opened.valid] == [Path(f"copy/images/p{index}.jpg") for index in (6, 7, 8)]


def test_poses_are_boxes_and_not_polygons(small):
    layouts.put_photos(
        ROOT / "images", small.train, lambda p: layouts.yolo(p).replace("\n", " .1 .1 1 .9 .9 1\n"), ROOT / "labels"
    )
    put(ROOT / "data.yaml", f"train: images\nnames: {small.names}\nkpt_shape: [2, 3]\n")
    assert_same(read(ROOT / "images", small.names), small.names, small.train, small.names)


def test_shapes_of_cvat(small):
    shapes = [
        '<box label="a" xtl="10" ytl="8" xbr="30" ybr="16" rotation="90"/>',
        '<polygon label="a" points="4,6;24,0;12,18"/>',
        '<ellipse label="a" cx="20" cy="12" rx="10" ry="6"/>',
        '<mask label="a" rle="1, 2" left="8" top="6" width="4" height="12"/>',
        '<points label="a" points="1,1"/>',
    ]
    image = f'<image name="photos/p0.jpg" width="40" height="24">{"".join(shapes)}</image>'
    put(Path("annotations.xml"), f"<annotations>{image}</annotations>")
    with pytest.warns(jd.DarknetWarning, match=r"1 shape\(s\) enclose no area"):
        (sample,) = read("annotations.xml", ["a"])
    pixels = [[20, 12, 8, 20], [14, 9, 20, 18], [20, 12, 20, 12], [10, 12, 4, 12]]
    np.testing.assert_allclose(sample.boxes[:, 1:] * [40, 24, 40, 24], pixels, atol=1e-4)


def rotated(orientation, path, size=(40, 24)):
    """A stored image with a white box, its row, and the row of that box in the image as Pillow turns it upright."""
    image, exif = Image.new("L", size), Image.Exif()
    image.paste(255, (4, 2, 16, 10))
    exif[0x0112] = orientation
    path.parent.mkdir(exist_ok=True)
    image.save(path, exif=exif)

    def photo(image):
        left, top, right, bottom = np.divide(image.getbbox(), image.size * 2).tolist()
        return Photo(path, [(0, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top)], image.size)

    return photo(image), photo(ImageOps.exif_transpose(Image.open(path)))


@pytest.mark.parametrize("follows_exif", [0, 1])
@pytest.mark.parametrize("kind", ["voc", "coco"])
def test_a_stated_size_tells_whether_the_tool_followed_exif(kind, follows_exif):
    """Those whose size is the same either way go with the rest."""
    pairs = [rotated(orientation, ROOT / f"{orientation}.png") for orientation in range(1, 9)]
    pairs.append(rotated(6, ROOT / "square.png", (24, 24)))
    labelled = [pair[follows_exif] for pair in pairs]
    for photo in labelled if kind == "voc" else []:
        put(photo.path.with_suffix(".xml"), layouts.voc(photo, ["a"]))
    if kind == "coco":
        put(ROOT / "a.json", layouts.coco(labelled, ["a"]))
    assert_same(read(ROOT, ["a"]), ["a"], [upright for _, upright in pairs], ["a"])


def test_label_studio_states_the_stored_size_for_upright_boxes():
    stored, upright = rotated(6, ROOT / "a.png")
    document = layouts.coco([upright], ["a"], info={"contributor": "Label Studio"})
    document["images"][0] |= dict(zip(("width", "height"), stored.size))
    put(ROOT / "result.json", document)
    assert_same(read(ROOT, ["a"]), ["a"], [upright], ["a"])


def test_sizes_that_are_missing_scaled_or_wrong(small):
    photo = small.train[1]
    layouts.put_photos(ROOT, [photo])
    for text in (
        layouts.voc(photo, small.names).replace(">40<", ">0<"),
        layouts.voc(photo._replace(size=(400, 240)), small.names),
    ):
        put(ROOT / "p1.xml", text)
        assert_same(read(ROOT, small.names), small.names, [photo], small.names)
    put(ROOT / "p1.xml", layouts.voc(photo._replace(size=(24, 40)), small.names))
    read_detection_set(ROOT, Bases(), small.names, problems := [])
    assert len(problems) == 1
    assert "p1.xml gives its size as 24x40, but the upright image is 40x24" in problems[0]


@pytest.mark.parametrize(
    ("categories", "names", "classes"),
    [
        (["Dog", "CAT", "Hot_Dog"], ["cat", "hot dog", "dog"], [2, 0, 1]),
        (["tv", "couch", "dining table"], ["diningtable", "sofa", "tvmonitor"], [2, 1, 0]),
        (["a", "A", "b"], ["A", "b", "a", "spare"], [2, 0, 1]),
        (["cat", "dog", "bird"], ["cat", "hound", "bird"], [0, 1, 2]),
        (["cat", "dog", "bird"], ["dog", "cat", "fowl"], None),
        (["cat", "dog", "bird"], ["Hund", "Katze", "Vogel"], None),
    ],
)
def test_categories_are_matched_by_name(small, categories, names, classes):
    put(Path("a.json"), layouts.coco(small.valid[:1], categories, folder="photos/"))
    data = read_detection_set(Path("a.json"), Bases(), names, problems := [])
    if classes:
        assert problems == []
        assert data.samples[0].boxes[:, 0].tolist() == classes
        assert [data.category_ids[index] for index in classes] == [1, 2, 3]
    else:
        assert "'bird' is not in the names file" in problems[-1]


def test_two_sources_of_labels_must_agree(small, project, jdarknet):
    layouts.label_studio_coco(ROOT, small)
    layouts.put_photos(ROOT / "images", small.valid, layouts.yolo)
    assert len(open_set(ROOT).train) == 7
    jdarknet("detector test det.data det.cfg det.weights set -save_labels")
    assert "has different labels in set/images/p1.txt and set/result.json" in jdarknet("new set", status=1)
    assert "7 images to train on" in jdarknet("new set/result.json")


def test_darknets_voc_labels_lack_the_difficult_objects(small):
    photo = small.train[1]
    layouts.put_photos(ROOT, [photo._replace(rows=photo.rows[1:])], layouts.yolo)
    put(ROOT / "p1.xml", layouts.voc(photo, small.names).replace("<difficult>0", "<difficult>1", 1))
    assert read(ROOT, small.names)[0].boxes[:, 0].tolist() == [1, 2]
    put(ROOT / "p1.xml", layouts.voc(photo, small.names))
    read_detection_set(ROOT, Bases(), small.names, problems := [])
    assert len(problems) == 1
    assert "has different labels" in problems[0]


def test_all_that_is_left_out_is_counted(small, jdarknet, monkeypatch):
    layouts.label_studio_coco(ROOT, small)
    layouts.put_photos(ROOT / "images", small.test)
    put(ROOT / "phone.HEIC", "?"), put(ROOT / "lost.txt", "0 .5 .5 .1 .1"), put(ROOT / "locked/a.jpg", "?")
    scandir = os.scandir

    def forbidding(path):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", forbidding)
    output = jdarknet("new set")
    for count in "2 image(s) are in no annotation", "1 picture(s) are in a format", "1 label file(s)", "1 folder(s)":
        assert count in output


@pytest.mark.parametrize("layout", [layouts.plain, layouts.roboflow_coco], **by_name)
def test_a_project_can_be_copied_or_moved(layout, small, jdarknet):
    layout(Path("first/set"), small)
    jdarknet("new first/set -out first/project -width 32 -height 32 -set net.max_batches=1")
    put(Path("train.txt"), "the working folder's own"), put(Path("train.json"), "likewise")
    shutil.copytree("first", "both")
    data = read_data("both/project/set.data")
    assert read(data.file("train"), small.names, bases=data.bases)[0].path.is_relative_to(Path("both").resolve())
    Path("far").mkdir()
    Path("first/project").rename("far/alone")
    assert_project_is("far/alone/set.data", small)
    jdarknet("detector train far/alone/set.data far/alone/set.cfg")
    assert [path.parent for path in Path().rglob("set_final.weights")] == [Path("far/alone/backup")]


def test_a_project_inside_its_set_is_no_part_of_it(small, jdarknet, monkeypatch):
    layouts.label_studio_yolo(ROOT, small)
    monkeypatch.chdir(ROOT)
    jdarknet("new .")
    layouts.put_photos(Path("images"), small.test, layouts.yolo, Path("labels"))
    assert "9 images to train on, and 2 to validate" in jdarknet("new .")


def stems(samples):
    return sorted(sample.path.stem for sample in samples)


@pytest.mark.parametrize("second", [layouts.roboflow_yolo, layouts.cvat_yolo, layouts.label_studio_yolo], **by_name)
def test_exports_side_by_side_each_keep_their_split(second, small):
    layouts.roboflow_yolo(ROOT / "one", small), second(ROOT / "two", small)
    opened = open_set(ROOT)
    assert [len(opened.train), len(opened.valid)] == ([12, 6] if second in layouts.WITH_SPLITS else [15, 3])


@pytest.mark.parametrize("layout", [layouts.cvat_yolo, layouts.cvat_coco, layouts.cvat_ultralytics], **by_name)
def test_an_export_for_each_split(layout, small):
    for word, photos in small.splits("train", "val", "test"):
        layout(ROOT / word, Set(small.names, photos, [], []))
    opened = open_set(ROOT)
    assert (stems(opened.train), stems(opened.valid)) == ([f"p{n}" for n in range(6)], ["p6", "p7", "p8"])


@pytest.mark.parametrize("by", ["annotations", "lists", "links"])
def test_a_folder_tells_the_split_of_what_is_in_it(by, small):
    for day, (word, photos) in enumerate(small.splits("train", "val", "test")):
        layouts.put_photos(ROOT / (f"day{day}" if by == "links" else "images"), photos, layouts.yolo)
        if by == "annotations":
            put(ROOT / f"annotations/{word}/instances.json", layouts.coco(photos, small.names))
        elif by == "lists":
            put(ROOT / word / "list.txt", layouts.lines(photo.path.name for photo in photos))
        else:
            (ROOT / word).symlink_to(f"day{day}")
    opened = open_set(ROOT)
    assert (stems(opened.train), stems(opened.valid)) == ([f"p{n}" for n in range(6)], ["p6", "p7", "p8"])


def test_linked_images_keep_their_labels_in_a_project(small, jdarknet):
    layouts.roboflow_yolo(ROOT, small)
    (ROOT / "train/images").rename("elsewhere")
    (ROOT / "train/images").symlink_to(Path("elsewhere").absolute())
    jdarknet("new set")
    assert_project_is("set-training/set.data", small)


@pytest.mark.parametrize(
    ("images", "labels"),
    [("train_images", "train_labels"), ("images", "annotations/xmls"), ("images/train", "labels"), ("a", "a/Label")],
)
def test_other_homes_of_labels(images, labels, small):
    layouts.put_photos(ROOT / images, small.train, layouts.yolo, ROOT / labels)
    assert_same(read(ROOT, small.names), small.names, small.train, small.names)


def test_files_that_are_about_something_else(small):
    layouts.plain(ROOT, small)
    put(ROOT / "yolov5/data/coco128.yaml", "train: images/train2017\nval: images/train2017\nnames: [person]\n")
    put(ROOT / "images/p1.xml", "<metadata/>"), put(ROOT / "log.json", "{cut")
    put(ROOT / "samples/test.jpg", small.train[0].path), put(ROOT / "images/@eaDir/thumb.jpg", small.train[0].path)
    opened = open_set(ROOT)
    assert opened.names == small.names
    assert_same(opened.train, opened.names, small.train, small.names)


@pytest.mark.parametrize("name", ["/mnt/gone/set/p6.jpg", "day2/p6.jpg", "images/val/p6.jpg"])
def test_no_other_image_stands_in_for_a_missing_one(small, name):
    layouts.put_photos(ROOT / "images/day1", small.valid, layouts.yolo)
    (
        put(ROOT / "valid.txt", name),
        put(ROOT / "valid.json", layouts.coco(small.valid[:1], small.names, folder=name[:-6])),
    )
    for source in "valid.txt", "valid.json":
        assert not read_detection_set(ROOT / source, Bases(), small.names, problems := []).samples
        assert f"cannot find {name}" in problems[0]


def test_a_yaml_outside_its_set_still_describes_it(small, jdarknet):
    for word, photos in small.splits("train", "val"):
        poses = lambda photo: layouts.yolo(photo).replace("\n", " .1 .1 .9 .9\n")  # noqa: E731
        layouts.put_photos(ROOT / word / "images", photos, poses, ROOT / word / "labels", skip_empty=True)
    put(
        Path("cfg/pose.yaml"),
        f"path: set\ntrain: train/images\nval: val/images\nnames: {small.names}\nkpt_shape: [2, 2]",
    )
    jdarknet("new cfg/pose.yaml")
    assert_project_is("cfg-training/cfg.data", small)


@pytest.mark.parametrize("layout", [layouts.roboflow_yolo, layouts.roboflow_darknet], **by_name)
def test_names_in_another_order_than_the_labels_own(layout, small):
    layout(ROOT, small)
    assert open_set(ROOT / "train").names == small.names
    with pytest.raises(jd.DarknetError, match="no is class 0 there, and 2 in the names file"):
        open_set(ROOT, small.names[::-1])


def test_half_a_set(small):
    layouts.roboflow_yolo(ROOT, small)
    shutil.rmtree(ROOT / "valid/labels")
    with pytest.raises(jd.DarknetError, match="none of its 3 validation images has a label file"):
        open_set(ROOT)
    shutil.rmtree(ROOT / "valid")
    assert [len(part) for part in open_set(ROOT)[1:3]] == [5, 1]
    layouts.official_coco(Path("coco"), small), shutil.rmtree("coco/train2017")
    opened = open_set(Path("coco"))
    assert stems(opened.train + opened.valid) == ["p6", "p7", "p8"]


def test_coco_boxes_in_shares_are_refused(small):
    document = layouts.coco([small.valid[0]._replace(size=(1, 1))], small.names, folder="photos/")
    document["images"][0] |= {"width": 40, "height": 24}
    put(Path("a.json"), document)
    read_detection_set(Path("a.json"), Bases(), small.names, problems := [])
    assert problems == ["a.json: annotation 0: these look like shares of the image, and must be pixels"]


def test_ids_may_be_floats_or_text(small):
    document = layouts.coco(small.valid, small.names, first=9, folder="photos/")
    for category in document["categories"]:
        category["id"] = str(category["id"])
    for entry in document["annotations"]:
        entry |= {"category_id": float(entry["category_id"]), "image_id": str(entry["image_id"])}
    put(Path("a.json"), document)
    opened = open_set(Path("a.json"))
    assert (opened.names, opened.category_ids) == (small.names, [9, 10, 11])
    assert_same(opened.train + opened.valid, opened.names, small.valid, small.names)
