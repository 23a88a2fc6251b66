"""No command destroys what it did not make."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.layouts import put

pytestmark = pytest.mark.usefixtures("project")
MODEL = "det.data det.cfg det.weights"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        f"detector test {MODEL} shapes -out_folder shapes",
        f"detector test {MODEL} shapes -out_folder shapes/new",
        f"detector test {MODEL} shapes/0003.jpg -out_folder shapes/new",
        f"detector test {MODEL} shapes -out_folder linked",
        f"detector test {MODEL} predictions.jpg",
        *(
            f"detector test {MODEL} shapes/0000.jpg -out {name}"
            for name in ("shapes/classes.txt", "train.txt", "shapes/0001.txt", "shapes/0002.txt", "shapes/0004.jpg")
        ),
        *(f"detect det.cfg det.weights shapes -out {name}" for name in ("det.weights", "same.weights", "coco.json")),
        f"detector demo {MODEL} clip.mp4 -out_filename ./clip.mp4",
        f"detector demo {MODEL} file:clip.mp4 -out_filename clip.mp4",
        f"detector demo {MODEL} clip.mp4 -json_file_output train.txt",
        "detector valid coco.data det.cfg det.weights -out coco",
        "detector calc_anchors anchors.data -width 32 -height 32",
        "detector train chart.data det.cfg",
        "partial det.cfg det.weights det.weights 1",
        "partial det.cfg det.weights trained.weights 1",
        "pack det.cfg det.weights trained.weights -set 1.xnor=1",
        "sweep cls.data cls.cfg -out .",
    ],
)
def test_nothing_is_written(jdarknet, command):
    for name in "shapes/new/0003.jpg", "predictions.jpg", "clip.mp4", "chart.png":
        put(Path(name), Path("shapes/0005.jpg"))
    Path("linked").symlink_to("shapes/new"), os.link("det.weights", "same.weights")
    put(Path("shapes/0002.txt"), ""), put(Path("coco.json"), {"images": []}), put(Path("results.csv"), "mine")
    weights = Path("det.weights").read_bytes()
    Path("trained.weights").write_bytes(weights[:12] + b"\1" + weights[13:])
    put(Path("coco.data"), Path("det.data").read_text() + "eval = coco\nresults = .\n")
    put(Path("anchors.txt"), Path("train.txt")), put(Path("chart.lst"), "chart.png"), put(Path("chart.txt"), "")
    for name, listed in ("anchors", "anchors.txt"), ("chart", "chart.lst"):
        put(Path(f"{name}.data"), f"train = {listed}\nnames = shapes/classes.txt\n")
    before = contents()
    assert "would overwrite" in jdarknet(command, status=1)
    assert contents() == before


def test_two_outputs_are_not_one_file(jdarknet):
    assert "would both be" in jdarknet(f"detector test {MODEL} shapes/0000.jpg -out predictions.jpg", status=1)


@pytest.mark.parametrize(
    "command",
    [
        f"detector test {MODEL} . -out r.json",
        f"detector test {MODEL} shapes -out_folder shapes/drawn -out r.json",
        f"detector valid {MODEL}",
        "partial det.cfg det.weights det.conv 1",
        "pack det.cfg det.weights det.packed -set 1.xnor=1",
    ],
)
def test_a_command_replaces_its_own_outputs(jdarknet, command):
    Path("r.json").touch()
    jdarknet(command)
    first = contents()
    jdarknet(command)
    assert contents() == first


def test_images_of_one_name_stay_apart(jdarknet):
    paths = [Path(f"clips/{index}/frame.jpg") for index in range(240)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True)
        Image.new("RGB", (8 + index, 8)).save(path)
    jdarknet(f"detector test {MODEL} -thresh 1 -out_folder drawn", stdin="\n".join(map(str, paths)).encode())
    assert sorted(Image.open(path).width for path in Path("drawn").iterdir()) == list(range(8, 248))
    ids = {f"{index}/frame" for index in range(240)}
    put(Path("det.data"), "valid = clips\nnames = shapes/classes.txt\n")
    jdarknet(f"detector valid {MODEL}")
    assert {line.split()[0] for line in Path("results/comp4_det_test_disc.txt").read_text().splitlines()} == ids
    put(Path("det.data"), "valid = clips\nnames = shapes/classes.txt\neval = coco\n")
    jdarknet(f"detector valid {MODEL}")
    assert {row["image_id"] for row in json.loads(Path("results/coco_results.json").read_text())} == ids


def test_classes_of_one_file_name_stay_apart(jdarknet):
    put(Path("shapes/classes.txt"), "a/b\na:b\nA_b\n")
    jdarknet(f"detector valid {MODEL}")
    assert len({path.read_text() for path in Path("results").iterdir()}) == 3


def launch(*more):
    command = [sys.executable, "-m", "jdarknet", "detector", "test", *MODEL.split(), "-out", "r.json", *more]
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        env=os.environ | {"PYTHONUNBUFFERED": ""},
    )


@pytest.mark.parametrize("number", [signal.SIGPIPE, signal.SIGTERM, signal.SIGINT])
def test_a_closed_pipe_or_a_signal_keeps_the_results_so_far(jdarknet, number):
    with launch("-thresh", "1") as process:
        process.stdin.write(b"shapes/0000.jpg\n")
        assert b"Detection layer" in process.stdout.readline()
        assert b"Predicted in" in process.stdout.readline()  # it is flushed once the image is done with
        if number == signal.SIGPIPE:
            process.stdout.close()
            process.stdin.write(b"shapes/0001.jpg\n")
        else:
            process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert b"error" not in process.stderr.read().lower()
    assert len(json.loads(Path("r.json").read_text())) == 1 + (number == signal.SIGPIPE)


def test_a_log_on_a_full_disk_is_not_blamed_on_the_results(jdarknet):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "jdarknet", "detector", "test", *MODEL.split(), "shapes", "-out", "r.json"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode
    assert "cannot write to standard output" in result.stderr
    assert "r.json" not in result.stderr
    assert json.loads(Path("r.json").read_text())[0]["filename"] == "shapes/0000.jpg"


def test_paths_that_arrive_one_by_one_are_checked_too(jdarknet):
    shutil.copytree("shapes", "drawn", ignore=shutil.ignore_patterns("0001.*"))
    with launch("-out_folder", "drawn") as process:
        errors = process.communicate(b"shapes/0000.jpg\nshapes/0001.jpg\n", 60)[1]
    assert process.returncode == 1
    assert b"would overwrite drawn/0000.jpg" in errors
    assert Path("drawn/0001.jpg").exists()
    assert Path("drawn/0000.jpg").read_bytes() == Path("shapes/0000.jpg").read_bytes()
