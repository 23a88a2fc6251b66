"""A new layer, squeeze and excitation, used from a cfg. Run this to train it, or give it to any command:

jdarknet summary scripts/own_layer.cfg -import scripts/own_layer.py
"""

from __future__ import annotations

from pathlib import Path

import jax

import jdarknet as jd
from jdarknet.layers import Layer, Slot, activation_key, key


class Excite(Layer):
    """Weighs each channel by a small network of all the channels' means."""

    sections = ("excite",)

    hidden: int = key(default=4, low=1)
    activation: str = activation_key("relu")

    def slots(self, dialect, shape):
        channels = shape[-1]
        return {
            "squeeze": Slot((channels, self.hidden), "weight", spread=channels**-0.5),
            "excite": Slot((self.hidden, channels), "weight", spread=self.hidden**-0.5),
        }

    def __call__(self, scope, x):
        summary = jd.ops.activate(x.mean((1, 2)) @ scope["squeeze"], self.activation)
        return x * jax.nn.sigmoid(summary @ scope["excite"])[:, None, None]


def batch(seed, size):
    """Which channel is the brightest?"""
    x = jax.random.uniform(jax.random.key(seed), (size, 8, 8, 3))
    return x, x.mean((1, 2)).argmax(1)


if __name__ == "__main__":
    net = jd.load_cfg(Path(__file__).with_suffix(".cfg"))
    run = jd.start_training(net, *jd.init(net, jax.random.key(0)))
    for iteration in range(1, net.settings.max_batches + 1):
        x, labels = batch(iteration, net.settings.batch)
        run, _ = jd.train_step(net, run, x, jax.nn.one_hot(labels, 3))
    x, labels = batch(0, 1000)
    (probabilities,), _ = jd.apply(net, run.params, run.state, x)
    print(f"accuracy {(probabilities.argmax(1) == labels).mean():.3f}")
