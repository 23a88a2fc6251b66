import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.ops.sweeps import sweep
from tests.guarded import check, host_with, rewritten

SPECIAL = [0, -0.0, 1, -1, 1e-20, -1e-20, 1e30, -1e30, 100, -110, np.inf, -np.inf, np.nan]
X = np.float32([*SPECIAL, *np.linspace(-80, 80, 2001), *np.geomspace(1e-8, 10, 500), *-np.geomspace(1e-8, 10, 500)])

FUNCTIONS = {
    "exp": lambda xp, x: xp.exp(x),
    "expm1": lambda xp, x: xp.expm1(x),
    "log": lambda xp, x: xp.log(x),
    "log1p": lambda xp, x: xp.log1p(x),
    "tanh": lambda xp, x: xp.tanh(x),
    "sqrt": lambda xp, x: xp.sqrt(x),
    "sign": lambda xp, x: xp.sign(x) * abs(xp.floor(x)),
    "powers": lambda xp, x: xp.square(xp.clip(x, -1e3, 1e3) ** 3) * (abs(x) > 1e-3).astype(x.dtype),
    "reciprocal powers": lambda xp, x: xp.clip(abs(x), 1e-3, 1e3) ** -2,
    "rectifiers": lambda xp, x: xp.maximum(0.1 * x, x) + xp.minimum(0, x),
    "maximum with NaN": lambda xp, x: xp.maximum(xp.sqrt(x), xp.where(x > 5, xp.nan, 1)),
    "minimum with NaN": lambda xp, x: xp.minimum(xp.sqrt(x), xp.where(x > 5, xp.nan, 1)),
    "logic": lambda xp, x: xp.where(~(x <= 0) & (x != 1) | (x == -1), x, -x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_primitives_against_numpy(name):
    function = FUNCTIONS[name]
    (actual,), used = rewritten(lambda x: sweep(lambda x: [function(jnp, x)], [x], []), [X[None]], host_with(8))
    with np.errstate(all="ignore"):
        expected = function(np, X.astype(float)).astype(np.float32)
    assert used
    np.testing.assert_allclose(actual[0], expected, rtol=1e-6, atol=1e-37)


def after_a_convolution(function):
    return lambda x, weights: function(jd.ops.conv(x, weights))


ARRAYS = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(2, 3, 5, 7), (1, 1, 7, 64)]]
FUSED = {
    **{name: lambda y, name=name: jd.ops.activate(y, name) for name in jd.ops.ACTIVATIONS if "channels" not in name},
    "softplus": jax.nn.softplus,
    "elu": jax.nn.elu,
    "a gate for each channel": lambda y: jnp.where(np.arange(64)[None, None, None] % 3 == 0, y, jax.nn.sigmoid(y)),
}
LEFT_TO_XLA = {
    "sine": jnp.sin,
    "across channels": lambda y: y / (y * y).sum(3, keepdims=True),
    "a product with a constant": lambda y: y @ jnp.full((64, 64), 0.5),
    "a value that is read twice": lambda y: (y, jnp.tanh(y)),
}


@pytest.mark.parametrize("name", [*FUSED, *LEFT_TO_XLA])
def test_tails(name):
    function = after_a_convolution((FUSED | LEFT_TO_XLA)[name])
    check(function, ARRAYS, host_with(16))
    (link,) = next(each.links for each in rewritten(function, ARRAYS, host_with(16))[1] if hasattr(each, "links"))
    assert bool(link.tail.formula.steps) == (name in FUSED and name != "linear")


@pytest.mark.parametrize("name", [name for name in jd.ops.ACTIVATIONS if "channels" not in name])
def test_batch_norm_goes_back_through_any_activation_in_two_sweeps(name):
    def gradient(x, g):
        return jax.vjp(lambda x: jd.ops.batch_norm(x, np.ones(7, "f"), np.zeros(7, "f"), name)[0], x)[1](g)

    arguments = [ARRAYS[0], np.cos(ARRAYS[0])]
    check(gradient, arguments, host_with(16))
    sweeps = [kernel for kernel in rewritten(gradient, arguments, host_with(16))[1] if len(kernel.maps) == 2]
    assert [kernel.is_summed for kernel in sweeps] == [True, False]


def test_batch_norm_far_from_zero():
    """A variance from plain sums of squares would have no correct digit here."""
    x = 1000 + np.random.default_rng(0).standard_normal((4, 30, 30, 3), np.float32) / 10
    _, mean, variance = jd.ops.batch_norm(x, np.ones(3, np.float32), np.zeros(3, np.float32))
    np.testing.assert_allclose(mean, x.mean((0, 1, 2), float), rtol=1e-6)
    np.testing.assert_allclose(variance, x.var((0, 1, 2), float, ddof=1), rtol=1e-4)
