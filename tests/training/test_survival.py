"""Runs repeat, survive and scale."""

import os
import random
import resource
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jdarknet as jd
from jdarknet.data import images
from jdarknet.training import checkpoint, memory
from jdarknet.training.record import read_metrics

pytestmark = pytest.mark.usefixtures("project")
STORED = Path(__file__).parents[1] / "stored"
TRAIN = "classifier train cls.data cls.cfg"


def launch(command, **environment):
    arguments = [sys.executable, "-m", "jdarknet", *command.split()]
    return subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | environment
    )


def finished(command, **environment):
    """The output of a command that must succeed."""
    process = launch(command, **environment)
    output = process.communicate()[0]
    assert process.returncode == 0 and "Traceback" not in output, output
    return output


def wait_for(process, wanted):
    """Reads up to the first iteration that `wanted` accepts, or to the end."""
    for line in process.stdout:
        assert "Traceback" not in line
        if "avg loss" in line and wanted(int(line.split(":")[0])):
            return


def losses(backup):
    return [
        (row["iteration"], row["loss"], row["average_loss"])
        for row in read_metrics(Path(backup, "cls_run/metrics.jsonl"))
    ]


def test_killed_runs_end_on_the_same_bytes(jdarknet):
    """Every other kill falls just before a hundredth iteration ends, and so within its save."""
    kills, rng, last = int(os.environ.get("JDARKNET_KILLS", 4)), random.Random(0), Path("backup/cls_last.weights")
    command = f"{TRAIN} -topk -srand 5 -set net.max_batches={200 * kills} -set net.ema_alpha=.9 -set net.adam=1"
    finished(f"{command} -backup calm")
    for kill in range(kills):
        process = launch(f"{command} {last}" if last.exists() else command)
        wait_for(process, (lambda i: i % 100 == 99) if kill % 2 else (lambda i: rng.random() < 0.015))
        time.sleep(rng.uniform(0, 0.1) if kill % 2 else 0)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert "Resuming" in finished(f"{command} {last}")
    for name in "final", "best", "ema":
        assert Path(f"backup/cls_{name}.weights").read_bytes() == Path(f"calm/cls_{name}.weights").read_bytes()
    assert losses("backup") == losses("calm")


def test_a_closed_output_saves_and_exits(jdarknet):
    process = launch(f"{TRAIN} -set net.max_batches=1000000")
    wait_for(process, lambda i: i == 5)
    process.stdout.close()
    assert process.wait(60) == 128 + signal.SIGPIPE
    assert jd.images_seen(jd.load("cls.cfg", "backup/cls_last.weights")[2]) == 8 * len(losses("backup")) >= 40


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_save_and_exit(jdarknet, number):
    process = launch(f"{TRAIN} -set net.max_batches=1000000")
    wait_for(process, lambda i: i == 5)
    process.send_signal(number)
    assert "Stopped and saved" in process.communicate(timeout=60)[0] and process.returncode == 128 + number
    assert jd.images_seen(jd.load("cls.cfg", "backup/cls_last.weights")[2]) == 8 * len(losses("backup")) >= 40


@pytest.mark.parametrize(
    ("command", "stem"), [("detector train det.data det.cfg", "det"), ("rnn train text.cfg -file text.txt", "text")]
)
def test_every_kind_resumes_exactly_with_its_own_seed(jdarknet, command, stem):
    jdarknet(f"{command} -set net.max_batches=6 -srand 3 -backup calm")
    jdarknet(f"{command} -set net.max_batches=3 -srand 3")
    assert "max_batches=3" in jdarknet(
        f"{command} -set net.max_batches=6 backup/{stem}_last.weights"
    )  # the change is pointed out
    assert Path(f"backup/{stem}_final.weights").read_bytes() == Path(f"calm/{stem}_final.weights").read_bytes()


def test_divergence_keeps_the_last_good_weights(jdarknet):
    output = jdarknet(f"{TRAIN} -set net.policy=steps -set net.steps=5 -set net.scales=1e35", status=1)
    assert "diverged" in output and "learning_rate" in output and len(losses("backup")) < 9
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(jd.load("cls.cfg", "backup/cls_last.weights")[1:]))


@pytest.mark.parametrize("room", [300, 1000])
def test_a_full_disk_leaves_the_checkpoint_whole(jdarknet, monkeypatch, room):
    jdarknet(f"{TRAIN} -set net.max_batches=2")
    save, limits, before = (
        checkpoint.save,
        resource.getrlimit(resource.RLIMIT_FSIZE),
        Path("backup/cls_last.weights").read_bytes(),
    )

    def cramped(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            save(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "save", cramped)
        assert "cannot write" in jdarknet(f"{TRAIN} backup/cls_last.weights", status=1)
    assert Path("backup/cls_last.weights").read_bytes() == before
    assert "Resuming after iteration 2" in jdarknet(f"{TRAIN} backup/cls_last.weights")


def test_a_full_disk_gives_one_message_and_spoils_no_cache(project):
    environment = os.environ | {"XDG_CACHE_HOME": str(project / "cache")}
    del environment["JAX_COMPILATION_CACHE_DIR"]

    def train(blocks):
        wide = "-set net.max_batches=2 -set 0.filters=512"
        command = f"ulimit -f {blocks}; {shlex.quote(sys.executable)} -m jdarknet {TRAIN} {wide}"
        return subprocess.run(command, shell=True, cwd=project, env=environment, capture_output=True, text=True).stderr

    cramped = train(24)
    assert "Traceback" not in cramped and cramped.endswith("cls_last.checkpoint/8: File too large\n")
    assert "compilation cache" in cramped and "compilation cache" not in train("unlimited")
    assert list(project.glob("cache/jdarknet/jit__iterate-*-atime"))


def test_a_vanished_image_is_named(jdarknet, monkeypatch):
    read, calls = images.read_image, iter(range(10_000))

    def vanishing(source, channels):
        if next(calls) == 60:
            Path("colours/red/3.png").unlink()
        return read(source, channels)

    monkeypatch.setattr(images, "read_image", vanishing)
    output = jdarknet(f"{TRAIN} -cache_mb 0", status=1)
    assert "red/3.png: No such file" in output and "are kept in backup/cls_last.weights" in output
    assert "Resuming" in jdarknet(f"{TRAIN} backup/cls_last.weights")


def test_too_little_memory_names_subdivisions(jdarknet, monkeypatch):
    monkeypatch.setattr(memory, "host_memory", lambda: 1000)
    assert "Raise subdivisions" in jdarknet(TRAIN, status=1)


def assert_same_weights(*backups):
    first, second = (jax.tree.leaves(jd.load("cls.cfg", f"{backup}/cls_final.weights")[1:]) for backup in backups)
    for a, b in zip(first, second):
        np.testing.assert_allclose(a, b, atol=2e-5)


def test_two_devices_match_one(jdarknet):
    jdarknet(f"{TRAIN} -backup one")
    two = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    assert "on 2 × CPU" in finished(f"{TRAIN} -gpus 0,1 -backup two", **two)
    assert_same_weights("one", "two")
    assert "batch=8 would" in launch(f"{TRAIN} -gpus 0,1 -set net.batch=6", **two).communicate()[0]


def test_two_hosts_match_one_and_resume(jdarknet):
    jdarknet(f"{TRAIN} -backup one")
    for more in "-set net.max_batches=10", "two/cls_last.weights":
        with socket.create_server(("127.0.0.1", 0)) as probe:
            cluster = f"-coordinator 127.0.0.1:{probe.getsockname()[1]} -hosts 2 -nogpu"
        processes = [launch(f"{TRAIN} {more} -backup two {cluster} -host {host}") for host in (0, 1)]
        outputs = [process.communicate(timeout=200)[0] for process in processes]
        assert [process.returncode for process in processes] == [0, 0], outputs
        assert ["Saving" in output for output in outputs] == [True, False]
    assert_same_weights("one", "two")


def test_stored_checkpoint_opens(jdarknet):
    """Format 1, with Adam's moments and an average. Never write this fixture again: add one for each new format."""
    shutil.copytree(STORED, "stored")
    output = jdarknet("classifier train cls.data stored/net.cfg stored/net_last.weights")
    assert "Resuming after iteration 6" in output and "seed 7" in output
    net, params, state = jd.load(STORED / "net.cfg", STORED / "net_last.weights")
    run, _ = checkpoint.restore(net, jd.start_training(net, params, state), STORED / "net_last.weights", params, state)
    trees = {"average": run.average} | {name: optax.tree.get(run.opt_state, name) for name in ("mu", "nu")}
    for name, expected in np.load(STORED / "checkpoint_arrays.npz").items():
        np.testing.assert_array_equal(trees[name]["002_connected"]["weights"], expected)
