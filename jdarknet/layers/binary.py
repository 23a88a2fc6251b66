"""The keys that make a convolutional or connected layer binary, and its two ways of running."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jdarknet import ops
from jdarknet.layers.affine import Affine, folded
from jdarknet.layers.base import Scope
from jdarknet.ops import binary
from jdarknet.ops.arrays import Array
from jdarknet.ops.sweeps import per_channel
from jdarknet.ops.windows import Window


class Binarizable(Affine):
    binary: bool = False
    xnor: bool = False
    input_scaling: bool = False  # XNOR-Net's K: outputs are scaled by the mean input magnitude under the window

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.input_scaling and not self.xnor:
            raise self.fault("input_scaling needs xnor=1", "input_scaling")

    def guard(self, scope: Scope, x: Array) -> Array:
        # Darknet masks the whole delta of an xnor layer's input, with what routes and shortcuts have added to it.
        return binary.mask_gradient(x) if self.xnor and scope.binarizer.inputs is ops.binarize else x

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
            y = binary.sign_conv(x, weights.reshape(*window.size, -1, weights.shape[-1]), window, groups, scope.packed)
            scale, shift = folded(scope, scope["biases"]) if self.batch_normalize else (1, scope["biases"])
            return ops.activate(scaled(y) * per_channel(alpha * scale, y) + per_channel(shift, y), activation)
        if self.xnor:
            x = scope.binarizer.inputs(x)
        if self.xnor or self.binary:
            weights = scope.binarizer.weights(weights)
        return self.affine(scope, lambda weights: scaled(product(x, weights)), weights, activation)


def _input_magnitude(x: Array, window: Window, groups: int, filters: int) -> Array:
    magnitude = abs(x).reshape(*x.shape[:3], groups, -1).mean(-1) if groups > 1 else abs(x).mean(-1, keepdims=True)
    box = np.full((*window.size, 1, groups), 1 / len(window.taps), np.float32)
    padding = window.padding[0][0], window.padding[1][0]
    mean = ops.conv(magnitude, box, window.stride, padding, window.dilation[0], groups)
    return jnp.repeat(mean, filters // groups, axis=3) if groups > 1 else mean
