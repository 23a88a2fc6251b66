"""`new` on a folder of classes."""

import json
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jdarknet as jd


def put(folders, count=5):
    for folder in folders.split(","):
        Path("set", folder).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            Image.new("RGB", (20, 16)).save(Path("set", folder, f"{index}.png"))


@pytest.mark.parametrize(
    ("folders", "names", "sizes"),
    [
        ("cat,dog", ["cat", "dog"], (8, 2)),
        ("export/images/red fox,export/images/кот", ["red fox", "кот"], (8, 2)),
        ("train/cat,train/dog,val/cat,val/dog", ["cat", "dog"], (10, 10)),
        ("train/cat,train/dog,test", ["cat", "dog"], (8, 2)),
        ("cat/train,cat/valid,dog/train,dog/valid", ["cat", "dog"], (10, 10)),
        ("seg_train/seg_train/a,seg_train/seg_train/b,seg_test/seg_test/a,seg_pred", ["a", "b"], (8, 2)),
        ("cat/2019,cat/2020,dog/2019", ["cat", "dog"], (12, 3)),
        ("bus,test_tube,train", ["bus", "test_tube", "train"], (12, 3)),
        ("train/bus,train/train,valid/bus,valid/train", ["bus", "train"], (10, 10)),
        ("cat,dog,.,.thumbnails", ["cat", "dog"], (8, 2)),
    ],
)
@pytest.mark.filterwarnings("ignore::jdarknet.DarknetWarning")
def test_layouts(folders, names, sizes, jdarknet):
    put(folders)
    Path("set/README.txt").write_text("Pets.\n")
    assert "jdarknet classifier train" in jdarknet("new set")
    net = jd.load_cfg("set-training/set.cfg")
    for data in jd.open_dataset(net, "set-training/set.data"), jd.open_dataset(net, "set"):
        assert (data.names, (data.train.size, data.valid.size)) == (names, sizes)
        assert {*data.train.classes} == {*data.valid.classes} == {*range(len(names))}
        assert not {path.resolve() for path in data.train.files} & {path.resolve() for path in data.valid.files}
        for split in data.train, data.valid:
            assert all(names[kind] in path.parts[-3:] for path, kind in zip(split.images, split.classes))


@pytest.mark.parametrize("folders", [".", "cat", "train,valid", "train/images,valid/images"])
def test_folders_that_are_no_classes(folders, jdarknet):
    put(folders)
    assert "has no labels" in jdarknet("new set", status=1)


def test_folders_with_boxes_are_for_a_detector(jdarknet):
    put("monday,tuesday")
    for path in Path("set").rglob("*.png"):
        path.with_suffix(".txt").write_text(f"0 0.5 0.5 0.{int(path.stem) + 1} 0.5\n")
    assert "jdarknet detector train" in jdarknet("new set")


def test_problems_are_listed_and_nothing_is_written(jdarknet):
    put("cat/dog,cat/other,dog")
    Path("set/dog/0.png").write_text("no image")
    output = jdarknet("new set", status=1)
    assert "set/cat/dog/0.png: is under cat/, but its path also says dog" in output
    assert "set/dog/0.png: cannot be read" in output
    assert not Path("set-training").exists()


def test_three_commands_to_a_classifier_and_its_report(project, jdarknet):
    command = jdarknet("new colours -set net.max_batches=40 -set net.batch=8 -set net.burn_in=5").splitlines()[-1]
    jdarknet("", *shlex.split(command)[1:])
    files = "colours-training/colours.data colours-training/colours.cfg colours-training/backup/colours_final.weights"
    jdarknet(f"classifier valid {files} -report report")
    document = json.loads(Path("report/report.json").read_text())
    assert (document["accuracy"], document["images"]) == (1, 2)
    assert json.loads(Path("colours-training/backup/colours_run/report/report.json").read_text()) == document
    assert jdarknet(f"classifier predict {files} colours/red/0.png").splitlines()[1].startswith("red: ")


@pytest.mark.parametrize("base", ["det", "cls"])
def test_a_backbone_is_kept(base, project, jdarknet):
    put("a,b,c")
    source = jd.load_cfg(f"{base}.cfg")
    params, state = jd.init(source, jax.random.key(1))
    jd.save_weights(source, params, state, "base.weights")
    command = jdarknet(f"new set {base}.cfg base.weights -set net.max_batches=1 -set net.learning_rate=0")
    jdarknet("", *shlex.split(command.splitlines()[-1])[1:])
    net, trained, state = jd.load("set-training/set.cfg", "set-training/backup/set_final.weights")
    np.testing.assert_allclose(
        trained["000_convolutional"]["weights"], params["000_convolutional"]["weights"], atol=1e-6
    )
    assert jd.classifier(net, trained, state)("set/a/0.png").shape == (3,)
