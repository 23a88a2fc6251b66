"""Layers that treat each value alone."""

import functools

import jax.numpy as jnp

from jdarknet import ops
from jdarknet.layers.base import Layer, Scope, activation_key
from jdarknet.layers.dialect import ALEXEYAB
from jdarknet.layers.keys import key
from jdarknet.ops import sharing
from jdarknet.ops.arrays import Floats

_DROPBLOCK_RAMP = 0.85  # the share of training over which the blocks grow to their full size and rate


class Activation(Layer):
    """An activation alone.

    Attributes:
        activation: the function.
    """

    sections = ("activation",)
    takes = "any"

    activation: str = activation_key("linear")

    def __call__(self, scope: Scope, x: Floats) -> Floats:
        return ops.activate(x, self.activation)


class Dropout(Layer):
    """Dropout or DropBlock, in training.

    Attributes:
        probability: the share of values that is dropped; by default 0.5 for pjreddie and 0.2 for AlexeyAB.
        dropblock: drops squares in place of single values. Their size and share grow over 85 % of `max_batches`.
        dropblock_size_abs: the side of a square; 7 if neither size is given.
        dropblock_size_rel: the side as a share of the map's shorter side.
    """

    sections = ("dropout",)
    takes = "any"

    probability: float | None = key(default=None, low=0, high=0.999, training=True)
    dropblock: bool = key(default=False, only=ALEXEYAB)
    dropblock_size_abs: int = key(default=0, low=0, only=ALEXEYAB, training=True)
    dropblock_size_rel: float = key(default=0.0, low=0, only=ALEXEYAB, training=True)

    def __call__(self, scope: Scope, x: Floats) -> Floats:
        probability = scope.dialect.dropout if self.probability is None else self.probability
        if not (scope.train and probability):
            return x
        return sharing.by_sequence(functools.partial(self._dropped, scope, probability), x, scope.steps)

    def _dropped(self, scope: Scope, probability: float, x: Floats) -> Floats:
        if not self.dropblock:
            return ops.dropout(x, scope.random_key(), probability)
        maps = x if x.ndim == 4 else x[:, None, None]
        strength, shorter = jnp.minimum(scope.progress / _DROPBLOCK_RAMP, 1), min(maps.shape[1:3])
        full_size = min(self.dropblock_size_abs, shorter) or self.dropblock_size_rel * shorter or 7
        size = jnp.clip(jnp.floor(full_size * strength), 1, shorter)
        return ops.dropblock(maps, scope.random_key(), probability * strength, size).reshape(x.shape)


class Empty(Layer):
    """The identity."""

    sections = ("empty", "silence")
    only = ALEXEYAB
    takes = "any"

    def __call__(self, scope: Scope, x: Floats) -> Floats:
        return x
