"""What follows every product of weights and inputs: batch norm, or just a bias."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp

from jdarknet import ops
from jdarknet.layers.base import Layer, Scope, Slot
from jdarknet.ops.arrays import Array
from jdarknet.ops.normalization import EPSILON
from jdarknet.ops.sweeps import per_channel

ROLLING_BATCHES = 100  # Darknet gives each batch a weight of 0.01 in the rolling statistics


def statistics_slots(channels: int) -> dict[str, Slot]:
    return {
        "scales": Slot((channels,), "bias", mean=1),
        "rolling_mean": Slot((channels,), "statistic"),
        "rolling_variance": Slot((channels,), "statistic", mean=1),
        "rolling_batches": Slot((), "counter"),
    }


def normalize_batch(scope: Scope, x: Array, biases: Array, activation: str = "linear") -> Array:
    """Batch norm in training. Fresh statistics are a plain average until they hold 100 batches."""
    y, mean, variance = ops.batch_norm(x, scope["scales"], biases, activation)
    batches = scope["rolling_batches"] = jnp.minimum(scope["rolling_batches"] + 1, ROLLING_BATCHES)
    for name, value in ("rolling_mean", mean), ("rolling_variance", variance):
        scope[name] += (jax.lax.stop_gradient(value) - scope[name]) / batches
    return y


def folded(scope: Scope | Mapping[str, Array], biases: Array) -> tuple[Array, Array]:
    """Batch norm at inference, as a scale and a shift."""
    scale = scope["scales"] / (scope["rolling_variance"] + EPSILON) ** 0.5
    return scale, biases - scope["rolling_mean"] * scale


class Affine(Layer):
    """A layer whose weights have the output channel as their last axis.

    Attributes:
        batch_normalize: normalises each channel before the bias: by the batch in training, else by rolling statistics.
    """

    batch_normalize: bool = False

    def affine(self, scope: Scope, product: Callable[[Array], Array], weights: Array, activation: str) -> Array:
        """`product(weights)`, normalised, biased and activated. Inference folds the normalising into the weights."""
        biases = scope["biases"]
        if self.batch_normalize and scope.train:
            return normalize_batch(scope, product(weights), biases, activation)
        if self.batch_normalize:
            scale, biases = folded(scope, biases)
            weights = weights * per_channel(scale, weights)
        y = product(weights)
        return ops.activate(y + per_channel(biases, y), activation)

    def from_sums(self, scope: Scope, sums: Array, units: Array, activation: str) -> Array:
        """Likewise at inference, from whole-number sums and what 1 is worth in each filter."""
        scale, shift = folded(scope, scope["biases"]) if self.batch_normalize else (1, scope["biases"])
        return ops.activate(sums * per_channel(units * scale, sums) + per_channel(shift, sums), activation)
