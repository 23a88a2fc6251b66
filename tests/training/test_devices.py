"""Several devices, simulated in a process of their own, and the loop as it runs on an accelerator."""

import argparse
import os
import re
import subprocess
import sys
import weakref
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from jax._src import compiler
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

import jdarknet as jd
from jdarknet.augment.recipes import augmented
from jdarknet.augment.resizing import fitted, fitting
from jdarknet.augment.sources import Sources
from jdarknet.cli import cluster, devices
from jdarknet.cli.main import main
from jdarknet.data.image_batches import DetectorBatches
from jdarknet.tasks import candidates, detect
from jdarknet.training import keeper, loop
from jdarknet.training.record import read_metrics

KEY = np.uint32([0, 1])
# Every kind of layer that works across the images of a batch.
COUPLED = """[net] batch=8 subdivisions=2 width=16 height=16 channels=3 learning_rate=.01 max_batches=1 contrastive=1
[conv] filters=6 size=3 pad=1 batch_normalize=1 activation=leaky [dropout] probability=.3
[dropout] probability=.3 dropblock=1 dropblock_size_abs=3 [conv] filters=7 stride=4 activation=linear
[yolo] classes=2 anchors=5,5 iou_loss=ciou [route] layers=0 [conv] filters=5 stride=4 activation=linear
[contrastive] yolo_layer=4"""


def step_on(chosen):
    Path("coupled.cfg").write_text("\n".join(COUPLED.split()))
    net, rng = jd.load_cfg("coupled.cfg"), np.random.default_rng(0)
    x = rng.random((8, 16, 16, 3), np.float32)
    truth = np.dstack([np.zeros((8, 2)), rng.uniform(0.2, 0.6, (8, 2, 4))]).astype(np.float32)
    run = jd.start_training(net, *jd.init(net, KEY), devices=chosen)
    compiled = jax.jit(lambda run: jd.train_step(net, run, x, truth, KEY)).lower(run).compile()
    after, metrics = compiled(run)
    return compiled.as_text(), jax.device_get((after.params, after.state, metrics))


def check_one_reduction_gives_one_devices_result():
    text, actual = step_on(jax.devices()[2:])
    chex.assert_trees_all_close(actual, step_on(None)[1], rtol=1e-4, atol=1e-5)
    computations = re.split(r"\n(?=\S)", text)
    reductions = [
        (each.startswith("ENTRY"), results)
        for each in computations
        for results in re.findall(r" = (.*) all-reduce(?:-start)?\(", each)
    ]
    ((is_outside_loop, results),) = [each for each in reductions if re.search(r"f32\[\d+,\d+,\d+,\d+\]", each[1])]
    assert is_outside_loop
    assert all(shape in results for shape in ("[3,3,3,6]", "[1,1,6,7]", "[1,1,6,5]"))


def check_sequences_drop_the_same_places():
    layers = [jd.layers.Rnn(output=6), jd.layers.Dropout(probability=0.5), jd.layers.Softmax()]
    net = jd.Network(jd.Settings(inputs=6, batch=4, time_steps=3), layers)
    x = np.eye(6, dtype=np.float32)[np.arange(12).reshape(3, 4) % 5]
    runs = (jd.start_training(net, *jd.init(net, KEY), devices=chosen) for chosen in (None, jax.devices()[2:]))
    alone, together = (jd.train_step(net, run, x, x, KEY)[1]["loss"] for run in runs)
    np.testing.assert_allclose(together, alone, rtol=1e-5)


def check_each_device_makes_its_own_rows():
    net = jd.load_cfg("det.cfg", {"net.mosaic": 1})
    batches = DetectorBatches(net, jd.open_dataset(net, "det.data").train.samples, 0)
    sharding = NamedSharding(Mesh(jax.devices()[:1:-1], "any"), PartitionSpec("any"))
    divided = next(batches(range(3, 4), sharding))
    assert all(array.sharding == sharding for array in divided)
    chex.assert_trees_all_equal(jax.device_get(divided), jax.device_get(next(batches(range(3, 4)))))


def check_a_command_keeps_to_its_devices():
    used, original = set(), compiler.compile_or_get_cached

    def recording(*arguments, **options):
        executable = original(*arguments, **options)
        used.update(device.id for device in executable.local_devices())
        return executable

    jax.clear_caches()
    compiler.compile_or_get_cached = recording
    assert main(["detector", "train", "det.data", "det.cfg", "-gpus", "2,3", "-map", "-show_imgs"]) == 0
    assert used == {2, 3}


def test_on_the_last_two_of_four_devices(project):
    checks = "; ".join(f"tests.{name}()" for name in globals() if name.startswith("check_"))
    code = f"import jax; jax.config.update('jax_num_cpu_devices', 4); import {__name__} as tests; {checks}"
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths, "JAX_PLATFORMS": "cpu"}
    result = subprocess.run([sys.executable, "-c", code], cwd=project, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_programs_for_cuda_never_call_the_host(project, monkeypatch):
    monkeypatch.setattr(candidates, "on_cpu", lambda: False)
    net = jd.load_cfg(project / "det.cfg", {f"net.{key}": 1 for key in ("mosaic", "mixup", "blur", "gaussian_noise")})
    samples = jd.open_dataset(net, project / "det.data").train.samples
    indices, choice = DetectorBatches(net, samples, 0).choose(1, slice(None))
    pixels, start = np.zeros((999, 3), np.uint8), np.zeros(indices.shape, np.int32)
    places, floats, *_ = fitting((9, 9, 3), pixels.dtype, (32, 32), "letterbox")

    def train(run, sources, choice):
        return jd.train_step(net, run, *augmented(net, (32, 32), KEY, sources, choice), KEY)

    def find(run, sources, choice):
        decode = detect.decoder(net, lambda x: jd.apply(net, run.params, run.state, x)[0])
        return candidates.selected(decode(fitted(sources.pixels, places[None], floats[None], (32, 32))), 0.25)

    arguments = jd.start_training(net, *jd.init(net, KEY)), Sources(pixels, start, np.dstack([start + 9] * 2)), choice
    for function in train, find:
        text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
        assert "convolution" in text
        assert not re.findall(r"callback|infeed|outfeed|custom_call @jdarknet|stablehlo\.(?:send|recv)", text)


@pytest.fixture
def as_on_an_accelerator(project, monkeypatch):
    monkeypatch.chdir(project)
    for module in loop, keeper:
        monkeypatch.setattr(module, "on_cpu", lambda: False)
    net = jd.load_cfg("cls.cfg", {"net.max_batches": 8})
    return net, jax.device_get(list(jd.batches(net, jd.open_dataset(net, "cls.data").train)))


def test_the_next_iteration_starts_before_one_is_logged_and_a_stop_drops_it(as_on_an_accelerator, monkeypatch):
    (net, batches), events, step = as_on_an_accelerator, [], loop.sparing_step
    monkeypatch.setattr(loop, "sparing_step", lambda *arguments: events.append("step") or step(*arguments))

    def callback(progress):
        events.append(int(progress.run.iteration))
        return progress.iteration == 3

    run = jd.train(net, lambda iteration: batches[iteration - 1], callbacks=[callback])
    assert events == ["step", "step", 1, "step", 2, "step", 3]
    expected = jd.start_training(net, *jd.init(net, jax.random.key(0)))
    for iteration, batch in enumerate(batches[:3], 1):
        expected, _ = jd.train_step(net, expected, *batch, np.uint32([0, iteration]))
    for params in run.params, jd.load("cls.cfg", "backup/cls_last.weights")[1]:
        chex.assert_trees_all_close(params, expected.params, rtol=1e-4, atol=1e-6)


def test_no_more_than_two_runs_are_held(as_on_an_accelerator, monkeypatch):
    (net, batches), runs, alive, step = as_on_an_accelerator, [], [], loop.sparing_step

    def counting(net, run, *others):
        runs.append(weakref.ref(run))
        alive.append(sum(each() is not None for each in runs))
        return step(net, run, *others)

    monkeypatch.setattr(loop, "sparing_step", counting)
    jd.train(net, lambda iteration: batches[iteration - 1])
    assert alive == [1] * 8  # beside the one that the step makes


def test_a_loss_that_is_not_finite_leaves_good_weights(as_on_an_accelerator):
    net, batches = as_on_an_accelerator
    batches[4] = np.full(batches[4][0].shape, np.nan, np.float32), batches[4][1]
    with pytest.raises(jd.DarknetError, match=r"(?s)diverged at iteration 5.*good weights, of iteration 1"):
        jd.train(net, lambda iteration: batches[iteration - 1])
    chex.assert_tree_all_finite(jd.load("cls.cfg", "backup/cls_last.weights")[1])
    assert len(read_metrics(Path("backup/cls_run/metrics.jsonl"))) == 4


@pytest.mark.parametrize(
    ("launcher", "cards"),
    [
        ({"SLURM_NTASKS": "2", "SLURM_STEP_NUM_NODES": "2"}, "all"),
        ({"SLURM_NTASKS": "8", "SLURM_STEP_NUM_NODES": "2"}, "0"),
        ({"SLURM_NTASKS": "2", "SLURM_STEP_NUM_NODES": "2", "JAX_LOCAL_DEVICE_IDS": "0"}, "0"),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, "all"),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, "0"),
    ],
)
def test_a_process_that_is_alone_on_its_host_has_all_its_cards(launcher, cards, monkeypatch):
    """Under a launcher, `jax.distributed` shows each process the one card that its place on the host names."""
    settings = {}
    monkeypatch.setattr(os, "environ", launcher)
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(jax.distributed, "initialize", lambda: settings.update(jax_cuda_visible_devices="0"))
    cluster._initialize(argparse.Namespace(coordinator="auto"))
    assert settings["jax_cuda_visible_devices"] == cards


@pytest.mark.parametrize("chosen", [{}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}])
def test_a_command_takes_only_the_memory_that_it_uses(chosen, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(chosen))
    devices._share_the_card()
    options = generate_pjrt_gpu_plugin_options()
    assert (options.get("preallocate", True), options["memory_fraction"]) == ((True, 0.5) if chosen else (False, 0.95))
