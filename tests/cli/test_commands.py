import contextlib
import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import jax
import numpy as np
import pytest
from PIL import Image

import jdarknet as jd
from jdarknet.cli import devices

pytestmark = pytest.mark.usefixtures("project")
MODEL = "det.data det.cfg det.weights"


def test_help_does_not_import_jax():
    code = "import sys; from jdarknet.cli.main import main; main(['--help']); sys.exit('jax' in sys.modules)"
    assert b"detector train" in subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout


def test_usage_errors(jdarknet):
    assert "did you mean -thresh" in jdarknet(f"detector test {MODEL} -tresh 0.5", status=2)
    assert "from 0 to 1" in jdarknet(f"detector test {MODEL} -thresh 25", status=2)
    assert "unknown command" in jdarknet("detector trian", status=2)
    assert "this is a cfg" in jdarknet("detector test det.cfg det.data det.weights a.jpg", status=1)
    assert "is no detector" in jdarknet("detector train det.data cls.cfg", status=1)


def test_summary(jdarknet):
    output = jdarknet("summary det.cfg -set net.width=3200 -set net.height=3200")
    assert "800 x 800 x 16" in output
    assert f"Total BFLOPS {2 * 800**2 * (27 * 4 + 4 * 16) / 1e9:.3f}" in output


def test_unused_card_gets_a_hint(jdarknet, project, monkeypatch):
    if jax.default_backend() != "cpu":
        pytest.skip("the card is in use")
    monkeypatch.setattr(devices, "_NVIDIA_CARDS", project)
    assert "hint: an NVIDIA card is unused" in jdarknet("summary det.cfg")


def test_detector_test_prints_darknets_lines(jdarknet):
    lines = jdarknet(f"detector -ext_output -dont_show test {MODEL} shapes/0000.jpg -i 0").splitlines()
    assert re.fullmatch(r"shapes/0000.jpg: Predicted in \d+\.\d{6} milli-seconds\.", lines[0])
    pattern = r"[a-z]+: \d+%\t\(left_x: +(-?\d+)   top_y: +-?\d+   width: +\d+   height: +\d+\)"
    lefts = [int(re.fullmatch(pattern, line)[1]) for line in lines[1:-1]]
    assert len(lefts) > 3
    assert lefts == sorted(lefts)
    assert cv2.imread("predictions.jpg").shape == (48, 48, 3)
    assert (
        jdarknet(f"detector test {MODEL} shapes/0000.jpg -ext_output -set net.batch=64").splitlines()[1:] == lines[1:]
    )


def test_json_survives_odd_names_and_a_bad_image(jdarknet):
    Path("shapes/classes.txt").write_text('a "b"\nc\\d\né\n', "utf-8")
    shutil.copy("shapes/0000.jpg", 'x "y".jpg')
    output = jdarknet(f"detector test {MODEL} -out r.json -thresh .1", stdin=b'gone.jpg\r\nx "y".jpg\r\n', status=1)
    (frame,) = json.loads(Path("r.json").read_text())
    assert "gone.jpg: No such file" in output
    assert frame["filename"] == 'x "y".jpg'
    assert {entry["name"] for entry in frame["objects"]} == {'a "b"', "c\\d", "é"}


@pytest.mark.parametrize("end", [b"\r", b"\r\n", b" \n\n"])
def test_any_line_ending_gives_one_prompt_a_path(jdarknet, end):
    output = jdarknet(f"detector test {MODEL} -thresh 1", stdin=b"shapes/0000.jpg%bshapes/0001.jpg%b" % (end, end))
    assert re.findall(r"Enter Image Path|\S+(?=: Predicted)", output)[1::2] == ["shapes/0000.jpg", "shapes/0001.jpg"]
    assert output.count("Enter Image Path: ") == 3


def test_save_labels_loses_nothing(jdarknet):
    before = Path("shapes/0000.txt").read_text()
    Path("shapes/0001.txt").unlink()
    jdarknet(f"detector test {MODEL} shapes -save_labels -out_folder drawn")
    assert Path("shapes/0000.txt").read_text() == before
    assert np.loadtxt("shapes/0001.txt").shape[1] == 5
    assert len(list(Path("drawn").iterdir())) == 6
    assert "would overwrite" in jdarknet(f"detector test {MODEL} shapes -out_folder shapes", status=1)


def test_map_valid_and_anchors(jdarknet):
    output = jdarknet(f"detector map {MODEL} -points 11")
    assert re.search(r"^class_id = 0, name = disc, ap = \d+\.\d\d%   \t \(TP = \d+, FP = \d+\)$", output, re.M)
    assert re.search(r"^ mean average precision \(mAP@0.50\) = 0\.\d{6}, or \d+\.\d\d %$", output, re.M)
    jdarknet(f"detector valid {MODEL}")
    assert re.match(r"0000( \d+\.\d{6}){5}\n", Path("results/comp4_det_test_disc.txt").read_text())
    for index in range(6):
        Path(f"shapes/{index:04}.txt").write_text("0 .5 .5 .1 .2\n1 .5 .5 .6 .5\n")
    assert "anchors =  10, 40,  60,100" in jdarknet(
        "detector calc_anchors det.data -num_of_clusters 2 -width 100 -height 200"
    )


def test_detector_training(jdarknet):
    output = jdarknet("detector -map train det.data det.cfg -json_port 8070 -show_imgs -set net.mosaic=1")
    assert re.search(
        r"^ 4: \d+\.\d{6}, \d+\.\d{6} avg loss, 0.001000 rate, \d+\.\d{6} seconds, 16 images, \d\.\d{6} hours left$",
        output,
        re.M,
    )
    assert "notice: -json_port" in output
    assert "mean average precision (mAP@0.50)" in output
    for name in (
        "chart.png",
        "augmented.jpg",
        "backup/det_best.weights",
        "backup/det_last.weights",
        "backup/det_run/chart.png",
    ):
        assert Path(name).is_file()
    assert jd.load_cfg("backup/det_run/net.cfg").settings.mosaic
    assert json.loads(Path("backup/det_run/run.json").read_text()).keys() >= {"seed", "dialect", "versions"}
    before = {path: path.stat().st_mtime_ns for path in Path("backup").rglob("*")}
    assert "-clear" in jdarknet("detector train det.data det.cfg backup/det_final.weights", status=1)
    assert before == {path: path.stat().st_mtime_ns for path in Path("backup").rglob("*")}
    final = Path("backup/det_final.weights").read_bytes()
    assert "earlier run" in jdarknet("detector train det.data det.cfg backup/det_final.weights -clear")
    assert (
        Path("backup/det_earlier1/det_final.weights").read_bytes()
        == final
        != Path("backup/det_final.weights").read_bytes()
    )


def test_backbones_and_misfits(jdarknet):
    jdarknet("partial det.cfg det.weights det.conv.1 1")
    assert "Filled layers 0 from det.conv.1; layers 1 start at random" in jdarknet(
        "detector train det.data det.cfg det.conv.1"
    )
    Path("long.weights").write_bytes(Path("det.weights").read_bytes() + bytes(8))
    for command in "test", "train":
        assert re.search(
            "844 bytes.*needs 836 bytes", jdarknet(f"detector {command} det.data det.cfg long.weights", status=1)
        )


def test_check_reports_everything_before_training(jdarknet):
    assert "No problems" in jdarknet("check det.data det.cfg")
    Path("shapes/0000.txt").unlink()
    Path("shapes/0001.txt").write_text("7 .5 .5 .1 .1")
    Path("shapes/0002.jpg").write_text("")
    for command in "check", "detector train":
        assert "3 problems" in jdarknet(f"{command} det.data det.cfg", status=1)
    assert not Path("backup").exists()


def test_new_prints_a_command_that_trains(jdarknet):
    Path("shapes/classes.txt").write_text("disc\nsquare\ntriangle\nspare\n")
    command = jdarknet("new shapes det.cfg det.weights -out here -set net.max_batches=2").splitlines()[-1]
    net = jd.load_cfg("here/shapes.cfg")
    assert (net.layers[1].filters, net.layers[2].classes) == (18, 4)
    assert 4 < min(net.layers[2].anchors) < max(net.layers[2].anchors) < 13
    assert [len(Path(f"here/{name}.txt").read_text().splitlines()) for name in ("train", "valid")] == [5, 1]
    assert "Filled layers 0 " in jdarknet("", *shlex.split(command)[1:])
    assert "already there" in jdarknet("new shapes det.cfg -out here", status=1)


@pytest.mark.parametrize("base", ["tiny", "small", "tiny-xnor"])
def test_shipped_bases(jdarknet, base):
    jdarknet(f"new shapes {base} -out here")
    assert "No problems" in jdarknet("check here/shapes.data here/shapes.cfg")


def test_classifier(jdarknet):
    assert "top-1 accuracy = 1.000000" in jdarknet("classifier train cls.data cls.cfg -set net.max_batches=60")
    model = "cls.data cls.cfg backup/cls_final.weights"
    assert jdarknet(f"classifier valid {model}").endswith("11: top 1: 1.000000, top 2: 1.000000\n")
    assert re.search(
        r"milli-seconds.\nred: 0\.\d{6}\n$", jdarknet(f"classifier predict {model} colours/red/0.png -t 1")
    )


def test_pack(jdarknet):
    assert "nothing to pack" in jdarknet("pack det.cfg det.weights det.packed", status=1)
    jdarknet("pack det.cfg det.weights det.packed -set 1.xnor=1")
    float_lines, packed_lines = (
        jdarknet(
            f"detect det.cfg det.{kind} shapes/0000.jpg -ext_output -set 1.xnor=1 -names shapes/classes.txt"
        ).splitlines()[1:]
        for kind in ("weights", "packed")
    )
    assert float_lines == packed_lines
    assert len(float_lines) > 3
    assert "cannot be trained" in jdarknet("detector train det.data det.cfg det.packed", status=1)


def test_text(jdarknet):
    assert float(jdarknet("rnn train text.cfg -file text.txt -holdout .1").split("bits a character = ")[1][:8]) < 0.5
    assert jdarknet("rnn generate text.cfg backup/text_final.weights -seed abc -len 9 -temp 0") == "abcdeabcdeab\n"


def test_sweep_restarts(jdarknet):
    command = "sweep cls.data cls.cfg -grid net.learning_rate=0.01/1e30 -seeds 0,1 -set net.max_batches=3"
    assert jdarknet(command).count("Starting from") == 4
    table = Path("sweep/results.csv").read_text()
    assert table.count("diverged") == 2
    assert len(table.splitlines()) == 5
    assert Path("sweep/chart.png").is_file()
    shutil.rmtree("sweep/net.learning_rate=0.01_seed=1")
    assert jdarknet(command).count("Starting from") == 1
    assert Path("sweep/results.csv").read_text() == table
    assert "another cfg" in jdarknet(f"{command} -set net.decay=0", status=1)


def test_a_terminal_gets_a_bar(project):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "jdarknet", "classifier", "train", "cls.data", "cls.cfg"]
    process = subprocess.Popen(
        command, cwd=project, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    )
    os.close(theirs)
    output = b""
    with contextlib.suppress(OSError):  # the terminal closes with the program
        while chunk := os.read(ours, 4096):
            output += chunk
    assert process.wait() == 0
    assert b"30/30" in output
    assert b"left on " in output
    assert b"avg loss" not in output


def test_new_keeps_a_given_split_in_an_awkward_folder(jdarknet):
    Path("shapes/train.txt").write_text("0000.jpg\n0001.jpg\n")
    Path("shapes/valid.txt").write_text("0002.jpg\n")
    assert "3 image(s) are outside" in jdarknet("new shapes det.cfg -out", "set #2")
    assert "No problems" in jdarknet("check", "set #2/shapes.data", "set #2/shapes.cfg")


def test_fine_tuning_resumes_with_its_first_flags(jdarknet):
    jdarknet(f"detector train {MODEL} -weights_cfg det.cfg")
    command = "detector train det.data det.cfg backup/det_last.weights -weights_cfg det.cfg -set net.max_batches=6"
    assert "Resuming after iteration 4" in jdarknet(command)


def test_paths_are_answered_one_by_one_until_ctrl_c(project):
    command = [sys.executable, "-m", "jdarknet", "detector", "test", *MODEL.split(), "-thresh", "1"]
    with subprocess.Popen(command, cwd=project, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"shapes/0000.jpg\n")
        assert b"Saved predictions.jpg\n" in iter(process.stderr.readline, b"")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


def test_detect_says_whose_names_it_takes(jdarknet):
    Path("shapes.names").write_text("a\nb\nc\n"), Path("._shapes.names").write_bytes(b"\0\5\x16\7")
    output = jdarknet("detect det.cfg det.weights shapes/0000.jpg")
    assert "the class names are those of shapes.names" in output
    assert re.search(r"^[abc]: \d+%$", output, re.M)


def test_a_names_file_may_be_longer_than_classes(jdarknet):
    """As in both forks' imagenet1k.data, which also names lists that are not there."""
    jd.save_weights(net := jd.load_cfg("cls.cfg"), *jd.init(net, jax.random.key(0)), "cls.weights")
    Path("long.list").write_text("one\ntwo\nthree\n")
    Path("a.data").write_text("classes=2\ntrain=/gone/a.list\nlabels=long.list\nnames=long.list\ntop=5\nleaves=x\n")
    output = jdarknet("classifier predict a.data cls.cfg cls.weights colours/red/0.png")
    assert set(re.findall(r"^(\w+): 0\.", output, re.M)) == {"one", "two"}
    assert "the first 2 are used" in output
    assert "a.data:6: leaves is not supported" in jdarknet("classifier valid a.data cls.cfg cls.weights", status=1)


def test_training_names_the_line_of_a_key_that_inference_passes_over(jdarknet):
    Path("det.cfg").write_text(Path("det.cfg").read_text().replace("hue=.1", "hue=1e30\nsequential_subdivisions=8"))
    jdarknet(f"detector test {MODEL} shapes/0000.jpg")
    for command in "detector train det.data det.cfg", "new shapes det.cfg":
        output = jdarknet(command, status=1)
        assert "det.cfg:9: hue must be at most" in output
        assert "det.cfg:10: sequential_subdivisions=8" in output


@pytest.mark.parametrize(
    ("name", "size", "drawn", "drawn_size"),
    [
        ("a.pgm", (30, 20), "out/a.pgm.png", (30, 20)),
        ("a.tif", (30, 20), "out/a.tif", (30, 20)),
        ("a.png", (1, 1), "out/a.png", (1, 1)),
        ("a.png", (70_000, 20), "out/a.png", (70_000, 20)),
        ("a.png", (70_000, 20), "predictions.jpg", (65_500, 19)),
    ],
)
def test_pictures_of_odd_formats_and_sizes(jdarknet, name, size, drawn, drawn_size):
    Image.new("L", size, 99).save(name)
    jdarknet(f"detector test {MODEL} {name} {'-out_folder out' * ('out' in drawn)}")
    assert (Image.open(drawn).size, Image.open(drawn).mode) == (drawn_size, "RGB")


def test_a_very_long_image_trains(jdarknet):
    Image.new("RGB", (70_000, 20)).save("shapes/0000.jpg", "PNG")
    assert " 4: " in jdarknet("detector train det.data det.cfg")


@pytest.mark.parametrize("words", ["-x", "./-x", "-- -x"])
def test_a_folder_whose_name_starts_with_a_dash(jdarknet, words):
    Path("shapes").rename("-x")
    command = shlex.split(jdarknet(f"new -set net.max_batches=1 {words} det.cfg").splitlines()[-1])
    jdarknet("", *command[1:])
    assert Path("-x-training/backup/-x_final.weights").is_file()


def test_saveweights_savelast_and_iou_thresh(jdarknet):
    Path("det.data").write_text(Path("det.data").read_text() + "saveweights = 3\nsavelast = 2\n")
    saved = []
    jd.train(
        net := jd.load_cfg("det.cfg", {"net.max_batches": 7}),
        jd.open_dataset(net, "det.data", splits=["train"]),
        callbacks=[lambda _: saved.append(jd.images_seen(jd.load("det.cfg", "backup/det_last.weights")[2]) // 4)],
    )
    assert saved == [1, 2, 3, 4, 4, 6, 7]
    assert sorted(path.name for path in Path("backup").glob("*[0-9].weights")) == ["det_3.weights", "det_6.weights"]
    score = r"mean average precision \(mAP@0.05\) = (\S+),"
    trained = re.search(score, jdarknet("detector train det.data det.cfg -map -iou_thresh .05"))[1]
    measured = re.search(score, jdarknet("detector map det.data det.cfg backup/det_final.weights -iou_thresh .05"))[1]
    assert trained == measured != "0.000000"
    assert json.loads(Path("backup/det_run/report/report.json").read_text())["iou_thresh"] == 0.05
    resume = "detector train det.data det.cfg backup/det_last.weights -map -set net.max_batches=5"
    assert "the best score starts afresh" in jdarknet(resume)


def test_chart_goes_on_in_its_file_and_spares_darknets(jdarknet):
    train = "detector train det.data det.cfg"
    jdarknet(f"{train} -chart mine.png")
    assert Path("mine.png").read_bytes() == Path("chart_det.png").read_bytes() == Path("chart.png").read_bytes()
    for name in "chart.png", "chart_det.png":
        Image.new("RGB", (9, 9)).save(name)
    assert "leaves it as it is" in jdarknet(f"{train} backup/det_last.weights -set net.max_batches=5 -chart chart.png")
    assert Image.open("chart.png").size == Image.open("chart_det.png").size == (9, 9)
    assert "ends in .png" in jdarknet(f"{train} -chart a.gif", status=1)
