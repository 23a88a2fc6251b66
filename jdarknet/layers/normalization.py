"""Normalising layers."""

import jax.numpy as jnp
from jax import lax

from jdarknet import ops
from jdarknet.layers.affine import folded, normalize_batch, statistics_slots
from jdarknet.layers.base import Layer, Scope, Shape, Slot, window_key
from jdarknet.layers.dialect import PJREDDIE, Dialect
from jdarknet.ops.arrays import Array, Floats, Map
from jdarknet.ops.normalization import local_response_norm
from jdarknet.ops.sweeps import per_channel


class Batchnorm(Layer):
    """Batch norm alone. It has a bias in AlexeyAB's dialect only."""

    sections = ("batchnorm",)
    takes = "any"

    def slots(self, dialect: Dialect, *inputs: Shape) -> dict[str, Slot]:
        channels = inputs[0][-1]
        return ({"biases": Slot((channels,), "bias")} if dialect.batchnorm_bias else {}) | statistics_slots(channels)

    def __call__(self, scope: Scope, x: Floats) -> Floats:
        scales = scope["scales"]
        biases = scope["biases"] if scope.dialect.batchnorm_bias else jnp.zeros_like(scales)
        if scope.train:
            return normalize_batch(scope, x, biases)
        scale, shift = folded(scope, biases)
        return x * per_channel(scale, x) + per_channel(shift, x)


class Normalization(Layer):
    """Local response normalisation: x·(kappa + alpha·Σx²)^-beta over `size` neighbouring channels.

    Attributes:
        size: the channels in the sum.
        alpha: multiplies the sum.
        beta: the exponent.
        kappa: is added to the sum.
    """

    sections = ("normalization", "lrn")

    size: int = window_key(5)
    alpha: float = 0.0001
    beta: float = 0.75
    kappa: float = 1.0

    def __call__(self, scope: Scope, x: Map) -> Map:
        return local_response_norm(x, self.size, self.alpha, self.beta, self.kappa)


class L2norm(Layer):
    """Scales the channels at each position to length 1. In training the gradient passes straight through."""

    sections = ("l2norm",)
    only = PJREDDIE
    takes = "any"

    def __call__(self, scope: Scope, x: Floats) -> Floats:
        def normalized(x: Array) -> Array:
            return x * lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-30)

        return ops.straight_through(normalized, name="[l2norm]")(x) if scope.train else normalized(x)
