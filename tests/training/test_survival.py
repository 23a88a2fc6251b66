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
from jdarknet.data import images, store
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
    assert process.returncode == 0, output
    assert "Traceback" not in output, output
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
    kills, rng, last = int(os.environ.get("JDARKNET_KILLS", 2)), random.Random(0), Path("backup/cls_last.weights")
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
    assert "Stopped and saved" in process.communicate(timeout=60)[0]
    assert process.returncode == 128 + number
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
    assert "diverged" in output
    assert "learning_rate" in output
    assert len(losses("backup")) < 9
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
    assert "Traceback" not in cramped
    assert cramped.endswith("cls_last.checkpoint/8: File too large\n")
    assert "compilation cache" in cramped
    assert "compilation cache" not in train("unlimited")
    assert list(project.glob("cache/jdarknet/jit__step-*-atime"))


def test_a_vanished_image_is_named(jdarknet, monkeypatch):
    read, calls = images.read_image, iter(range(10_000))

    def vanishing(source, *options):
        if next(calls) == 60:
            Path("colours/red/3.png").unlink()
        return read(source, *options)

    monkeypatch.setattr(store, "read_image", vanishing)
    output = jdarknet(f"{TRAIN} -cache_mb 0", status=1)
    assert "red/3.png: No such file" in output
    assert "are kept in backup/cls_last.weights" in output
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


@pytest.mark.parametrize("stored", [STORED, STORED / "checkpoint-2"], ids=["1", "2"])
def test_stored_checkpoint_opens(jdarknet, stored):
    """With Adam's moments and an average. Never write these fixtures again: add one for each new format."""
    shutil.copytree(stored, "stored[1]")
    output = jdarknet("classifier train cls.data", STORED / "net.cfg", "stored[1]/net_last.weights")
    assert "Resuming after iteration 6" in output
    assert "seed 7" in output
    net, params, state = jd.load(STORED / "net.cfg", stored / "net_last.weights")
    run, _ = checkpoint.restore(net, jd.start_training(net, params, state), stored / "net_last.weights", params, state)
    trees = {"average": run.average} | {name: optax.tree.get(run.opt_state, name) for name in ("mu", "nu")}
    for name, expected in np.load(STORED / "checkpoint_arrays.npz").items():
        np.testing.assert_array_equal(trees[name]["002_connected"]["weights"], expected)


def test_format_1_opens_as_it_was_left_under_a_bracket(jdarknet):
    """There, orbax did not merge its part into a store for the whole."""
    folder = shutil.copytree(STORED, Path("stored[1]")) / "net_last.checkpoint/48"
    shutil.rmtree(folder / "d"), (folder / "manifest.ocdbt").unlink()
    assert "Resuming after iteration 6" in jdarknet(
        "classifier train cls.data stored[1]/net.cfg stored[1]/net_last.weights"
    )


def test_any_backup_path_resumes_exactly(jdarknet):
    jdarknet(f"{TRAIN} -set net.max_batches=4 -backup calm")
    folder = "run [1] *?{a,b}%20#é\\x"
    output = jdarknet(f"{TRAIN} -set net.max_batches=2 -backup", folder)
    assert "Resuming" in jdarknet(f"{TRAIN} -set net.max_batches=4 -backup", folder, f"{folder}/cls_last.weights")
    assert Path(folder, "cls_final.weights").read_bytes() == Path("calm/cls_final.weights").read_bytes()
    assert "warning" not in output.lower()


def test_a_live_run_keeps_others_out_of_its_folder(jdarknet):
    with launch(f"{TRAIN} -set net.max_batches=1000000") as process:
        wait_for(process, lambda i: i == 2)
        assert "another run is training cls in backup" in jdarknet(TRAIN, status=1)
        assert not Path("backup/cls_earlier1").exists()
        jdarknet("rnn train text.cfg -file text.txt -set net.max_batches=1")  # another cfg may share it
        process.kill()
    assert "Resuming" in jdarknet(f"{TRAIN} backup/cls_last.weights -set net.max_batches={len(losses('backup')) + 1}")


def test_a_resume_says_what_is_not_as_it_was(jdarknet):
    def resume(until):
        return jdarknet(f"{TRAIN} backup/cls_last.weights -set net.max_batches={until}")

    jdarknet(f"{TRAIN} -set net.max_batches=2")
    Path("colours").rename("moved")
    Path("cls.data").write_text(Path("cls.data").read_text().replace("= colours\n", "= moved\n"))
    assert "data differ" not in resume(3)
    best = Path("backup/cls_best.weights").read_bytes()
    shutil.copy("moved/red/0.png", "moved/red/1.png")
    assert "the training data differ" in (output := resume(4))
    assert "the validation data differ" in output
    assert Path("backup/cls_run/best_until_3.weights").read_bytes() == best
    assert Path("backup/cls_best.weights").read_bytes() == Path("backup/cls_final.weights").read_bytes()
    shutil.rmtree("backup/cls_last.checkpoint")
    assert "goes on after iteration 4 without a checkpoint" in resume(5)


def test_a_sweep_notices_other_data(jdarknet):
    command = "sweep det.data det.cfg -set net.max_batches=1"
    jdarknet(command)
    Path("shapes/0000.txt").write_text("0 .5 .5 .2 .2")
    assert "other data or weights than those files now hold" in jdarknet(command, status=1)


def test_damaged_metrics_lose_only_their_lines(jdarknet):
    jdarknet(f"{TRAIN} -set net.max_batches=4")
    rows = (path := Path("backup/cls_run/metrics.jsonl")).read_bytes().splitlines(keepends=True)
    path.write_bytes(rows[0] + bytes(len(rows[1])) + rows[2] + b"\xff[]\n3\n" + rows[3] + bytes(99))
    assert "3 damaged line(s)" in jdarknet(f"{TRAIN} backup/cls_last.weights -set net.max_batches=5")
    assert [row[0] for row in losses("backup")] == [1, 3, 4, 5]


def test_a_seed_gives_one_run_whatever_the_default_generator(jdarknet):
    jdarknet(f"{TRAIN} -backup calm")
    finished(TRAIN, JAX_DEFAULT_PRNG_IMPL="rbg", JAX_THREEFRY_PARTITIONABLE="0", JAX_ENABLE_X64="1")
    assert Path("backup/cls_final.weights").read_bytes() == Path("calm/cls_final.weights").read_bytes()


def test_a_cache_entry_that_is_cut_short_is_written_again(jdarknet, project):
    cache = {"JAX_COMPILATION_CACHE_DIR": str(project / "cache")}
    finished(TRAIN, **cache)
    (entry,) = project.glob("cache/jit__step-*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    assert "warning" not in finished(TRAIN, **cache)
    assert entry.stat().st_size > 1000


@pytest.mark.parametrize(
    ("victim", "message"),
    [(0, "host 0 has died"), (1, "host 1 has died"), (None, "host 0: cannot write backup/cls_run/metrics.jsonl")],
)
def test_one_hosts_end_stops_the_others_with_one_message(jdarknet, victim, message):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = f"-coordinator 127.0.0.1:{probe.getsockname()[1]} -hosts 2 -nogpu -set net.max_batches=1000000"
    processes = [launch(f"{TRAIN} {cluster} -host {host}") for host in (0, 1)]
    try:
        wait_for(processes[0], lambda i: i == 5)
        Path("backup/cls_run").rename("gone") if victim is None else processes[victim].kill()
        for process in (process for host, process in enumerate(processes) if host != victim):
            assert process.wait(20) == 1
            lines = process.stdout.read().splitlines()
            usual = "avg loss", "Starting from", "The last good weights", "[Gloo] Rank"
            (error,) = (line for line in lines if not any(words in line for words in usual))
            assert error.startswith(f"error: {message}")
    finally:
        for process in processes:
            process.kill()
