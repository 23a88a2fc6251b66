"""Binary and xnor convolution, by the rules of Darknet's GPU code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jdarknet.kernels import plans
from jdarknet.ops.arrays import Array
from jdarknet.ops.convolution import FORWARD, Convolution, conv
from jdarknet.ops.primitives import Sliding
from jdarknet.ops.sweeps import per_channel
from jdarknet.ops.windows import Window


def straight_through(
    function: Callable[[Array], Array], slope: Callable[[Array], Array] | None = None
) -> Callable[[Array], Array]:
    """Returns `function`, with `slope(x)` standing in for its derivative; 1 by default.

    Example:
        soft_sign = jd.ops.straight_through(jnp.sign, lambda x: 1 - jnp.tanh(x) ** 2)
    """
    wrapped = jax.custom_vjp(lambda x: function(x))
    wrapped.defvjp(
        lambda x: (function(x), x if slope else None),
        lambda x, g: (g * slope(x).astype(g.dtype) if slope else g,),
    )
    return wrapped


def _sign(x: Array) -> Array:
    return jnp.where(x >= 0, 1, -1).astype(x.dtype)


def _inside(x: Array) -> Array:
    return abs(x) < 1


def binarize(x: Array) -> Array:
    """Inputs become ±1, and 0 becomes +1. The gradient passes straight through where |x| < 1."""
    return straight_through(_sign, _inside)(x)


def mask_gradient(x: Array) -> Array:
    """x itself, with the gradient of `binarize`."""
    return straight_through(lambda x: x, _inside)(x)


def filter_magnitudes(weights: Array) -> Array:
    """α: the mean absolute weight of each filter, along the last axis."""
    magnitudes = abs(weights).reshape(-1, weights.shape[-1])
    # Offsets from the first weight, so that weights which already are ±α give exactly α again.
    return magnitudes[0] + (magnitudes - magnitudes[:1]).mean(0)


def signs_of(weights: Array) -> Array:
    """±1, and -1 for 0."""
    return (weights > 0).astype(weights.dtype) * 2 - 1


def _signed_magnitudes(weights: Array) -> Array:
    return signs_of(weights) * per_channel(filter_magnitudes(weights), weights)


def binarize_weights(weights: Array) -> Array:
    """Weights become ±α, their filter's mean magnitude, and 0 becomes -α. Filters run along the last axis.

    The gradient goes straight to the real weights: it is not clipped, and α is not differentiated.
    """
    return straight_through(_signed_magnitudes)(weights)


class Binarizer(NamedTuple):
    """How binary layers binarise. Replace either function, with its gradient, through `Network.binarizer`."""

    inputs: Callable[[Array], Array] = binarize
    weights: Callable[[Array], Array] = binarize_weights


def binary_conv(x: Array, weights: Array, *args: Any, **kwargs: Any) -> Array:
    """`conv` with binarised weights."""
    return conv(x, binarize_weights(weights), *args, **kwargs)


def xnor_conv(x: Array, weights: Array, *args: Any, **kwargs: Any) -> Array:
    """`conv` with binarised weights and inputs. Padding contributes 0."""
    return binary_conv(binarize(x), weights, *args, **kwargs)


def sign_conv(x: Array, weights: Array, window: Window, groups: int, packed: bool) -> Array:
    """The convolution of the signs of x with those of the weights: whole numbers. `packed` lets a CPU count bits."""
    spec = Convolution(window, x.shape[1:3], groups)
    return (_SIGN_CONV if packed else _SIGN_CONV.plain)(x, weights, spec=spec)[0]


class _SignConv(Sliding):
    def plain(self, *arrays: Array, spec: Convolution) -> Sequence[Array]:
        x, weights = arrays
        (y,) = FORWARD(binarize(x), signs_of(weights).astype(x.dtype), spec=spec)
        return [straight_through(jnp.round)(y)]  # Winograd's sums are not exact

    def layer(self, *weights: Array, spec: Convolution) -> plans.Layer:
        return plans.Layer("sign conv", *spec.window.axes(spec.size), weights[0], spec.groups)


_SIGN_CONV = _SignConv("jdarknet_sign_conv")
