"""DropBlock and coordconv, against their rules written out in NumPy."""

import jax
import numpy as np
import pytest

import jdarknet as jd
from jdarknet.network.variables import with_images_seen

KEY = jax.random.key(0)


def dropped_by_the_rule(rng, maps, side, probability, size):
    """Every position draws, and the lowest draw under probability/size² marks the corner of a square."""
    masks, last = np.zeros((maps, side, side), bool), side - size
    for mask, draws in zip(masks, rng.random(masks.shape)):
        if draws.min() < probability / size**2:
            top, left = (min(n - last if n > last else n, last) for n in divmod(draws.argmin(), side))
            mask[top : top + size, left : left + size] = True
    return masks


@pytest.mark.parametrize(("probability", "size"), [(0.1, 3), (0.3, 5), (0.01, 1)])
def test_dropblock_drops_each_place_as_often_as_the_rule(probability, size):
    x = np.ones((50, 8, 8, 200), np.float32)
    y, pullback = jax.vjp(lambda x: jd.ops.dropblock(x, KEY, probability, size), x)
    dropped, expected = np.asarray(y == 0), dropped_by_the_rule(np.random.default_rng(0), 10_000, 8, probability, size)
    np.testing.assert_allclose(dropped.mean((0, 3)), expected.mean(0), atol=0.025)  # 3.5 deviations at the most
    np.testing.assert_allclose(dropped.mean(), expected.mean(), rtol=0.05)
    assert set(dropped.sum((1, 2)).ravel()) == {0, size**2}
    np.testing.assert_allclose(np.mean(y, (1, 2, 3)), 1, rtol=1e-4)
    np.testing.assert_allclose(pullback(x)[0], y, rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "iteration", "side"),
    [("", 90, 7), ("dropblock_size_abs=4", 90, 4), ("dropblock_size_rel=.6", 90, 6), ("", 50, 4), ("", 0, 0)],
)
def test_dropblock_grows_with_training(cfg, keys, iteration, side):
    net = cfg(f"[net] width=12 height=10 channels=32 max_batches=100 [dropout] dropblock=1 probability=.3 {keys}")
    (params, state), x = jd.init(net, KEY), np.ones((1, 10, 12, 32), np.float32)
    (y,), _ = jd.apply(net, params, with_images_seen(state, iteration), x, train=True, key=KEY)
    assert np.count_nonzero(y == 0, (1, 2)).max() == side**2
    np.testing.assert_array_equal(jd.apply(net, params, state, x)[0][0], x)


@pytest.mark.parametrize("filters", [2, 5])
def test_coordconv(cfg, tmp_path, filters):
    text = f"[net] width=4 height=6 channels=3 [conv] filters={filters} activation=leaky"
    plain, net = cfg(text), cfg(f"{text} coordconv=1")
    (params, state), x = jd.init(net, KEY), np.random.default_rng(0).random((2, 6, 4, 3), np.float32)
    expected = np.array(jd.apply(plain, params, state, x)[0][0])
    for row, column in np.ndindex(6, 4):
        across, down = 2 * column / 4 - 1, 2 * row / 6 - 1
        expected[:, row, column, :3] = [across, down, np.hypot(across, down)][:filters]
    np.testing.assert_allclose(jd.predictor(net, params, state)(x)[0], expected, atol=1e-6)
    gradient = jax.grad(lambda params: jd.apply(net, params, state, x, train=True)[0][0].sum())(params)
    assert list(gradient["000_convolutional"]["biases"] != 0) == [channel > 2 for channel in range(filters)]
    assert jd.export(net, params, state, tmp_path / "net.onnx") < 1e-5
