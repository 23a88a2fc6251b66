"""Darknet's activations, with the slopes that Darknet uses."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jdarknet.ops.arrays import Array, Floats, Key
from jdarknet.ops.derivatives import Function
from jdarknet.ops.noise import dropout
from jdarknet.ops.registry import Registry


class Activation(NamedTuple):
    function: Function
    slope: Function | None = None  # as a function of the output; None where calculus applies


def _choose(condition: Array, like: Floats, yes: float, no: float) -> Floats:
    return jnp.where(condition, like.dtype.type(yes), like.dtype.type(no))


def _rectifier(leak: float) -> Activation:
    return Activation(lambda x: jnp.maximum(x, leak * x if leak else 0), lambda y: _choose(y > 0, y, 1, leak))


def _exponential(scale: float, alpha: float) -> Activation:
    return Activation(
        lambda x: scale * jnp.where(x >= 0, x, alpha * (jnp.exp(x) - 1)),
        lambda y: jnp.where(y >= 0, scale, y + scale * alpha),
    )


def _kinked(x: Floats, low: float, high: float, leak: float) -> Floats:
    """x between low and high, continued with slope `leak` on both sides."""
    inside = jnp.clip(x, low, high)
    return inside + leak * (x - inside)


def _stair(x: Floats) -> Floats:
    step, half = jnp.floor(x), jnp.floor(x / 2)
    return jnp.where(step == 2 * half, half, x - step + half)


@jax.jit  # so that export knows it by name
def _mish(x: Floats) -> Floats:
    # tanh(softplus(x)) = n/(n+2) with n = eˣ(eˣ+2): one transcendental in place of three. It is 1 past x = 20.
    e = jnp.exp(jnp.minimum(x, 20))
    n = e * (e + 2)
    return x * n / (n + 2)


def _normalize_channels(x: Floats) -> Floats:
    x = jnp.maximum(x, 0)
    return x / (x.sum(-1, keepdims=True) + 1e-4)


def _softmax_channels(x: Floats, shift: Floats | float) -> Floats:
    e = jnp.exp(x - shift)
    return e / (e.sum(-1, keepdims=True) + 1e-4)


_DARKNETS = {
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
ACTIVATIONS = Registry("activation", _DARKNETS)


def register_activation(name: str, function: Function, *, slope: Function | None = None) -> None:
    """Makes `activation=name` valid in every layer. The CPU's kernels fuse it like their own.

    Args:
        name: any but one of Darknet's.
        function: written in `jax.numpy`. Channels are the last axis of its argument.
        slope: its derivative, as a function of the output; by default calculus applies.

    Example:
        >>> jd.ops.register_activation("squared_relu", lambda x: jnp.maximum(x, 0) ** 2)
        >>> jd.layers.Convolutional(filters=8, activation="squared_relu")
        Convolutional(filters=8, activation='squared_relu')
    """
    ACTIVATIONS.add(name, Activation(function, slope))


def _find(name: str) -> Activation:
    return ACTIVATIONS.find("logistic" if name == "sigmoid" and name not in ACTIVATIONS else name)


def activate(x: Floats, name: str) -> Floats:
    """Applies an activation. Where Darknet takes the slope from the output y, so do both modes of differentiation.

    For example ramp's slope is [y > 0] + 0.1, and at zero relu has slope 0, ramp and leaky 0.1.

    Args:
        x: floats; the normalize_channels family works along the last axis.
        name: a key of `ACTIVATIONS`, or "sigmoid" for "logistic".

    Returns:
        y.

    Example:
        >>> print(jd.ops.activate(jnp.array([-10.0, 2.0]), "leaky"))
        [-1.  2.]
    """
    activation = _find(name)
    if name == "linear":
        return x
    if activation.slope is None:
        # Recomputing is cheaper than keeping the intermediate arrays for the backward pass.
        return jax.checkpoint(activation.function, prevent_cse=False)(x)
    return _slope_from_output(activation, 0.0, x, None)


def activate_with_dropout(x: Floats, name: str, key: Key, probability: float) -> Floats:
    """An activation with dropout fused in: y = 0 or f(x)/(1-p), and no mask is kept.

    The gradient is slope(y), so it lacks the factor 1/(1-p), and dropped units pass slope(0).

    Args:
        x: floats.
        name: of an activation whose slope is a function of its output.
        key: for the draws.
        probability: p.

    Returns:
        y.

    Example:
        >>> np.unique(jd.ops.activate_with_dropout(jnp.ones(100), "relu", key, 0.5)).tolist()
        [0.0, 2.0]
    """
    activation = _find(name)
    if activation.slope is None:
        raise ValueError(f"{name} has no slope as a function of its output; apply dropout after it")
    return _slope_from_output(activation, probability, x, key)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _slope_from_output(activation: Activation, probability: float, x: Floats, key: Key | None) -> Floats:
    y = activation.function(x)
    return dropout(y, key, probability) if key is not None and probability else y


@_slope_from_output.defjvp
def _with_tangent(activation: Activation, probability: float, primals: tuple, tangents: tuple) -> tuple[Floats, Floats]:
    @functools.partial(jax.checkpoint, prevent_cse=False)  # the backward pass keeps y, which it has anyway
    def tangent(y: Floats, dx: Floats) -> Floats:
        assert activation.slope
        return dx * jnp.asarray(activation.slope(y), dx.dtype)

    y = _slope_from_output(activation, probability, *primals)
    return y, tangent(y, tangents[0])
