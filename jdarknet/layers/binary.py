"""The keys that make a convolutional or connected layer binary, and its two ways of running."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
import numpy as np

from jdarknet import ops
from jdarknet.layers.affine import Affine
from jdarknet.layers.base import Scope
from jdarknet.layers.keys import key
from jdarknet.ops import binary
from jdarknet.ops.arrays import Array, Floats
from jdarknet.ops.binary import ESTIMATORS
from jdarknet.ops.windows import Window


class Binarizable(Affine):
    """A product of weights and inputs, of which either may be reduced to signs.

    Attributes:
        binary: weights become ±α, their filter's mean magnitude.
        xnor: as `binary`, and inputs become ±1.
        input_scaling: with `xnor`, scales outputs by the mean input magnitude under the window: XNOR-Net's K.
        estimator: what stands in for the derivative of the inputs' sign.
        weight_estimator: likewise for the weights' sign.
    """

    binary: bool = False
    xnor: bool = False
    input_scaling: bool = False
    estimator: str = key(default="straight_through", choices=ESTIMATORS, training=True)
    weight_estimator: str = key(default="identity", choices=ESTIMATORS, training=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.input_scaling and not self.xnor:
            raise self.fault("input_scaling needs xnor=1", "input_scaling")

    @property
    def takes_signs(self) -> bool:
        return self.xnor

    def in_floats(self) -> Self:
        keys = "binary", "xnor", "input_scaling", "estimator", "weight_estimator"
        return dataclasses.replace(self, **{name: self.keys()[name].default for name in keys})

    def guard(self, scope: Scope, x: Floats) -> Floats:
        # Darknet masks the whole delta of an xnor layer's input, with what routes and shortcuts have added to it.
        is_darknets = scope.binarizer.inputs is ops.binarize and self.estimator == "straight_through"
        return binary.mask_gradient(x) if self.xnor and is_darknets else x

    def _binarizer(self, scope: Scope) -> ops.Binarizer:
        """The layer's estimators serve wherever the network has no function of its own."""
        inputs, weights = scope.binarizer
        if inputs is ops.binarize:
            inputs = functools.partial(ops.binarize, estimator=self.estimator)
        if weights is ops.binarize_weights:
            weights = functools.partial(ops.binarize_weights, estimator=self.weight_estimator)
        return ops.Binarizer(inputs, weights)

    def weighted(
        self,
        scope: Scope,
        x: Array,
        product: Callable[[Array, Array], Array],
        activation: str,
        window: Window,
        groups: int = 1,
    ) -> Array:
        """The layer's output, for a map x and the `product(x, weights)` that the window describes."""
        weights = scope["weights"]
        magnitude = _input_magnitude(x, window, groups, weights.shape[-1]) if self.input_scaling else None

        def scaled(y: Array) -> Array:
            return y if magnitude is None else y * magnitude

        if self.xnor and not scope.train and scope.binarizer == ops.Binarizer():
            # Whole-number sums, scaled afterwards: both ways then agree even on a sum of exactly 0.
            alpha = binary.filter_magnitudes(weights)
            filters = weights.reshape(*window.size, -1, weights.shape[-1])
            y = binary.sign_conv(x, filters, window, groups, scope.packed, self.estimator)
            return self.from_sums(scope, scaled(y), alpha, activation)
        if self.xnor:
            x = self._binarizer(scope).inputs(x)
        if self.xnor or self.binary:
            weights = self._binarizer(scope).weights(weights)
        return self.affine(scope, lambda weights: scaled(product(x, weights)), weights, activation)


def _input_magnitude(x: Array, window: Window, groups: int, filters: int) -> Array:
    magnitude = abs(x).reshape(*x.shape[:3], groups, -1).mean(-1) if groups > 1 else abs(x).mean(-1, keepdims=True)
    box = np.full((*window.size, 1, groups), 1 / len(window.taps), np.float32)
    padding = window.padding[0][0], window.padding[1][0]
    mean = ops.conv(magnitude, box, window.stride, padding, window.dilation[0], groups)
    return jnp.repeat(mean, filters // groups, axis=3) if groups > 1 else mean
