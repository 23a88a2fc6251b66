"""Programs that send one path at a time, and read the times that are printed."""

import contextlib
import os
import pty
import re
import select
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.tasks import detect

pytestmark = pytest.mark.usefixtures("project")
PROMPT = b"Enter Image Path: "


def until_prompt(descriptor):
    text = b""
    while not text.endswith(PROMPT):
        assert select.select([descriptor], [], [], 120)[0], text
        text += (more := os.read(descriptor, 1 << 16))
        assert more, text
    return text.decode()


@pytest.mark.parametrize("channel", ["pipe", "terminal"])
def test_a_driver_waits_for_each_prompt(project, channel):
    if channel == "pipe":
        (theirs_in, send), (receive, theirs_out) = os.pipe(), os.pipe()
    else:
        send, theirs_in = receive, theirs_out = pty.openpty()
    command = [sys.executable, "-m", "jdarknet", "detector", "test", "det.data", "det.cfg", "det.weights"]
    with (
        subprocess.Popen(command, cwd=project, stdin=theirs_in, stdout=theirs_out) as process,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(process.kill)
        assert until_prompt(receive).encode() == PROMPT
        for name in "shapes/0000.jpg", "gone.jpg", "", "shapes/0001.jpg":
            (project / "predictions.jpg").unlink(missing_ok=True)
            os.write(send, f"{name}\n".encode())
            answer, is_image = until_prompt(receive), name.startswith("shapes")
            assert bool(re.search(rf"^{name}: Predicted in .*\n\w+: \d+%", answer, re.M)) == is_image
            assert (project / "predictions.jpg").exists() == is_image
        os.close(send) if channel == "pipe" else os.write(send, b"\x04")
        assert process.wait(60) == 1


class Clock:
    """Only the network takes time on it: a minute to compile, and then a second for each batch."""

    def __init__(self, monkeypatch):
        self.now, specialize = 0.0, detect.specialize
        monkeypatch.setattr(time, "perf_counter", lambda: self.now)

        def slow(function):
            run = specialize(function)

            def call(*arguments):
                self.now += 1 if self.now else 60
                return run(*arguments)

            return call

        monkeypatch.setattr(detect, "specialize", slow)


def milliseconds(output):
    return list(map(float, re.findall(r"Predicted in (\S+) milli", output)))


def test_each_image_gets_its_part_of_the_batch(jdarknet, monkeypatch):
    Clock(monkeypatch)
    Path("shapes/0005.jpg").write_text("spoilt")
    assert milliseconds(jdarknet("detector test det.data det.cfg det.weights shapes", status=1)) == [200] * 5


def test_tiles_add_up(jdarknet, monkeypatch):
    Clock(monkeypatch)
    times = milliseconds(jdarknet("detector test det.data det.cfg det.weights shapes -tile 32"))
    assert times == [1000] * 6  # the five views of an image make one batch


def test_a_picture_is_drawn_from_any_folder(project, monkeypatch):
    monkeypatch.chdir(project)
    net = jd.load_cfg("det.cfg")
    found = jd.detector(net, *jd.init(net, jax.random.key(0)))("shapes/0000.jpg")
    before = found.draw()
    monkeypatch.chdir("shapes")
    np.testing.assert_array_equal(found.draw(), before)
