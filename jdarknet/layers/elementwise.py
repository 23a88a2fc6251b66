"""Layers that treat each value alone."""

from collections.abc import Mapping
from typing import ClassVar

from jdarknet import ops
from jdarknet.layers.base import Layer, Scope, activation_key
from jdarknet.layers.dialect import ALEXEYAB
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array


class Activation(Layer):
    """An activation alone."""

    sections = ("activation",)
    takes = "any"

    activation: str = activation_key("linear")

    def __call__(self, scope: Scope, x: Array) -> Array:
        return ops.activate(x, self.activation)


class Dropout(Layer):
    """Dropout in training. `probability` defaults to 0.5 (pjreddie) or 0.2 (AlexeyAB)."""

    sections = ("dropout",)
    takes = "any"
    inert = ("dropblock_size_rel", "dropblock_size_abs")
    refused_in_training: ClassVar[Mapping[str, str]] = {**Layer.refused_in_training, "dropblock": "0"}

    probability: float | None = key(default=None, low=0, high=0.999, training=True)

    def __call__(self, scope: Scope, x: Array) -> Array:
        probability = scope.dialect.dropout if self.probability is None else self.probability
        return ops.dropout(x, scope.random_key(), probability) if scope.train and probability else x


class Empty(Layer):
    """The identity."""

    sections = ("empty", "silence")
    only = ALEXEYAB
    takes = "any"

    def __call__(self, scope: Scope, x: Array) -> Array:
        return x
