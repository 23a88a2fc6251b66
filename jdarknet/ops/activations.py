"""Darknet's activations, with the slopes that Darknet uses."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jdarknet.ops.arrays import Array
from jdarknet.ops.noise import dropout


class Activation(NamedTuple):
    function: Callable[[Array], Array]
    slope: Callable[[Array], Array] | None = None  # as a function of the output; None where calculus applies


def _choose(condition: Array, like: Array, yes: float, no: float) -> Array:
    return jnp.where(condition, like.dtype.type(yes), like.dtype.type(no))


def _rectifier(leak: float) -> Activation:
    return Activation(lambda x: jnp.maximum(x, leak * x if leak else 0), lambda y: _choose(y > 0, y, 1, leak))


def _exponential(scale: float, alpha: float) -> Activation:
    return Activation(
        lambda x: scale * jnp.where(x >= 0, x, alpha * (jnp.exp(x) - 1)),
        lambda y: jnp.where(y >= 0, scale, y + scale * alpha),
    )


def _kinked(x: Array, low: float, high: float, leak: float) -> Array:
    """x between low and high, continued with slope `leak` on both sides."""
    inside = jnp.clip(x, low, high)
    return inside + leak * (x - inside)


def _stair(x: Array) -> Array:
    step, half = jnp.floor(x), jnp.floor(x / 2)
    return jnp.where(step == 2 * half, half, x - step + half)


def _mish(x: Array) -> Array:
    # tanh(softplus(x)) = n/(n+2) with n = eˣ(eˣ+2): one transcendental in place of three. It is 1 past x = 20.
    e = jnp.exp(jnp.minimum(x, 20))
    n = e * (e + 2)
    return x * n / (n + 2)


def _normalize_channels(x: Array) -> Array:
    x = jnp.maximum(x, 0)
    return x / (x.sum(-1, keepdims=True) + 1e-4)


def _softmax_channels(x: Array, shift: Array) -> Array:
    e = jnp.exp(x - shift)
    return e / (e.sum(-1, keepdims=True) + 1e-4)


ACTIVATIONS: dict[str, Activation] = {
    "linear": Activation(lambda x: x, jnp.ones_like),
    "logistic": Activation(jax.nn.sigmoid, lambda y: y * (1 - y)),
    "loggy": Activation(lambda x: 2 * jax.nn.sigmoid(x) - 1, lambda y: (1 - y * y) / 2),
    "tanh": Activation(jnp.tanh, lambda y: 1 - y * y),
    "relu": _rectifier(0),
    "leaky": _rectifier(0.1),
    "revleaky": _rectifier(0.1),
    "relie": _rectifier(0.01),
    "ramp": Activation(lambda x: jnp.maximum(x, 0) + 0.1 * x, lambda y: _choose(y > 0, y, 1.1, 0.1)),
    "relu6": Activation(lambda x: jnp.clip(x, 0, 6), lambda y: _choose((y > 0) & (y < 6), y, 1, 0)),
    "elu": _exponential(1, 1),
    "selu": _exponential(1.0507, 1.6732),
    "hardtan": Activation(lambda x: jnp.clip(x, -1, 1), lambda y: _choose(abs(y) < 1, y, 1, 0)),
    "lhtan": Activation(lambda x: _kinked(x, 0, 1, 0.001), lambda y: _choose((y > 0) & (y < 1), y, 1, 0.001)),
    "plse": Activation(
        lambda x: _kinked(x / 8 + 0.5, 0, 1, 0.08), lambda y: _choose((y < 0) | (y > 1), y, 0.01, 1 / 8)
    ),
    "stair": Activation(_stair, lambda y: _choose(jnp.floor(y) == y, y, 0, 1)),
    "swish": Activation(lambda x: x * jax.nn.sigmoid(x)),
    "mish": Activation(_mish),
    "hard_mish": Activation(lambda x: x * jnp.clip(x / 2 + 1, 0, 1)),
    "gelu": Activation(lambda x: 0.5 * x * (1 + jnp.tanh(0.797885 * x + 0.035677 * x * x * x))),
    "normalize_channels": Activation(_normalize_channels),
    "normalize_channels_softmax": Activation(lambda x: _softmax_channels(x, 0)),
    "normalize_channels_softmax_maxval": Activation(lambda x: _softmax_channels(x, x.max(-1, keepdims=True))),
}


def _lookup(name: str) -> Activation:
    try:
        return ACTIVATIONS["logistic" if name == "sigmoid" else name]
    except KeyError:
        raise ValueError(f"unknown activation {name!r}; choose from {', '.join(ACTIVATIONS)}") from None


def activate(x: Array, name: str) -> Array:
    """Applies an activation. Where Darknet takes the slope from the output y, so does the gradient.

    For example ramp's slope is [y > 0] + 0.1, and at zero relu has slope 0, ramp and leaky 0.1.

    Args:
        x: floats; the normalize_channels family works along the last axis.
        name: a key of `ACTIVATIONS`, or "sigmoid" for "logistic".
    """
    activation = _lookup(name)
    if name == "linear":
        return x
    if activation.slope is None:
        # Recomputing is cheaper than keeping the intermediate arrays for the backward pass.
        return jax.checkpoint(activation.function, prevent_cse=False)(x)
    return _slope_from_output(activation, 0.0, x, None)


def activate_with_dropout(x: Array, name: str, key: Array, probability: float) -> Array:
    """An activation with dropout fused in: y = 0 or f(x)/(1-p), and no mask is kept.

    The gradient is slope(y), so it lacks the factor 1/(1-p), and dropped units pass slope(0).
    """
    activation = _lookup(name)
    if activation.slope is None:
        raise ValueError(f"{name} has no slope as a function of its output; apply dropout after it")
    return _slope_from_output(activation, probability, x, key)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _slope_from_output(activation: Activation, probability: float, x: Array, key: Array) -> Array:
    y = activation.function(x)
    return dropout(y, key, probability) if probability else y


def _forward(activation: Activation, probability: float, x: Array, key: Array) -> tuple[Array, Array]:
    y = _slope_from_output(activation, probability, x, key)
    return y, y


_slope_from_output.defvjp(_forward, lambda activation, _, y, g: (g * activation.slope(y), None))
