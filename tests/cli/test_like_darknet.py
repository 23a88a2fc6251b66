"""The same commands give the lines and files that the C programs gave."""

import io
import json
import re
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.cli.main import main
from tests.darknet_runs import RECORDS, RUNS, YOLO, contents, layout, parsed, write_inputs

EXPECTED = json.loads(RECORDS.read_text())
NUMBER = r" *-?\d+(?:\.\d+)?"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.fixture(autouse=True)
def _among_inputs(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def output_of(run, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(run.stdin.encode())))
    assert main(run.command.split()) == 0
    return map(parsed, capsys.readouterr())


def assert_same_lines(ours, theirs):
    """Whole numbers are equal, and the others as close as float32 allows."""
    theirs = [line.replace("-0 ", " 0 ") for line in theirs]
    assert [re.sub(r"\d", "0", line) for line in ours] == [re.sub(r"\d", "0", line) for line in theirs]
    numbers = [np.array(re.findall(NUMBER, " ".join(lines)), float) for lines in (ours, theirs)]
    np.testing.assert_allclose(*numbers, rtol=1e-5, atol=2e-6)


def assert_same_frame(ours, theirs):
    def rows(frame):
        objects = sorted(frame["objects"], key=lambda each: (each["class_id"], each["confidence"]))
        numbers = [[each["class_id"], each["confidence"], *each["relative_coordinates"].values()] for each in objects]
        return [each["name"] for each in objects], numbers

    assert ours.get("filename") == theirs.get("filename")
    assert rows(ours)[0] == rows(theirs)[0]
    np.testing.assert_allclose(rows(ours)[1], rows(theirs)[1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("run", [run for run in RUNS if " demo " not in run.command], ids=lambda run: run.command)
def test_lines_and_files(run, monkeypatch, capsys):
    (out, err), expected = output_of(run, monkeypatch, capsys), EXPECTED[run.command]
    # Darknet lets a hidden class slip into the text when another class has the same box.
    assert_same_lines(out, [line for line in expected["stdout"] if not line.startswith("dont_show")])
    assert_same_lines(err, expected["stderr"])
    for name, theirs in expected["files"].items():
        ours = contents(Path(name))
        if name.endswith(".json"):
            assert layout(Path(name).read_text()) == expected["layout"]
            assert [frame["frame_id"] for frame in ours] == [frame["frame_id"] for frame in theirs]
            for frames in zip(ours, theirs):
                assert_same_frame(*frames)
        else:
            assert ours["header"] == theirs["header"]
            np.testing.assert_allclose(ours["floats"], theirs["floats"], rtol=1e-5, atol=1e-5)


def test_demo(monkeypatch, capsys):
    """Darknet loses the first and the last frame, prints no boxes for the second, and lists them in no set order."""

    def by_frame(lines):
        return [sorted(frame.strip().split("\n")) for frame in "\n".join(lines).split("Objects:")[1:]]

    (run,) = (run for run in RUNS if " demo " in run.command)
    (out, _), expected = output_of(run, monkeypatch, capsys), EXPECTED[run.command]
    assert by_frame(out)[2:-1] == by_frame(expected["stdout"])[1:]
    for frames in zip(contents(Path("r.json"))[1:-1], expected["files"]["r.json"], strict=True):
        assert_same_frame(*frames)


def test_hidden_classes_are_not_drawn_but_are_labelled(jdarknet):
    Path("ant0.txt").unlink()
    jdarknet("detector test hidden.data yolo.cfg yolo.weights ant0.png -out_folder hidden -save_labels")
    jdarknet(f"detector test {YOLO} ant0.png -out_folder chosen -classes square,triangle")
    assert Path("hidden/ant0.png").read_bytes() == Path("chosen/ant0.png").read_bytes()
    assert 0 in np.loadtxt("ant0.txt")[:, 0]
    output = jdarknet("detector demo hidden.data yolo.cfg yolo.weights in.avi -json_file_output r.json")
    assert "square" in output
    assert "dont_show" not in output + Path("r.json").read_text()


def test_out_names_the_picture_in_pjreddies_dialect(jdarknet):
    test = "detector test yolo.data old.cfg old_old.weights ant0.png -out"
    jdarknet(test, "drawn")
    assert Path("drawn.jpg").read_bytes().startswith(b"\xff\xd8")
    assert not Path("drawn").exists()
    assert not Path("predictions.jpg").exists()
    Path("tmp.X").touch()
    for name in "r.json", "r.txt", "tmp.X", "tmp.X":
        jdarknet(test, name)
        assert json.loads(Path(name).read_text())[0]["filename"] == "ant0.png"
    assert not Path("tmp.X.jpg").exists()
    shutil.copy("bee1.png", "photo.jpg")
    assert "would overwrite photo.jpg" in jdarknet(test, "photo", status=1)


@pytest.mark.parametrize("section", ["[connected] output=4", "[gru] output=4", "[convolutional] filters=4 groups=2"])
def test_denormalize_computes_the_same(jdarknet, cfg, section):
    layers = f"[convolutional] filters=4 batch_normalize=1 {section} batch_normalize=1"
    net, random = cfg(f"[net] width=2 height=2 channels=3 {layers}"), np.random.default_rng(0)
    params, state = jd.init(net, jax.random.key(0))
    params, state = jax.tree.map(lambda a: np.float32(random.uniform(0.5, 1, a.shape)), (params, state))
    jd.save_weights(net, params, state | {"seen": np.uint32([0, 7])}, "net.weights")
    advice = re.findall(r"-set (\S+)=(\S+)", jdarknet("denormalize net.cfg net.weights folded.weights"))
    folded, x = jd.load("net.cfg", "folded.weights", overrides=dict(advice)), np.float32(random.random((2, 2, 2, 3)))
    x = x[None] if net.is_recurrent else x
    assert folded[0].floats < net.floats
    assert jd.images_seen(folded[2]) == 7
    np.testing.assert_allclose(jd.apply(*folded, x)[0], jd.apply(*jd.load("net.cfg", "net.weights"), x)[0], rtol=1e-5)


def test_weight_tools_destroy_nothing(jdarknet):
    before = Path("yolo.weights").read_bytes()
    assert "may be trained weights" in jdarknet("average yolo.cfg yolo.weights old.weights", status=1)
    assert "is an input" in jdarknet("average yolo.cfg yolo.weights old.weights yolo.weights", status=1)
    assert "is an input" in jdarknet("rgbgr yolo.cfg yolo.weights yolo.weights", status=1)
    assert Path("yolo.weights").read_bytes() == before
    for _ in range(2):
        jdarknet("rgbgr yolo.cfg yolo.weights swapped.weights")
    assert "cls.weights: has" in jdarknet("average yolo.cfg mean.weights yolo.weights cls.weights", status=1)
    assert "three channels" in jdarknet("rgbgr text.cfg text.weights x.weights", status=1)
    assert "has batch norm" in jdarknet("rescale yolo.cfg yolo.weights x.weights")


def test_ops_counts_groups(jdarknet, cfg):
    cfg("[net] width=4 height=4 channels=8 [convolutional] filters=8 size=3 pad=1 groups=8 [maxpool] size=2 stride=2")
    assert f"Floating Point Operations: {2 * 8 * 9 * 16}\n" in jdarknet("ops net.cfg")


def test_speed_and_the_time_of_each_layer(jdarknet, cfg):
    cfg("[net] width=8 height=8 channels=3 [maxpool] size=1 [convolutional] filters=4 [route] layers=0,1")
    output = jdarknet("speed net.cfg 7 -benchmark_layers")
    total, each, rate = map(
        float, re.search(r"7 evals, (\S+) Seconds\nSpeed: (\S+) sec/eval\nSpeed: (\S+) Hz", output).groups()
    )
    assert each == pytest.approx(total / 7, abs=1e-6)
    assert 1 / rate == pytest.approx(each, abs=1e-6)
    assert re.findall(r"fw-layer (\d) - type: (\d+) ", output) == [("0", "3"), ("1", "0"), ("2", "9")]
    times = list(map(float, re.findall(r"fw-sort-layer .* avg_time (\S+) ms", output)))
    assert times == sorted(times, reverse=True)
    assert len(times) == 3
    assert "5 evals" in jdarknet("speed text.cfg 5")
    assert "N is the number" in jdarknet("speed yolo.cfg yolo.weights", status=1)


def test_a_text_to_score_is_needed(jdarknet):
    assert "standard input: a text" in jdarknet("rnn valid text.cfg text.weights", status=1)
    assert jdarknet("rnn valid text.cfg text.weights", stdin=b"ab").startswith("1 Perplexity: ")


def test_what_is_left_out_is_refused_by_name(jdarknet):
    assert "`go` is not implemented" in jdarknet("go train go.cfg", status=2)
    assert "`classifier gun` is not implemented" in jdarknet("classifier gun a b c", status=2)
    assert "-http_post_host is not implemented" in jdarknet(f"detector demo {YOLO} -http_post_host a", status=2)
    assert "-fullscreen has no effect" in jdarknet("ops yolo.cfg -fullscreen -s 2")
