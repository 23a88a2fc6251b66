"""Meshes and contexts, on simulated devices. JAX fixes their number when it starts, so the checks run in a process."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

import jdarknet as jd
from tests import twins
from tests.twins import KEY, TRUTH, X, assert_close

NET = twins.classifier()
NORMALIZED = twins.classifier(jd.layers.Convolutional(filters=4, size=3, pad=True, batch_normalize=True))


def descended(params):
    gradient = jax.grad(twins.cross_entropy)(params, X, TRUTH)
    return jax.tree.map(lambda array, slope: array - 0.1 * slope, params, gradient)


def check_explicit_axes():
    params, state = jax.device_get(jd.init(NET, KEY))
    expected, gradient = jax.device_get((descended(params), jax.grad(twins.cross_entropy)(params, X, TRUTH)))
    probabilities = np.asarray(jax.nn.softmax(twins.logits(params, X)))
    alone, _ = jd.train_step(NORMALIZED, jd.start_training(NORMALIZED, *jd.init(NORMALIZED, KEY)), X, TRUTH)
    with jax.set_mesh(jax.make_mesh((2,), ("batch",))):
        x, truth = jax.device_put((X, TRUTH), P("batch"))
        for (y,) in jd.apply(NET, params, state, x)[0], jd.predictor(NET, params, state)(x):
            assert jax.typeof(y).sharding.spec == P("batch", None)
            assert_close(y, probabilities)
        assert_close(jax.jit(jax.grad(lambda params: jd.loss(NET, params, state, x, truth)[0]))(params), gradient)
        run, _ = jd.train_step(NET, jd.start_training(NET, params, state), x, truth)
        assert_close(run.params, expected)
        run, _ = jd.train_step(NORMALIZED, jd.start_training(NORMALIZED, *jd.init(NORMALIZED, KEY)), x, truth)
        assert_close(run.state, alone.state)


def check_shard_map():
    params, state = jax.device_get(jd.init(NET, KEY))
    mesh, specs = jax.make_mesh((2,), ("batch",)), (P(), P("batch"), P("batch"))
    expected, gradient = jax.device_get((descended(params), jax.grad(twins.cross_entropy)(params, X, TRUTH)))

    def own_gradient(params, x, truth):
        return jax.grad(lambda params: jax.lax.pmean(jd.loss(NET, params, state, x, truth)[0], "batch"))(params)

    def step_of(net):
        def step(run, x, truth):
            return jd.train_step(net, run, x, truth, KEY)[0]

        return jax.jit(jax.shard_map(step, in_specs=specs, out_specs=P()))

    with jax.set_mesh(mesh):
        x, truth = jax.device_put((X, TRUTH), P("batch"))
        assert_close(jax.jit(jax.shard_map(own_gradient, in_specs=specs, out_specs=P()))(params, x, truth), gradient)
        run = step_of(NET)(jd.start_training(NET, params, state), x, truth)
        assert_close(run.params, expected)
        assert jd.images_seen(run.state) == 4
        params, state = jax.device_get(jd.init(NORMALIZED, KEY))
        run = step_of(NORMALIZED)(jd.start_training(NORMALIZED, params, state), x, truth)
    mean = twins.convolve(X, params["000_convolutional"]["weights"]).mean((0, 1, 2))
    assert_close(run.state["000_convolutional"]["rolling_mean"], mean)


def check_devices_drop_different_places():
    net, ones = jd.Network(NET.settings, [jd.layers.Dropout(probability=0.5)]), np.ones_like(X)
    params, state = jd.init(net, KEY)

    def dropped(x):
        return jd.apply(net, params, state, x, train=True, key=KEY)[0][0]

    with jax.set_mesh(jax.make_mesh((2,), ("batch",))):
        y = jax.shard_map(dropped, in_specs=P("batch"), out_specs=P("batch"))(jax.device_put(ones, P("batch")))
    first, second = np.split(np.asarray(y), 2)
    assert 0.4 < (first == second).mean() < 0.6


def check_contexts_reach_a_list_of_images():
    contexts, devices = [], []

    class Witness(jd.layers.Layer):
        sections = ("witness",)

        def __call__(self, scope, x):
            contexts.append((jax.config.jax_default_device, jax.config.jax_default_matmul_precision))
            jax.debug.inspect_array_sharding(x, callback=lambda sharding: devices.extend(sharding.device_set))
            return x

    net = jd.Network(NET.settings, [Witness(), jd.layers.Avgpool()])
    classify, other = jd.classifier(net, *jd.init(net, KEY)), jax.devices()[1]
    classify(list(X))
    with jax.default_device(other), jax.default_matmul_precision("highest"):
        assert_close(np.stack(classify(list(X))), X.mean((1, 2)), share=1e-2)
    assert contexts[-1] == (other, "highest")
    assert devices[-1] == other


def test_on_two_devices():
    checks = "; ".join(f"tests.{name}()" for name in globals() if name.startswith("check_"))
    code = f"import jax; jax.config.update('jax_num_cpu_devices', 2); import {__name__} as tests; {checks}"
    result = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
