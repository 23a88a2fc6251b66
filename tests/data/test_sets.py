import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jdarknet as jd
from jdarknet.data.classification_set import read_classification_set
from jdarknet.data.detection_set import read_detection_set
from jdarknet.formats.paths import Bases

BOX = [1, 0.5, 0.25, 0.5, 0.25]


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text=None):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 16)).save(path, "JPEG") if text is None else path.write_text(text, "utf-8")
    return path


def read(source, data_folder="."):
    problems = []
    data = read_detection_set(Path(source), Bases(spare=Path(data_folder)), ["a", "b"], problems, decode=True)
    return [sample.boxes.tolist() for sample in data.samples], problems


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("x/a.jpg", "x/a.txt"),
        ("x/images/train/a.jpg", "x/labels/train/a.txt"),
        ("JPEGImages/a.JPG", "labels/a.txt"),
        ("images/a.jpg.rf.12.jpg", "labels/a.jpg.rf.12.txt"),
        ("my_images/images/raw_images.jpg", "my_images/labels/raw_images.txt"),
    ],
)
def test_where_labels_are(image, labels):
    write(image), write(labels, "1 .5 .25 .5 .25")
    assert read(write("list.txt", image)) == ([[BOX]], [])


def test_list_paths():
    for folder in ".", "lists", "data":
        write(f"{folder}/in {folder}/é.jpg"), write(f"{folder}/in {folder}/é.txt", "")
    boxes, problems = read(write("lists/list.txt", "in ./é.jpg\r\nin lists\\é.jpg\n\nin data/é.jpg\ngone.jpg"), "data")
    assert boxes == [[], [], []]
    assert len(problems) == 1
    assert all(part in problems[0] for part in ("list.txt:5", "lists/gone.jpg", "data/gone.jpg"))


def test_every_problem_is_listed():
    write("a.jpg"), write("b.jpg"), write("c.jpg", "no image"), write("c.txt", "")
    write("b.txt", "2 .5 .5 .1 .1\n0 120 80 30 30\n0 0,5 0,5 0,1 0,1\n")
    problems = "\n".join(read(write("list.txt", "a.jpg\nb.jpg\nc.jpg"))[1])
    for expected in (
        "list.txt:1: a.jpg has no label",
        "b.txt:1: class 2",
        "b.txt:2: these look like pixels",
        "b.txt:3: ",
        "list.txt:3: c.jpg",
    ):
        assert expected in problems


def test_small_faults_are_repaired_with_one_warning():
    write("a.jpg"), write("a.txt", "0 .5 .5 0 .1\n0 .5 .5 .1 0\n1 .875 .5 .5 .5")
    with pytest.warns(jd.DarknetWarning, match=r"2 box\(es\) of no size.*1 box\(es\) over the edge") as warnings:
        assert read(write("list.txt", "a.jpg")) == ([[[1, 0.8125, 0.5, 0.375, 0.5]]], [])
    assert len(warnings) == 1


def test_voc_and_coco():
    write("JPEGImages/a.jpg")
    corners = "<xmin>3</xmin><ymin>3</ymin><xmax>7</xmax><ymax>7</ymax>"
    write(
        "Annotations/a.xml",
        f"<a><size><width>8</width><height>16</height></size><object><name>b</name><bndbox>{corners}</bndbox>"
        "</object></a>",
    )
    assert read("JPEGImages") == ([[BOX]], [])
    box = {"image_id": 7, "category_id": 3, "bbox": [2, 2, 4, 4]}
    coco = {
        "images": [{"id": 7, "file_name": "JPEGImages/a.jpg", "width": 8, "height": 16}],
        "annotations": [box, box | {"iscrowd": 1}],
    }
    coco["categories"] = [{"id": 3, "name": "b"}, {"id": 9, "name": "a"}]
    with pytest.warns(jd.DarknetWarning, match=r"1 crowd box"):
        assert read(write("coco.json", json.dumps(coco))) == ([[BOX]], [])


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("classification/dog_1.jpg", "dog"),
        ("classification/dog/1.jpg", "dog"),
        ("cat/dog/cat.jpg", "dog"),
        ("x/noperson3.jpg", "noperson"),
        ("x/1_person.jpg", "person"),
        ("x/location_dog.jpg", "dog"),
        ("dogs/vacation_01.jpg", "dog"),
        ("x/DOG/1.jpg", "dog"),
        ("x/No Person/1.jpg", "noperson"),
        ("dog/images/1.jpg", "dog"),
    ],
)
def test_class_of_a_path(path, expected):
    labels, problems = ["cat", "dog", "person", "noperson"], []
    data = read_classification_set(write("list.txt", str(write(path))), Bases(), labels, problems)
    assert problems == []
    assert [labels[index] for index in data.classes] == [expected]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("birds/scatter.jpg", "neither its name nor its folder"),
        ("classification/1.jpg", "neither its name nor its folder"),
        ("x/cat_and_dog.jpg", "ambiguous: cat or dog"),
    ],
)
def test_a_path_with_no_one_class(path, message):
    problems = []
    read_classification_set(write("list.txt", str(write(path))), Bases(), ["cat", "dog"], problems)
    assert len(problems) == 1
    assert message in problems[0]


def test_a_classifiers_folder_keeps_its_split_and_its_class_called_test():
    for path in "train/test/1.jpg", "train/valid/2.jpg", "Val/test/3.jpg", "testing/valid/4.jpg":
        write(f"set/{path}")
    with pytest.warns(jd.DarknetWarning, match=r"1 test image\(s\)"):
        train = read_classification_set(Path("set"), Bases(), ["test", "valid"], [])
    valid = read_classification_set(Path("set"), Bases(), ["test", "valid"], [], split="valid")
    assert [[path.stem for path in part.images] for part in (train, valid)] == [["1", "2"], ["3"]]


def test_idx():
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    Path("t-images-idx3-ubyte.gz").write_bytes(gzip.compress(struct.pack(">4I", 0x803, 2, 3, 4) + images.tobytes()))
    Path("t-labels-idx1-ubyte.gz").write_bytes(gzip.compress(struct.pack(">2I", 0x801, 2) + b"\1\0"))
    data = read_classification_set(Path("t-images-idx3-ubyte.gz"), Bases(), ["a", "b"], [])
    assert np.array_equal(data.images, images)
    assert data.classes.tolist() == [1, 0]
