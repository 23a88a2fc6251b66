"""Trains eight seeds of a small network as one compiled program: `vmap` over a `scan` of Darknet iterations."""

import jax

import jdarknet as jd
from jdarknet.layers import Connected, Softmax

layers = [Connected(output=32, activation="leaky"), Connected(output=2, activation="linear"), Softmax()]
net = jd.Network(jd.Settings(inputs=2, batch=64, learning_rate=0.1), layers)


def batch(key, size):
    """Is a point inside the circle?"""
    x = jax.random.uniform(key, (size, 2), minval=-1)
    return x, ((x**2).sum(1) < 0.6).astype(int)


def train(key):
    def step(run, key):
        x, labels = batch(key, net.settings.batch)
        return jd.train_step(net, run, x, jax.nn.one_hot(labels, 2))

    init_key, data_key, test_key = jax.random.split(key, 3)
    run, metrics = jax.lax.scan(step, jd.start_training(net, *jd.init(net, init_key)), jax.random.split(data_key, 500))
    x, labels = batch(test_key, 1000)
    (probabilities,), _ = jd.apply(net, run.params, run.state, x)
    return metrics["loss"][-1], (probabilities.argmax(1) == labels).mean()


for seed, (loss, accuracy) in enumerate(zip(*jax.jit(jax.vmap(train))(jax.random.split(jax.random.key(0), 8)))):
    print(f"seed {seed}: loss {loss:.3f}, accuracy {accuracy:.3f}")
