import math

import jax
import numpy as np
import optax
import pytest

import jdarknet as jd
from jdarknet.network.variables import with_images_seen

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X, TRUTH = RNG.standard_normal((4, 3), np.float32), RNG.standard_normal((4, 2), np.float32)


def sgdr(i, length, growth):
    start = 0
    while i > start + length:
        start, length = start + length, length * growth
    return 0.1 + 0.9 * (1 + math.cos(math.pi * (i - start) / length)) / 2


POLICIES = {
    "constant": lambda i: 1,
    "step step=4 scale=.5": lambda i: 0.5 ** (i // 4),
    "steps steps=5,9,7 scales=.5,.1,3": lambda i: 1 if i < 5 else 0.5 if i < 9 else 0.15,
    "exp gamma=.9": lambda i: 0.9**i,
    "poly": lambda i: (1 - i / 20) ** 2,
    "sigmoid gamma=.5 step=10": lambda i: 1 / (1 + math.exp(0.5 * (i - 10))),
    "sgdr sgdr_cycle=5 learning_rate_min=.01": lambda i: sgdr(i, 5, 2),
    "sgdr sgdr_cycle=5 sgdr_mult=1 learning_rate_min=.01": lambda i: sgdr(i, 5, 1),
}


@pytest.mark.parametrize("policy", POLICIES)
def test_policies(cfg, policy):
    rate = jd.schedule(cfg(f"[net] inputs=1 learning_rate=.1 burn_in=3 power=2 max_batches=20 policy={policy} [empty]"))
    expected = [0.1 * ((i / 3) ** 2 if i < 3 else POLICIES[policy](i)) for i in range(1, 21)]
    np.testing.assert_allclose(jax.vmap(rate)(np.arange(1, 21)), expected, rtol=1e-5, atol=1e-9)


def test_random_policy(cfg):
    rates = jax.vmap(jd.schedule(cfg("[net] inputs=1 learning_rate=1 power=2 policy=random [empty]")))(np.arange(4000))
    assert float(rates.mean()) == pytest.approx(1 / 3, abs=0.02)


def trained(net, steps, seen=0, x=X, truth=TRUTH, **options):
    params, state = jd.init(net, KEY)
    run = jd.start_training(net, params, with_images_seen(state, seen), **options)
    for _ in range(steps):
        run, metrics = jd.train_step(net, run, x, truth, KEY)
    return jax.device_get((params, run, metrics))


@pytest.mark.parametrize(("dialect", "first"), [("pjreddie", 1), ("alexeyab", 6)])
def test_adam(cfg, dialect, first):
    net = cfg(
        "[net] inputs=3 batch=4 subdivisions=2 adam=1 learning_rate=.1 decay=.2 eps=.5 "
        "[conn] output=2 activation=linear [cost]",
        dialect=dialect,
    )
    before, run, _ = trained(net, 3, seen=20)
    w, inputs = (
        np.vstack([before["000_connected"][name] for name in ("weights", "biases")]),
        np.hstack([X, np.ones((4, 1))]),
    )
    m = v = 0
    for t in range(first, first + 3):
        u = inputs.T @ (TRUTH - inputs @ w) - 0.2 * 4 * w
        m, v = 0.9 * m + 0.1 * u, 0.999 * v + 0.001 * u * u
        w = w + 0.1 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 0.5)
    np.testing.assert_allclose(
        np.vstack([run.params["000_connected"][name] for name in ("weights", "biases")]), w, atol=2e-5
    )


THREE = (
    "[net] inputs=3 batch=4 learning_rate=.1 momentum=0 decay={} [conn] output=3 batch_normalize=1 "
    "[conn] output=3 {} [conn] output=2 [cost]"
)


def moved(before, run):
    return [not np.array_equal(before[name]["weights"], run.params[name]["weights"]) for name in before]


@pytest.mark.parametrize(
    ("key", "steps", "expected"),
    [
        ("stopbackward=1", 2, [False, False, True]),
        ("stopbackward=3", 2, [False, False, True]),
        ("stopbackward=3", 3, [True, True, True]),
        ("onlyforward=1", 1, [False, False, True]),
        ("learning_rate=0", 1, [True, False, True]),
        ("dont_update=2", 2, [True, False, True]),
        ("dont_update=2", 3, [True, True, True]),
    ],
)
def test_freezing(cfg, key, steps, expected):
    assert moved(*trained(cfg(THREE.format(0, key)), steps)[:2]) == expected


@pytest.mark.parametrize(("dialect", "alive"), [("pjreddie", True), ("alexeyab", False)])
def test_frozen_layers_by_dialect(cfg, dialect, alive):
    before, run, _ = trained(cfg(THREE.format(0.5, "stopbackward=1"), dialect=dialect), 1)
    np.testing.assert_allclose(
        run.params["000_connected"]["weights"], before["000_connected"]["weights"] * (0.95 if alive else 1), rtol=1e-6
    )
    assert run.state["000_connected"]["rolling_mean"].any() == alive


def test_clip_and_flipped_share(cfg):
    net = cfg("[net] inputs=3 batch=4 learning_rate=2 [conv] filters=2 binary=1 clip=.3 activation=linear [cost]")
    before, run, metrics = trained(net, 1)
    old, new = before["000_convolutional"]["weights"], run.params["000_convolutional"]["weights"]
    assert abs(new).max() == pytest.approx(0.3)
    assert 0 < metrics["flipped"] == pytest.approx(((old > 0) != (new > 0)).mean())


def test_ema_starts_halfway_and_replaces_the_weights(cfg):
    text = "[net] inputs=3 batch=4 learning_rate=.1 momentum=0 max_batches=2004 {} [conn] output=2 [cost]"
    plain = [
        trained(cfg(text.format("")), steps, seen=4 * 1001)[1].params["000_connected"]["weights"] for steps in (1, 2, 3)
    ]
    run = trained(cfg(text.format("ema_alpha=.5")), 3, seen=4 * 1001)[1]
    np.testing.assert_allclose(
        run.params["000_connected"]["weights"], plain[0] / 4 + plain[1] / 4 + plain[2] / 2, rtol=1e-5
    )


def test_any_optax_transformation_and_one_trace(cfg):
    traces = []
    counting = optax.stateless(lambda updates, params: traces.append(1) or updates)
    net = cfg("[net] inputs=3 batch=4 [conn] output=2 activation=linear [cost]")
    before, run, _ = trained(net, 5, tx=optax.chain(counting, optax.sgd(0.3)))
    w, b = (before["000_connected"][name] for name in ("weights", "biases"))
    for _ in range(5):
        error = (X @ w + b - TRUTH) / 4
        w, b = w - 0.3 * X.T @ error, b - 0.3 * error.sum(0)
    np.testing.assert_allclose(run.params["000_connected"]["weights"], w, atol=1e-5)
    assert len(traces) == 1
    assert jd.images_seen(run.state) == 20


DEEP = "[net] width=6 height=6 channels=3 batch=4 subdivisions=2 learning_rate=.05 {} " + (
    "[conv] filters=16 size=3 pad=1 batch_normalize=1 activation=mish [dropout] [conv] filters=16 "
    "[shortcut] from=0 [maxpool] stride=2 [conn] output=2 [softmax]"
)


@pytest.mark.parametrize(("setting", "tolerance"), [("remat=1", 1e-4), ("precision=bfloat16", 0.1)])
def test_remat_and_bfloat16_keep_the_update(cfg, setting, tolerance):
    data = {"x": RNG.random((4, 6, 6, 3), np.float32), "truth": np.eye(2, dtype=np.float32)[[0, 1, 1, 0]]}
    (before, plain, _), (_, run, metrics) = (trained(cfg(DEEP.format(each)), 1, **data) for each in ("", setting))
    assert metrics["loss"].dtype == np.float32
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(run.params))
    error, update = (optax.tree.norm(optax.tree.sub(plain.params, other)) for other in (run.params, before))
    assert error < tolerance * update
    assert error > 0 or setting == "remat=1"


def test_remat_saves_memory(cfg):
    def scratch(setting):
        net = cfg(
            f"[net] width=32 height=32 channels=16 {setting} {'[conv] filters=16 batch_normalize=1 ' * 99} [cost]"
        )
        (params, state), x = jd.init(net, KEY), np.zeros((8, 32, 32, 16), np.float32)
        gradient = jax.jit(jax.grad(lambda params, x: jd.loss(net, params, state, x, x)[0]))
        return gradient.lower(params, x).compile().memory_analysis().temp_size_in_bytes

    assert scratch("remat=1") < scratch("") / 3


def test_the_smallest_subdivisions(cfg):
    net = cfg("[net] inputs=1 batch=2 subdivisions=2 [conn] output=1 batch_normalize=1 activation=logistic [cost]")
    ones = np.ones((2, 1), np.float32)
    assert trained(net, 1, x=ones, truth=ones)[2]["loss"] == pytest.approx((1 - 0.5) ** 2)
