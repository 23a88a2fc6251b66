"""Rounding to 8 bits: inputs to 256 levels over a range that holds 0, and each filter's weights to ±127."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jdarknet.kernels import plans
from jdarknet.kernels.nests.transforms import LARGEST_PRODUCT
from jdarknet.ops.arrays import Array, Floats, Map, PerChannel
from jdarknet.ops.convolution import FORWARD, Convolution
from jdarknet.ops.derivatives import straight_through
from jdarknet.ops.primitives import Sliding
from jdarknet.ops.sweeps import per_channel
from jdarknet.ops.windows import Window

WEIGHT_LEVELS = 127  # on each side of 0
_INPUT_STEPS = 255
_TINY = 1e-30  # keeps a step above 0
_EXACT_IN_FLOATS = 1 << 24


class Grid(NamedTuple):
    """The values that an input is rounded to are step·level, for whole levels from `lowest` to `highest`."""

    scale: Array  # the levels in a unit
    lowest: Array
    highest: Array

    @classmethod
    def over(cls, low: Array, high: Array) -> Grid:
        """Only operators and methods here, so that NumPy's constants stay constants."""
        low, high = low.clip(max=0), high.clip(min=0)
        scale = _INPUT_STEPS / (high - low).clip(min=_TINY)
        lowest = (low * scale).round()
        return cls(scale, lowest, lowest + _INPUT_STEPS)

    @property
    def step(self) -> Array:
        return 1 / self.scale

    def nearest(self, x: Floats) -> Floats:
        """The level, as a float."""
        return jnp.clip(x * self.scale, self.lowest, self.highest).round().astype(x.dtype)

    def covers(self, x: Floats) -> Array:
        scaled = x * self.scale
        return (scaled >= self.lowest - 0.5) & (scaled <= self.highest + 0.5)

    def levels(self, x: Floats) -> Floats:
        """`nearest`, with the gradient of `quantize`."""
        return straight_through(self.nearest, lambda x: jnp.where(self.covers(x), self.scale, 0), name="quantize")(x)


@jax.jit  # the ONNX export knows it by its name
def _on_grid(x: Floats, grid: Grid) -> Floats:
    return (grid.nearest(x) * grid.step).astype(x.dtype)


def quantize(x: Floats, low: Array | float, high: Array | float) -> Floats:
    """The nearest of 256 evenly spaced values from `low` to `high`, shifted so that 0 is one of them.

    The gradient goes straight through inside the range, and is 0 outside it. The range takes none.

    Args:
        x: floats.
        low: at most 0; a greater value counts as 0.
        high: at least 0, likewise.

    Returns:
        Floats. A tie goes to the even level.

    Example:
        >>> y, pullback = jax.vjp(lambda x: jd.ops.quantize(x, -55, 200), jnp.array([-60.0, 0.7, 2.5]))
        >>> print(y, *pullback(jnp.ones(3)))
        [-55.   1.   2.] [0. 1. 1.]
    """
    x = jnp.asarray(x)
    grid = Grid.over(*jax.lax.stop_gradient((jnp.asarray(low, jnp.float32), jnp.asarray(high, jnp.float32))))
    return straight_through(lambda x: _on_grid(x, grid), grid.covers, name="quantize")(x)


def filter_peaks(weights: Floats) -> PerChannel:
    """The largest magnitude in each filter, along the last axis."""
    return abs(weights).reshape(-1, weights.shape[-1]).max(0)


def in_steps(weights: Floats) -> Floats:
    return weights / per_channel(filter_peaks(weights).clip(min=_TINY), weights) * WEIGHT_LEVELS


def weight_levels(weights: Floats) -> Floats:
    return in_steps(weights).round()


def from_levels(levels: Floats, peaks: PerChannel) -> Floats:
    """In this order the largest weight comes back exactly, and so do the levels."""
    return levels / WEIGHT_LEVELS * per_channel(peaks, levels)


def rounded_weights(weights: Floats) -> Floats:
    return from_levels(weight_levels(weights), filter_peaks(weights))


def quantize_weights(weights: Floats) -> Floats:
    """Rounds each weight to a multiple of 1/127 of the largest magnitude in its filter.

    The gradient goes straight through.

    Args:
        weights: with the filters along the last axis.

    Returns:
        Floats.

    Example:
        >>> print(jd.ops.quantize_weights(jnp.array([[-127.0], [0.0], [63.7]])).ravel())
        [-127.    0.   64.]
    """
    return straight_through(jax.jit(rounded_weights), name="quantize_weights")(weights)


def integer_conv(x: Map, grid: Grid, levels: Floats, window: Window, groups: int) -> Map:
    """The convolution of the levels of x with those of the weights: whole numbers. Padding is level 0."""
    spec = Convolution(window, x.shape[1:3], groups)
    if groups > 1 and LARGEST_PRODUCT * levels[..., 0].size < _EXACT_IN_FLOATS:  # and too few channels to pack
        return FORWARD(grid.levels(x), jnp.asarray(levels, x.dtype), spec=spec)[0]
    return _INTEGER_CONV(x, jnp.stack(grid), jnp.asarray(levels), spec=spec)[0]


class _IntegerConv(Sliding):
    def plain(self, *arrays: Array, spec: Convolution) -> Sequence[Array]:
        """In floats, which hold these sums exactly up to 2²⁴, and in which TF32 loses nothing of a level."""
        x, grid, levels = arrays
        return [spec(Grid(*grid).levels(x), levels.astype(x.dtype))]

    def layer(self, *weights: Array, spec: Convolution) -> plans.Layer:
        grid, levels = weights
        return plans.Layer("integer conv", *spec.window.axes(spec.size), levels, spec.groups, grid=[grid])


_INTEGER_CONV = _IntegerConv("jdarknet_integer_conv")
