"""The whole job from Python: data, batches, scores, the loop, losses and masks."""

import csv
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jdarknet as jd
from jdarknet.cli.wording import TRANSLATIONS
from tests import twins
from tests.twins import KEY, TRUTH, X, assert_close

THREE = "[net] inputs=3 batch=4 burn_in=1 [conn] output=3 [conn] output=3 {} [conn] output=3 [cost]"


@pytest.fixture
def colours(project, monkeypatch):
    monkeypatch.chdir(project)
    net = jd.load_cfg("cls.cfg")
    return net, jd.open_dataset(net, "cls.data")


def test_train_is_the_commands_loop(jdarknet, colours):
    net, data = colours
    jdarknet("classifier train cls.data cls.cfg")
    seen = []
    run = jd.train(net, data, backup="own", callbacks=[lambda progress: seen.append(progress.metrics)])
    assert Path("own/cls_final.weights").read_bytes() == Path("backup/cls_final.weights").read_bytes()
    assert [row["iteration"] for row in seen] == list(range(1, 31))
    assert seen[-1]["score"] == jd.evaluate(net, run.params, run.state, data.valid).score == 1


def test_a_run_with_its_own_optimiser_and_batches_stops_and_resumes(tmp_path):
    net, tx = twins.classifier().with_settings(max_batches=6), optax.adam(0.1)
    options = {"tx": tx, "backup": tmp_path}

    def batch(iteration):
        return X * iteration / 6, TRUTH

    params, state = jd.init(net, KEY)
    stopped = jd.train(net, batch, (params, state), callbacks=[lambda progress: progress.iteration == 2], **options)
    assert stopped.iteration == 2
    run = jd.train(net, batch, tmp_path / "net_last.weights", **options)
    with jax.numpy_dtype_promotion("standard"):
        opt_state = tx.init(params)
        for iteration in range(1, 7):
            updates, opt_state = tx.update(jax.grad(twins.cross_entropy)(params, *batch(iteration)), opt_state)
            params = optax.apply_updates(params, updates)
    assert_close(run.params, params)


def test_an_optimiser_with_a_key_and_an_extra_argument_resumes(tmp_path):
    net, arrays = twins.classifier().with_settings(max_batches=4), jd.init(twins.classifier(), KEY)
    options = {"tx": optax.chain(optax.add_noise(1e-3, 0.5, KEY), optax.polyak_sgd(0.1)), "seed": np.int64(3)}

    def train(weights, folder, callback):
        return jd.train(net, lambda _: (X, TRUTH), weights, backup=tmp_path / folder, callbacks=[callback], **options)

    whole = train(arrays, "whole", lambda progress: "no truth value")
    assert train(arrays, "parts", lambda progress: progress.run.iteration == 2).iteration == 2
    resumed = train(tmp_path / "parts/net_last.weights", "parts", lambda progress: None)
    assert whole.iteration == 4
    chex.assert_trees_all_equal(resumed.params, whole.params)


def test_mistaken_arguments_are_named(colours):
    net, data = colours
    params, state = jd.init(net, KEY)
    single = jd.load_cfg("cls.cfg", {"connected.output": 1})
    with pytest.raises(TypeError, match="`data` is from `open_dataset`"):
        jd.train(net, data.train)
    with pytest.raises(jd.DarknetError, match="the data have class 1"):
        jd.evaluate(single, *jd.init(single, KEY), data.valid)
    with pytest.raises(TypeError, match="`loss` must return the loss and"):
        jd.train(net, data, loss=lambda *arguments: jd.loss(*arguments)[0])
    with pytest.raises(IndexError, match="names layer 9"):
        jd.apply(net, params, state, X, layers=[9])
    detector = jd.load("det.cfg", "det.weights")
    with pytest.raises(ValueError, match="`iou_thresh`"):
        jd.evaluate(*detector, jd.open_dataset(detector[0], "det.data").valid, iou_thresh=50)


def test_batches_depend_on_the_seed_and_the_iteration(colours):
    net, data = colours
    every = list(jd.batches(net, data.train, seed=3))
    assert len(every) == net.settings.max_batches
    chex.assert_trees_all_equal(next(jd.batches(net, data.train, seed=3, start=7)), every[7])
    assert not np.array_equal(next(jd.batches(net, data.train, seed=4))[0], every[0][0])
    for x, truth in every:  # blue is class 0
        np.testing.assert_array_equal(truth[:, 0], x[..., 2].sum((1, 2)) > x[..., 0].sum((1, 2)))


def test_evaluate_gives_the_c_programs_map(shared):
    model = shared / "models/yolo-fastest-1.1"
    net, params, state = jd.load(model / "yolo-fastest-1.1.cfg", model / "yolo-fastest-1.1.weights")
    data = jd.open_dataset(net, shared / "datasets/coco50/coco50.data", splits=["valid"])
    assert jd.evaluate(net, params, state, data.valid).score == pytest.approx(0.183047, abs=2e-3)


def test_a_holdout_is_apart_from_the_training_images(colours):
    data = jd.open_dataset(colours[0], "cls.data", holdout=0.25)
    assert (data.train.size, data.valid.size, data.test.size) == (9, 3, 12)
    assert set(data.train.images) | set(data.valid.images) == set(data.test.images)


def test_a_loss_of_ones_own_is_traced_once():
    net = twins.classifier().with_settings(subdivisions=2)
    traces = []

    def weighted(net, params, state, x, truth, key):
        traces.append(key)
        (logits,), state = jd.apply(net, params, state, x, train=True, layers=[-2])
        return (truth["weights"] * jnp.square(logits - truth["values"]).sum(1)).mean(), state

    def plain(params):
        return (truth["weights"] * jnp.square(twins.logits(params, X) - truth["values"]).sum(1)).mean()

    truth = {"values": TRUTH, "weights": np.float32([1, 0, 2, 3])}
    params, state = jd.init(net, KEY)
    run = jd.start_training(net, params, state)
    for _ in range(2):
        run, _ = jd.train_step(net, run, X, truth, loss=weighted)
        params = jax.tree.map(lambda array, slope: array - 0.1 * slope, params, jax.grad(plain)(params))
    assert_close(run.params, params)
    assert len(traces) == 1


def test_distillation():
    student, teacher = twins.classifier().with_settings(distill=0.75, distill_temperature=3), twins.classifier()
    (params, state), their_arrays = jd.init(student, KEY), jd.init(teacher, jax.random.key(1))

    def plain(params):
        q, p = (jax.nn.softmax(twins.logits(each, X) / 3) for each in (their_arrays[0], params))
        return 0.25 * twins.cross_entropy(params, X, TRUTH) + 0.75 * 9 * (q * jnp.log(q / p)).sum(1).mean()

    loss = jd.distillation(teacher, *their_arrays)
    (value, _), gradient = jax.value_and_grad(loss, 1, has_aux=True)(student, params, state, X, TRUTH)
    assert_close((value, gradient), jax.value_and_grad(plain)(params))
    with pytest.raises(jd.DarknetError, match="distill needs a teacher"):
        jd.train_step(student, jd.start_training(student, params, state), X, TRUTH)


def test_a_sweep_trains_the_twin_and_tests_what_validation_chose(jdarknet, project):
    jdarknet("sweep cls.data cls.cfg -set 0.binary=1 -grid net.distill=0/0.5 -holdout 0.25")
    rows = list(csv.DictReader(Path("sweep/summary.csv").read_text().splitlines()))
    assert [row["setting"] for row in rows] == ["float twin", "net.distill=0", "net.distill=0.5"]
    assert [row["chosen"] for row in rows].count("yes") == 1
    twin = jd.load_cfg("sweep/float_twin_seed=0/cls_run/net.cfg")
    assert not twin.layers[0].binary
    arrays = jd.load("sweep/net.distill=0.5_seed=0/cls_run/net.cfg", "sweep/net.distill=0.5_seed=0/cls_best.weights")
    expected = jd.evaluate(*arrays, jd.open_dataset(twin, "cls.data").valid).score
    assert float(rows[2]["test"]) == pytest.approx(expected, abs=1e-4)
    command = "classifier train cls.data cls.cfg -set 0.binary=1 -set net.distill=0.5 -holdout 0.25"
    jdarknet(command, "-teacher", "sweep/float_twin_seed=0/cls_final.weights")
    swept = Path("sweep/net.distill=0.5_seed=0/cls_final.weights")
    assert Path("backup/cls_final.weights").read_bytes() == swept.read_bytes()
    assert "-teacher WEIGHTS" in jdarknet(command, status=1)


@pytest.mark.parametrize(
    ("key", "frozen_at_first", "frozen_later"),
    [
        ("stopbackward=1", [True, True, False], [True, True, False]),
        ("stopbackward=2", [True, True, False], [False, False, False]),
        ("onlyforward=1", [False, True, False], [False, True, False]),
        ("learning_rate=0", [False, True, False], [False, True, False]),
        ("dont_update=1", [False, True, False], [False, False, False]),
        ("burnin_update=2", [False, True, False], [False, False, False]),
    ],
)
def test_frozen_layers_stay_so_under_adamw(cfg, key, frozen_at_first, frozen_later):
    net = cfg(THREE.format(key))
    params, state = jax.device_get(jd.init(net, KEY))
    run = jd.start_training(net, params, state, optax.adamw(0.1, weight_decay=0.5))
    for iteration, expected in enumerate([frozen_at_first, frozen_later], 1):
        run, _ = jd.train_step(net, run, X[:, 0, 0], TRUTH)
        assert [np.array_equal(run.params[name]["weights"], params[name]["weights"]) for name in params] == expected
        assert [each["weights"] for each in jd.freeze_mask(net, iteration=iteration).values()] == expected
    assert jd.freeze_mask(net) == jd.freeze_mask(net, iteration=2)


def test_library_errors_name_no_flag(colours):
    net, data = colours
    jd.train(net.with_settings(max_batches=1), data)
    with pytest.raises(jd.DarknetError, match="`clear=True`"):
        jd.train(net.with_settings(max_batches=1), data, "backup/cls_final.weights")
    package = Path(jd.__file__).parent
    library = "".join(path.read_text("utf-8") for path in package.rglob("*.py") if path.parent.name != "cli")
    assert [phrase for phrase in TRANSLATIONS if phrase not in library] == []


GUEST = """
import logging, os, signal, sys, threading, warnings
import jax, matplotlib, orbax.checkpoint, cv2, PIL.Image

def shared_settings():
    loggers = [logging.root, *map(logging.getLogger, ["absl", "asyncio", "jax", "PIL", "matplotlib"])]
    return {
        "loggers": [(each.level, each.disabled, list(each.handlers), list(each.filters)) for each in loggers],
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook, warnings.showwarning),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "jax": dict(jax.config.values),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "images": (cv2.getNumThreads(), cv2.utils.logging.getLogLevel(), PIL.Image.MAX_IMAGE_PIXELS),
        "process": (dict(os.environ), os.getcwd(), list(sys.path), sys.getswitchinterval()),
    }

jax.numpy.zeros(1)
before = shared_settings()
import jdarknet as jd
net = jd.load_cfg("det.cfg")
data = jd.open_dataset(net, "det.data")
jd.train(net, data, callbacks=[lambda progress: True])
run = jd.train(net, data, "backup/det_last.weights")
jd.detector(net, run.params, run.state)(["shapes/0000.jpg"])
jd.export(net, run.params, run.state, "det.onnx")
print([name for name, value in shared_settings().items() if value != before[name]])
"""


def test_the_library_prints_nothing_and_changes_no_global(project):
    result = subprocess.run([sys.executable, "-c", GUEST], cwd=project, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[]\n", "")
