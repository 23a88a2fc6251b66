"""Layers, activations, costs and estimators from outside the package."""

from __future__ import annotations

import dataclasses
import subprocess
import sys
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
import onnxruntime
import pytest

import jdarknet as jd
from jdarknet.layers import Convolutional, Layer, Loss, Slot, key
from tests import twins
from tests.projects import lines
from tests.twins import KEY, SETTINGS, TRUTH, X, assert_close

IMAGES = "[net] width=6 height=6 channels=3 batch=4 learning_rate=.1 momentum=0 decay=0"


class Blend(Layer):
    sections = ("gated_sum",)

    other: int = key(name="from")
    start: float = key(default=0.5, low=0, high=1)
    kind: Literal["plain", "squared"] = "plain"
    gains: tuple[float, ...] | None = None

    def sources(self):
        return -1, self.other

    def slots(self, dialect, *inputs):
        return {"share": Slot(inputs[0][-1:], "bias", mean=self.start), "calls": Slot((), "statistic")}

    def __call__(self, scope, x, other):
        if scope.train:
            scope["calls"] += 1
        return x + scope["share"] * (other**2 if self.kind == "squared" else other)


class Hinge(Loss):
    sections = ("hinge",)
    takes = "vector"

    def __call__(self, scope, x):
        return x

    def cost(self, scope, y, x):
        return jnp.maximum(1 - scope.truth * y, 0).sum()


BLENDED = f"{IMAGES} [conv] size=3 pad=1 filters=3 activation=linear [activation] activation=tanh "
BLENDED += "[gated_sum] from=0 start=.25 kind=squared gains=1,2 [avgpool] [softmax]"


def blended_logits(params, x):
    y = twins.convolve(x, params["000_convolutional"]["weights"])
    y += params["000_convolutional"]["biases"].reshape(1, 1, 1, -1)
    return (jnp.tanh(y) + params["002_gated_sum"]["share"].reshape(1, 1, 1, -1) * y**2).mean((1, 2))


def test_a_layer_loads_and_saves(cfg, tmp_path):
    net = cfg(BLENDED)
    assert net.layers[2] == Blend(other=0, start=0.25, kind="squared", gains=(1, 2))
    arrays = jd.init(net, KEY)
    jd.save_cfg(net, tmp_path / "again.cfg")
    jd.save_weights(net, *arrays, tmp_path / "again.weights")
    again, *read = jd.load(tmp_path / "again.cfg", tmp_path / "again.weights")
    assert again == net
    assert_close(read, arrays, share=0)


def test_a_layer_trains(cfg):
    net = cfg(BLENDED)
    params, state = jd.init(net, KEY)
    gradient = jax.grad(lambda params: -(TRUTH * jax.nn.log_softmax(blended_logits(params, X))).sum(1).mean())(params)
    run, _ = jd.train_step(net, jd.start_training(net, params, state), X, TRUTH)
    assert_close(run.params, jax.tree.map(lambda array, slope: array - 0.1 * slope, params, gradient))
    assert run.state["002_gated_sum"]["calls"] == 1


def test_a_layer_predicts_and_exports(cfg, tmp_path):
    net = cfg(BLENDED)
    params, state = jd.init(net, KEY)
    expected = jax.nn.softmax(blended_logits(params, X))
    assert_close(jd.predictor(net, params, state)(X), expected)
    jd.export(net, params, state, tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    assert_close(session.run(None, {"images": X.transpose(0, 3, 1, 2)}), expected)


FORMULAS = {
    "waves": lambda x: jnp.sin(x) * jnp.cos(x) + jnp.arctan(x),
    "exact_gelu": lambda x: jax.nn.gelu(x, approximate=False) + jax.lax.erf(x),
    "soft": lambda x: jax.nn.softplus(x) + jax.nn.elu(x) * jnp.sign(x),
    "mirrored": lambda x: x[:, ::-1, :, ::-1] - x.min((1, 2), keepdims=True),
    "product": lambda x: (x.reshape(-1, 3) @ jnp.full((3, 3), 0.5)).reshape(x.shape),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_common_operations_export(name, tmp_path):
    class Formula(Layer):
        sections = ("formula",)

        def __call__(self, scope, x):
            return FORMULAS[name](x - 0.5)

    net = jd.Network(SETTINGS, [Formula()])
    jd.export(net, *jd.init(net, KEY), tmp_path / "net.onnx")
    (y,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"images": X.transpose(0, 3, 1, 2)})
    assert_close(y, FORMULAS[name](jnp.asarray(X) - 0.5).transpose(0, 3, 1, 2).reshape(len(X), -1))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("from=0 start=2", r"net.cfg:\d+: start must be at most 1"),
        ("from=0 kind=cubed", "unknown kind 'cubed'"),
        ("from=0 strat=1", "did you mean start"),
        ("start=1", "needs from="),
    ],
)
def test_a_layers_keys_are_checked(cfg, line, message):
    with pytest.raises(jd.DarknetError, match=message):
        cfg(f"{IMAGES} [activation] [gated_sum] {line}")


def test_a_subclass_never_loads_as_its_parent(tmp_path):
    class Unnamed(Convolutional):
        def __call__(self, scope, x):
            return -super().__call__(scope, x)

    class Negated(Unnamed):
        sections = ("negated",)

    with pytest.raises(jd.DarknetError, match="would load again as Convolutional"):
        jd.save_cfg(jd.Network(SETTINGS, [Unnamed()]), tmp_path / "net.cfg")
    assert not (tmp_path / "net.cfg").exists()
    jd.save_cfg(jd.Network(SETTINGS, [Negated(filters=2)]), tmp_path / "net.cfg")
    assert jd.load_cfg(tmp_path / "net.cfg").layers == (Negated(filters=2),)


def test_a_run_does_not_record_a_subclass_as_its_parent(tmp_path):
    class Unnamed(Convolutional):
        pass

    net = twins.classifier(Unnamed()).with_settings(max_batches=1)
    jd.train(net, lambda _: (X, TRUTH), backup=tmp_path)
    with pytest.raises(jd.DarknetError, match=r"unknown section .*Unnamed"):
        jd.load_cfg(tmp_path / "net_run/net.cfg")


def test_a_subclass_changes_defaults_and_keeps_their_limits():
    class Wide(Convolutional):
        sections = ("wide",)
        size = 3
        activation: str = "relu"

    assert (Wide().size, Wide().activation, Convolutional().size) == (3, "relu", 1)
    for wrong in {"size": 0}, {"activation": "rleu"}:
        with pytest.raises(jd.DarknetError, match=next(iter(wrong))):
            Wide(**wrong)


@pytest.mark.parametrize("value", [{"number": None}, {"number": float("inf")}, {"words": ("a,b",)}, {"words": ("a#",)}])
def test_what_would_not_read_back_is_not_saved(value, tmp_path):
    class Odd(Layer):
        sections = ("odd",)
        number: float | None = 1.0
        words: tuple[str, ...] = ("a",)

    with pytest.raises(jd.DarknetError, match="a cfg cannot hold"):
        jd.save_cfg(jd.Network(SETTINGS, [Odd(**value)]), tmp_path / "net.cfg")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"takes": "vectors"}, "`takes` is"),
        ({"__annotations__": {"shape": int}}, "has a `shape` already"),
        ({"__annotations__": {"origin": int}}, "has a `origin` already"),
        ({"slots": lambda *_: {"w": Slot((3,), "weights")}}, "cannot be 'weights'"),
        ({"__call__": lambda self, scope, x: scope.__setitem__("w", x)}, "'w' cannot be assigned to"),
    ],
)
def test_a_mistaken_layer_is_told_why(members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        net = jd.Network(SETTINGS, [type("Mistaken", (Layer,), {"sections": ("mistaken",), **members})()])
        jd.apply(net, *jd.init(net, KEY), X)


def test_a_layer_gets_jax_arrays_and_fresh_keys():
    class Table(Layer):
        sections = ("table",)

        def slots(self, dialect, shape):
            return {"entries": Slot((4,), "weight", spread=1)}

        def __call__(self, scope, x):
            if scope.train:
                return jax.random.normal(scope.random_key(), x.shape) - jax.random.normal(scope.random_key(), x.shape)
            return scope["entries"].at[0].set(0)[(4 * x).astype(int)]

    net = jd.Network(SETTINGS, [Table()])
    params, state = jd.init(net, KEY)
    entries = params["000_table"]["entries"].at[0].set(0)
    assert_close(jd.predictor(net, params, state)(X), entries[(4 * X).astype(int)])
    assert jd.apply(net, params, state, X, train=True, key=KEY)[0][0].var() == pytest.approx(2, rel=0.2)


def test_darknets_names_cannot_be_taken():
    with pytest.raises(TypeError, match="one of Darknet's sections"):
        type("Mine", (Layer,), {"sections": ("conv",), "__module__": __name__})
    with pytest.raises(ValueError, match="built in"):
        jd.ops.register_activation("leaky", jnp.abs)


def test_a_loss_layer(cfg):
    net, signs = cfg(f"{IMAGES} [avgpool] [hinge]"), 2 * TRUTH - 1
    actual = jax.value_and_grad(lambda x: jd.loss(net, *jd.init(net, KEY), x, signs)[0])(3 * X)
    assert_close(actual, jax.value_and_grad(lambda x: jnp.maximum(1 - signs * x.mean((1, 2)), 0).sum() / 4)(3 * X))


def test_an_activation_and_its_redefinition():
    for function in jax.nn.soft_sign, jnp.sin:
        jd.ops.register_activation("mine", function)
        net = twins.classifier(Convolutional(filters=4, size=3, pad=True, activation="mine"))
        params, state = jd.init(net, KEY)
        assert_close(jd.predictor(net, params, state)(X), jax.nn.softmax(twins.logits(params, X, function)))
        gradient, _ = jax.grad(jd.loss, 1, has_aux=True)(net, params, state, X, TRUTH)
        assert_close(gradient, jax.grad(twins.cross_entropy)(params, X, TRUTH, function))


def test_a_cost(cfg):
    jd.ops.register_cost("quartic", lambda x, truth: (x - truth) ** 4)
    net = cfg(f"{IMAGES} [cost] type=quartic scale=2")
    value, gradient = jax.value_and_grad(lambda x: jd.loss(net, *jd.init(net, KEY), x, X / 2)[0])(X)
    assert_close([value, gradient], [((X / 2) ** 4).sum() / 4, 2 * (X / 2) ** 3])


def swish_sign(x):
    sigma = jax.nn.sigmoid(5 * x)
    return 2 * sigma * (1 + 5 * x * (1 - sigma)) - 1


ESTIMATED = {  # the smooth functions whose derivatives stand in for the sign's
    "straight_through": lambda x: jnp.clip(x, -1, 1),
    "identity": lambda x: x,
    "approx_sign": lambda x: jnp.where(abs(x) < 1, 2 * x - x * abs(x), jnp.sign(x)),
    "swish_sign": swish_sign,
    "own": jnp.tanh,
}


@pytest.mark.parametrize("name", ESTIMATED)
def test_an_estimator(cfg, name):
    jd.ops.register_estimator("own", lambda x: 1 - jnp.tanh(x) ** 2)
    net = cfg(f"{IMAGES} [conv] size=3 pad=1 filters=3 xnor=1 activation=linear estimator={name} [cost]")
    net = dataclasses.replace(net, layers=[dataclasses.replace(net.layers[0], weight_estimator=name), net.layers[1]])
    (params, state), x = jd.init(net, KEY), 4 * X - 2

    def estimated(array, value):
        return ESTIMATED[name](array) + jax.lax.stop_gradient(value - ESTIMATED[name](array))

    def plain(params, x):
        weights, biases = (params["000_convolutional"][name] for name in ("weights", "biases"))
        binary = estimated(weights, jnp.sign(weights) * abs(weights).mean((0, 1, 2), keepdims=True))
        y = twins.convolve(estimated(x, jnp.sign(x)), binary) + biases.reshape(1, 1, 1, -1)
        return ((y - X) ** 2).sum() / 2 / len(X)

    actual, _ = jax.grad(jd.loss, (1, 3), has_aux=True)(net, params, state, x, X)
    assert_close(actual, jax.jit(jax.grad(plain, (0, 1)))(params, x))


def test_a_cfg_alone_runs_no_code():
    scripts = Path(__file__).parents[1] / "scripts"
    command = [sys.executable, "-m", "jdarknet", "summary", "own_layer.cfg"]
    refused = subprocess.run(command, cwd=scripts, capture_output=True, text=True)
    assert "unknown section [excite]" in refused.stderr
    assert "-import MODULE" in refused.stderr
    assert " excite " in subprocess.check_output([*command, "-import", "own_layer.py"], cwd=scripts, text=True)


def test_a_sweep_chooses_among_imported_names(jdarknet, project, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text("import jdarknet as jd\njd.ops.register_activation('nothing', lambda x: 0 * x)\n")
    jdarknet("sweep cls.data cls.cfg -import mine.py -grid 0.activation=leaky/nothing")
    rows = [row.split(",") for row in Path("sweep/summary.csv").read_text().splitlines()[1:]]
    assert [(row[0], row[2], row[-1]) for row in rows] == [
        ("0.activation=leaky", "1.0000", "yes"),
        ("0.activation=nothing", "0.5000", ""),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("x = 1\nx / 0\n", "broken.py:2: ZeroDivisionError"), ("def (\n", "broken.py:1: SyntaxError")],
)
def test_a_module_that_fails_is_named(jdarknet, text, message, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("broken.py").write_text(text)
    Path("net.cfg").write_text(lines(f"{IMAGES} [avgpool]"))
    assert message in jdarknet("summary net.cfg -import broken.py", status=1)
