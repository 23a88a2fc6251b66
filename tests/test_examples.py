"""The example scripts, run small."""

import ast
import re
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jdarknet as jd
from tests.projects import lines

SCRIPTS = Path(__file__).parents[1] / "scripts"
LEARNERS = ["train_with_optax", "train_many_seeds", "train_with_own_binarizer", "own_layer"]
NET = "[net] batch=8 width=16 height=16 channels=3 adam=1 learning_rate=0.02 policy=poly power=1 max_batches=150"


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):  # JAX's defaults
            runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def figures(name, output):
    return [float(figure) for figure in re.findall(rf"{name} (\d+\.\d+)", output)]


@pytest.fixture
def squares(tmp_path):
    """Red or green squares on noise, each with its mask, and with its side as the number to learn."""
    rng = np.random.default_rng(0)
    for folder in "images", "mask", "labels":
        (tmp_path / folder).mkdir()
    for index in range(60):
        side, kind, (top, left) = 2 * rng.integers(4, 10), index % 2, 2 * rng.integers(1, 6, 2)
        image, mask = rng.integers(0, 90, (32, 32, 3), np.uint8), np.zeros((32, 32), bool)
        mask[top : top + side, left : left + side] = True
        image[mask, kind] = 255
        runs = np.diff(np.flatnonzero(np.diff(mask.ravel())) + 1, prepend=0)
        Image.fromarray(image).save(tmp_path / f"images/{index}.png")
        (tmp_path / f"mask/{index}.txt").write_text(f"{kind} {','.join(map(str, runs))}\n")
        (tmp_path / f"labels/{index}.txt").write_text(f"{side / 10}\n")
    for name, indices in ("train", range(48)), ("valid", range(48, 60)):
        (tmp_path / f"{name}.txt").write_text("".join(f"images/{index}.png\n" for index in indices))


@pytest.mark.parametrize("name", LEARNERS)
def test_small_networks_learn(script, name):
    assert min(figures("accuracy", script(name))) > 0.85


def test_a_detector_is_fine_tuned_on_photographs(script, shared):
    bccd, model = shared / "datasets/bccd", shared / "models/yolo-fastest-1.1/yolo-fastest-1.1"
    whole, params, state = jd.load(model.with_name(f"{model.name}.cfg"), model.with_name(f"{model.name}.weights"))
    head = [
        jd.layers.Convolutional(filters=32, size=5, pad=True, batch_normalize=True, activation="leaky"),
        jd.layers.Convolutional(filters=16, activation="linear"),
        jd.layers.Yolo(classes=3, num=2, anchors=(20, 26, 40, 50), jitter=0.1),
    ]
    settings = jd.Settings(width=128, height=128, channels=3, batch=8)
    jd.save_weights(jd.Network(settings, whole.layers[:23]), params, state, "backbone.weights")
    jd.save_cfg(jd.Network(settings, [*whole.layers[:23], *head]), "cells.cfg")
    output = script("fine_tune_detector", bccd / "bccd.data", "cells.cfg", "backbone.weights", "--steps", 200)
    assert figures("mAP@0.50", output)[-1] > 0.3
    jd.load("cells.cfg", "tuned.weights")


def test_the_segmenter(script, squares):
    layers = "[conv] filters=8 size=3 pad=1 batch_normalize=1 activation=leaky [conv] filters=2 activation=linear"
    Path("net.cfg").write_text(lines(f"{NET} {layers} [logistic]"))
    assert figures("IoU", script("segmenter", "net.cfg", "train.txt", "valid.txt"))[0] > 0.85


def test_the_regressor(script, squares):
    layers = "[conv] filters=8 activation=leaky [avgpool] [connected] activation=linear"
    Path("net.cfg").write_text(lines(f"{NET} {layers} [cost]").replace("max_batches=150", "max_batches=600"))
    assert figures("mean error", script("regressor", "net.cfg", "train.txt", "valid.txt"))[0] < 0.15  # a guess: 0.3


def test_the_nightmare(script, project):
    output = script("nightmare", "det.cfg", "det.weights", "shapes/0000.jpg", 0, "--octaves", 2)
    assert figures("is", output)[0] > 1.2
    assert Image.open("nightmare.png").size == (48, 48)


@pytest.mark.parametrize("name", [*LEARNERS, "fine_tune_detector", "segmenter", "regressor", "nightmare"])
def test_only_public_names_are_imported(name):
    for node in ast.walk(ast.parse((SCRIPTS / f"{name}.py").read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jdarknet"):
            assert node.module == "jdarknet.layers"
            assert {each.name for each in node.names} <= set(jd.layers.__all__)
