"""The keys that round a convolutional or connected layer to 8 bits, and its two ways of running."""

import dataclasses
from collections.abc import Callable
from typing import Self, TypeGuard

import jax.numpy as jnp
from jax import lax

from jdarknet import ops
from jdarknet.layers.base import Layer, Scope, Slot
from jdarknet.layers.binary import Binarizable
from jdarknet.ops import int8, sharing
from jdarknet.ops.arrays import Array
from jdarknet.ops.windows import Window

_RANGE_RATE = 0.05  # a batch's share in the range. A slower one would lag behind the first iterations


class Quantizable(Binarizable):
    """A product of weights and inputs, of which either may also be rounded to 8 bits.

    Attributes:
        int8_weights: each filter's weights are rounded to 255 levels.
        int8: as `int8_weights`, and inputs are rounded to 256 levels, over a range that training follows.
    """

    int8_weights: bool = False
    int8: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds_weights and (self.binary or self.xnor):
            key = "int8" if self.int8 else "int8_weights"
            raise self.fault(f"{key}=1 cannot stand with binary=1 or xnor=1 in one layer", key)

    @property
    def rounds_weights(self) -> bool:
        return self.int8 or self.int8_weights

    def in_floats(self) -> Self:
        return dataclasses.replace(super().in_floats(), int8=False, int8_weights=False)

    def reduced(self, slots: dict[str, Slot]) -> dict[str, Slot]:
        """The slots of the float layer, as these keys change them."""
        weights = dataclasses.replace(slots["weights"], binary=self.binary or self.xnor, int8=self.rounds_weights)
        return slots | {"weights": weights} | ({"input_range": Slot((2,), "range")} if self.int8 else {})

    def weighted(
        self,
        scope: Scope,
        x: Array,
        product: Callable[[Array, Array], Array],
        activation: str,
        window: Window,
        groups: int = 1,
    ) -> Array:
        if not self.rounds_weights:
            return super().weighted(scope, x, product, activation, window, groups)
        weights = scope["weights"]
        if self.int8 and scope.packed:
            grid, levels = int8.Grid.over(*scope["input_range"]), int8.weight_levels(weights)
            y = int8.integer_conv(x, grid, levels.reshape(*window.size, -1, levels.shape[-1]), window, groups)
            return self.from_sums(scope, y, grid.step * int8.filter_peaks(weights) / int8.WEIGHT_LEVELS, activation)
        if self.int8:
            if scope.train:
                scope["input_range"] = _followed(scope["input_range"], lax.stop_gradient(x))
            x = ops.quantize(x, *scope["input_range"])
        weights = int8.rounded_weights(weights) if scope.packed else ops.quantize_weights(weights)
        return self.affine(scope, lambda weights: product(x, weights), weights, activation)


def may_be_int8(layer: Layer) -> TypeGuard[Quantizable]:
    return isinstance(layer, Quantizable) and not (layer.binary or layer.xnor)


def _followed(known: Array, x: Array) -> Array:
    """Moves towards the batch's extremes. An empty range starts there."""
    by_device = sharing.gathered(jnp.stack([x.min(), x.max()])[None].astype(known.dtype), steps=1)
    extremes = jnp.stack([by_device.min(), by_device.max()])
    return jnp.where(known.any(), known + _RANGE_RATE * (extremes - known), extremes)
