"""Forward mode and second derivatives, against plain JAX and finite differences."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from absl.testing import parameterized

import jdarknet as jd
from tests import twins
from tests.twins import KEY, TRUTH, X, assert_close

NET = twins.classifier()
IMAGES = "[net] width=6 height=6 channels=3"


def probabilities(params, x):
    return jd.apply(NET, params, jd.init(NET, KEY)[1], x)[0][0]


def plain_probabilities(params, x):
    return jax.nn.softmax(twins.logits(params, x))


class TestAgainstPlainJax(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_jvp(self):
        primals, tangents = (jd.init(NET, KEY)[0], X), (jd.init(NET, jax.random.key(1))[0], 1 - X)
        actual = self.variant(lambda *arrays: jax.jvp(probabilities, *arrays))(primals, tangents)
        assert_close(actual, jax.jvp(plain_probabilities, primals, tangents))

    @chex.variants(with_jit=True, without_jit=True)
    def test_hessian_of_an_output(self):
        params = jd.init(NET, KEY)[0]
        actual = self.variant(jax.hessian(lambda x: probabilities(params, x)[0, 0]))(X[:1])
        assert_close(actual, jax.jit(jax.hessian(lambda x: plain_probabilities(params, x)[0, 0]))(X[:1]))

    @chex.variants(with_jit=True, with_device=True)
    @parameterized.named_parameters(("forward", jax.jacfwd), ("reverse", jax.jacrev))
    def test_second_derivative_of_the_loss(self, outer):
        params, state = jd.init(NET, KEY)
        actual = self.variant(outer(jax.grad(lambda params: jd.loss(NET, params, state, X, TRUTH)[0])))(params)
        assert_close(actual, jax.jit(jax.hessian(twins.cross_entropy))(params, X, TRUTH))


def test_jvp_of_a_predictor():
    params, state = jd.init(NET, KEY)
    actual = jax.jvp(jd.predictor(NET, params, state), (X,), (1 - X,))
    assert_close(actual, jax.jvp(lambda x: plain_probabilities(params, x), (X,), (1 - X,)))


@pytest.mark.parametrize(
    "layers",
    [
        "[conv] filters=6 size=3 batch_normalize=1 activation=mish [conv] filters=6 [yolo] classes=1 anchors=2,2",
        "[conv] filters=7 size=3 activation=elu [region] classes=2 softmax=1 anchors=1,1",
        "[conv] filters=3 activation=swish [shortcut] from=0 [upsample] [local_avgpool] size=2 [l2norm]",
        "[conn] output=4 activation=loggy [logistic]",
        "[conv_lstm] output=2 pad=1 peephole=1",
        "[gru] output=3 [lstm] output=3 [softmax]",
    ],
)
def test_jvp_of_inference_is_its_finite_difference(cfg, layers):
    net = cfg(f"{IMAGES} {layers}")
    params, state = jd.init(net, KEY)
    x = np.stack([X, 1 - X]) if net.is_recurrent else X
    direction, step = np.cos(9 * x), 3e-3

    def output(x):
        return jd.apply(net, params, state, x)[0][0]

    expected = (output(x + step * direction) - output(x - step * direction)) / (2 * step)
    assert_close(jax.jvp(output, (x,), (direction,))[1], expected, share=1e-2)


@pytest.mark.parametrize(("layer", "rule"), [("[conv] xnor=1", "binarize"), ("[conv] batch_normalize=1", "batch_norm")])
@pytest.mark.parametrize("forward", [lambda f: jax.jvp(f, (X,), (X,)), lambda f: jax.jit(jax.jacfwd(f))(X)])
def test_forward_mode_names_a_backward_rule(cfg, layer, rule, forward):
    net = cfg(f"{IMAGES} {layer}")
    params, state = jd.init(net, KEY)
    with pytest.raises(TypeError, match=f"{rule} has only a backward rule"):
        forward(lambda x: jd.apply(net, params, state, x, train=True)[0])


def test_forward_mode_names_the_loss():
    params, state = jd.init(NET, KEY)
    with pytest.raises(TypeError, match=r"jd\.loss has only a backward rule"):
        jax.jvp(lambda x: jd.loss(NET, params, state, x, TRUTH)[0], (X,), (X,))
    with pytest.raises(TypeError, match=r"cost .* has only a backward rule"):
        jax.jvp(lambda x: jd.ops.cost(x, X), (X,), (X,))


def test_an_estimator_closes_over_a_traced_temperature(cfg):
    net = cfg(f"{IMAGES} batch=4 [conv] filters=3 size=3 pad=1 xnor=1 activation=linear [cost]")
    params, state = jd.init(net, KEY)
    x, weights = X - 0.5, params["000_convolutional"]["weights"]

    def annealed(temperature):
        sign = jd.ops.straight_through(jnp.sign, lambda x: 1 - jnp.tanh(x / temperature) ** 2)
        return dataclasses.replace(net, binarizer=jd.ops.Binarizer(inputs=sign))

    @jax.jit
    @chex.assert_max_traces(n=1)
    def gradient(temperature):
        return jax.grad(lambda x: jd.loss(annealed(temperature), params, state, x, X)[0])(x)

    def plain(temperature):
        binary = np.sign(weights) * np.abs(weights).mean((0, 1, 2), keepdims=True)
        of_signs = jax.grad(lambda signs: ((twins.convolve(signs, binary) - X) ** 2).sum() / 2 / len(X))(np.sign(x))
        return of_signs * (1 - np.tanh(x / temperature) ** 2)

    for temperature in 0.25, 2.0:
        assert_close(gradient(temperature), plain(temperature))

    def step(run, temperature):
        return jd.train_step(annealed(temperature), run, x, X)

    _, metrics = jax.lax.scan(step, jd.start_training(net, params, state), jnp.array([2.0, 1.0, 0.5]))
    assert metrics["loss"][-1] < metrics["loss"][0]
