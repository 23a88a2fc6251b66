import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.ops.fusion import fused


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def small_network(x, weights):
    y = jd.ops.conv(x, weights, stride=2, padding=1)
    return jd.ops.maxpool(jnp.tanh(y), 2, 2)


def both_ways(function, *arguments):
    """Through the kernels, and through the plain operations."""
    actual = jax.jit(function)(*arguments)
    with jd.ops.lowering_for("plain"):
        expected = jax.jit(function)(*arguments)
    for ours, plain in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(ours, plain, atol=2e-5 * np.abs(plain).max())


X, WEIGHTS = normal(2, 9, 8, 5), normal(3, 3, 5, 6, seed=1) / 6


@pytest.mark.parametrize("wrap", [lambda f: f, fused], ids=["op by op", "fused"])
def test_derivatives_of_every_order(wrap):
    def cost(x, weights):
        return (wrap(small_network)(x, weights) ** 2).sum()

    def steepness(x, weights):
        return sum((each**2).sum() for each in jax.grad(cost, (0, 1))(x, weights))

    both_ways(jax.grad(steepness, (0, 1)), X, WEIGHTS)
    both_ways(lambda *primals: jax.jvp(jax.grad(cost, (0, 1)), primals, primals), X, WEIGHTS)


def test_gradients_run_in_kernels_too():
    slope = jax.grad(lambda x, weights: small_network(x, weights).sum(), (0, 1))
    curvature = jax.grad(lambda *primals: sum((each**2).sum() for each in slope(*primals)), (0, 1))
    text = jax.jit(curvature).lower(X, WEIGHTS).as_text()
    assert "jdarknet_DirectGradient" in text
    assert "stablehlo.convolution" not in text


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (2, 4)])
@pytest.mark.parametrize("wrap", [lambda f: f, fused], ids=["op by op", "fused"])
def test_vmap(axes, wrap):
    def everything(x, weights):
        y, pullback = jax.vjp(small_network, x, weights)
        return y, pullback(y), jd.ops.batch_norm(x, weights[0, 0, :, 0], weights[1, 1, :, 0], "leaky")

    stacked = [a if axis is None else np.stack([a, -a, a * a], axis) for a, axis in zip((X, WEIGHTS), axes)]
    both_ways(jax.vmap(wrap(everything), axes), *stacked)


def test_only_float32_on_this_cpu_gets_kernels():
    function = jax.jit(fused(small_network))
    assert "jdarknet_Chain" in function.lower(X, WEIGHTS).as_text()
    with jd.ops.lowering_for("plain"):
        plain = function.lower(X, WEIGHTS).as_text()
    others = [
        plain,
        function.lower(X.astype(jnp.bfloat16), WEIGHTS).as_text(),
        function.trace(X, WEIGHTS).lower(lowering_platforms=("cuda",)).as_text(),
        jax.export.export(function)(X, WEIGHTS).mlir_module(),
        jax.export.export(function, platforms=("cpu", "cuda"))(X, WEIGHTS).mlir_module(),
    ]
    for text in others:
        assert "stablehlo.convolution" in text
        assert "custom_call" not in text


def test_precision_is_that_of_the_trace():
    def exact(x, weights):
        with jax.default_matmul_precision("highest"):
            return jd.ops.conv(x, weights)

    with jax.default_matmul_precision("default"):
        assert "HIGHEST" in jax.jit(exact).trace(X, WEIGHTS).lower(lowering_platforms=("cuda",)).as_text()


def test_eagerly_and_with_jit_disabled():
    expected = jax.jit(small_network)(X, WEIGHTS)
    with jax.disable_jit():
        np.testing.assert_allclose(fused(small_network)(X, WEIGHTS), expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(0, 4, 4, 5), (2, 2, 4, 5)], ids=["no images", "no outputs"])
def test_empty_results(shape):
    assert jd.ops.conv(np.zeros(shape, np.float32), WEIGHTS).shape == (shape[0], shape[1] - 2, 2, 6)


MESH = """
import jax, numpy as np, jdarknet as jd
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 4)
mesh, normal = Mesh(jax.devices(), "batch"), np.random.default_rng(0).standard_normal
x, w = normal((8, 10, 10, 16), np.float32), normal((3, 3, 16, 32), np.float32)

def cost(w, x):
    y, *_ = jd.ops.batch_norm(jd.ops.conv(x, w, padding=1), w[0, 0, 0], w[0, 0, 1], "leaky")
    return (jd.ops.maxpool(y, 2, 2) ** 2).sum()

def same(function, reference, *arguments):
    text = jax.jit(function).lower(*arguments).compile().as_text()
    assert "jdarknet_" in text and "f32[2,10,10,32]" in text, text
    assert "f32[8,10,10,32]" not in text and "all-gather" not in text, text
    with jd.ops.lowering_for("plain"):
        expected = jax.jit(reference)(w, x)
    np.testing.assert_allclose(jax.jit(function)(*arguments), expected, atol=1e-4 * abs(expected).max())

divided = jax.device_put(x, NamedSharding(mesh, P("batch")))
same(jax.grad(cost), jax.grad(cost), w, divided)
alone = lambda w, x: (jd.ops.maxpool(jd.ops.conv(x, w, padding=1), 2, 2) ** 2).sum()
by_hand = jax.shard_map(jax.grad(alone), mesh=mesh, in_specs=(P(), P("batch")), out_specs=P())
same(by_hand, jax.grad(alone), w, divided)
with jax.set_mesh(jax.make_mesh((4,), ("batch",))):
    explicit = jax.jit(jd.ops.conv)(jax.device_put(x, P("batch")), w)
    whole = jd.ops.conv(x, w)
for y in explicit, whole:
    np.testing.assert_allclose(y, jd.ops.conv(x, w), atol=1e-3)
with jax.set_mesh(mesh):
    same(jax.grad(cost), jax.grad(cost), w, divided)

from jdarknet.layers import Avgpool, Connected, Convolutional, Softmax
layers = [Convolutional(filters=8, size=3, activation="leaky"), Avgpool(), Connected(output=3), Softmax()]
net, truth = jd.Network(jd.Settings(width=10, height=10, channels=16), layers), np.eye(3, dtype="f")[np.arange(8) % 3]
params, state = jd.init(net, jax.random.key(0))
predict = jd.predictor(net, params, state)

def everything(params, x, truth, weight):
    gradient = jax.grad(lambda params: weight * jd.loss(net, params, state, x, truth)[0])(params)
    return gradient, jd.apply(net, params, state, x)[0], predict(x)

specs = {"in_specs": (P(), P("batch"), P("batch"), P()), "out_specs": (P(), P("batch"), P("batch"))}
actual = jax.jit(jax.shard_map(everything, mesh=mesh, **specs))(params, x, truth, 0.25)
for ours, expected in zip(*map(jax.tree.leaves, (actual, everything(params, x, truth, 1.0)))):
    np.testing.assert_allclose(ours, expected, atol=1e-5)
"""


def test_each_device_of_a_mesh_computes_its_share():
    result = subprocess.run([sys.executable, "-c", MESH], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def test_conv_against_numpy():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((2, 9, 8, 64), np.float32), rng.standard_normal((3, 3, 64, 64), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    expected = np.einsum("bhwcij,ijcf->bhwf", windows.astype(float), weights)
    np.testing.assert_allclose(jax.jit(lambda x: jd.ops.conv(x, weights, padding=1))(x), expected, atol=1e-3)
    batched = jax.jit(jax.vmap(lambda image: jd.ops.conv(image[None], weights, padding=1)[0]))
    np.testing.assert_allclose(batched(x), expected, atol=1e-3)


def test_second_derivative_through_a_maxpool():
    x = np.float32([1, 4, 2, 3]).reshape(1, 2, 2, 1)
    slope = jax.grad(lambda x: (jd.ops.maxpool(x, 2, 2) ** 3).sum())
    np.testing.assert_allclose(jax.grad(lambda x: slope(x).sum())(x).ravel(), [0, 24, 0, 0])


def test_channels_must_fit():
    with pytest.raises(ValueError, match="cannot convolve"):
        jd.ops.conv(np.zeros((1, 4, 4, 3)), np.zeros((1, 1, 2, 2)))
