"""Small networks, and the same functions in plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np

import jdarknet as jd
from jdarknet.layers import Avgpool, Connected, Convolutional, Maxpool, Softmax

KEY = jax.random.key(0)
X = np.random.default_rng(0).random((4, 6, 6, 3), np.float32)
TRUTH = np.eye(3, dtype=np.float32)[[0, 1, 2, 0]]
SETTINGS = jd.Settings(width=6, height=6, channels=3, batch=4, learning_rate=0.1, momentum=0, decay=0)


def classifier(first=None):
    first = first or Convolutional(filters=4, size=3, pad=True, activation="tanh")
    return jd.Network(
        SETTINGS, [first, Maxpool(stride=2), Avgpool(), Connected(output=3, activation="linear"), Softmax()]
    )


def convolve(x, weights):
    return jax.lax.conv_general_dilated(x, weights, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def logits(params, x, activation=jnp.tanh):
    first, last = params.values()
    y = activation(convolve(x, first["weights"]) + first["biases"][None, None, None])
    pooled = y.reshape(len(y), 3, 2, 3, 2, -1).max((2, 4)).mean((1, 2))
    return pooled @ last["weights"] + last["biases"][None]


def cross_entropy(params, x, truth, activation=jnp.tanh):
    return -(truth * jax.nn.log_softmax(logits(params, x, activation))).sum(1).mean()


def assert_close(actual, expected, share=1e-4):
    """Each array, to a share of its largest magnitude."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=share * np.abs(theirs).max(), rtol=0)
