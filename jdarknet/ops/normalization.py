"""Batch normalisation, by the rule of pjreddie's CUDA code."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jdarknet.kernels.bridge.calls import varying_alike
from jdarknet.ops import sharing
from jdarknet.ops.activations import activate
from jdarknet.ops.arrays import Array, Floats, Map, PerChannel, require_shape
from jdarknet.ops.derivatives import backwards_only, outside_gradient
from jdarknet.ops.sweeps import sweep

EPSILON = 1e-5
Normalized = tuple[Floats, PerChannel, PerChannel]  # y, the mean and the variance


def batch_norm(x: Floats, scales: PerChannel, biases: PerChannel, activation: str = "linear") -> Normalized:
    """Normalises each channel over the N values of all other axes: y = γ(x-μ)/√(v+ε) + bias, with v = Σ(x-μ)²/(N-1).

    With g = γ·dy and s = √(v+ε), the gradient is Darknet's:

        dx = g/s - mean(g)/s - (x-μ)·mean(g(x-μ))/s³

    Calculus would make the last term N/(N-1) times larger.

    Args:
        x: with the channels last.
        scales: γ.
        biases: one for each channel.
        activation: given here, rather than applied afterwards, it lets the backward pass keep only x.

    Returns:
        y, and the mean and variance in float32, which carry no gradient.

    Example:
        >>> y, mean, variance = jd.ops.batch_norm(jnp.array([[1.0], [3.0]]), jnp.ones(1), jnp.zeros(1))
        >>> print(mean, variance)
        [2.] [2.]
    """
    x = jnp.asarray(x)
    for name, array in ("scales", scales), ("biases", biases):
        require_shape(name, array, x.shape[-1:], f"{x.shape[-1:]}, one for each channel")
    x, scales, biases = backwards_only("batch_norm", varying_alike([x, scales, biases]))
    return _batch_norm(x, scales, biases, activation)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _batch_norm(x: Floats, scales: PerChannel, biases: PerChannel, activation: str) -> Normalized:
    return _forward(x, scales, biases, activation)[0]


def _centred(x: Array, centre: Array) -> Array:
    return x.astype(centre.dtype) - centre


def _count(x: Floats) -> int:
    return x.size // x.shape[-1] * sharing.devices(x)


def _middle_column(x: Map) -> Map:
    """As a slice of the last axis, which a kernel reads where it lies."""
    batch, height, width, channels = x.shape
    start = width // 2 * channels
    return x.reshape(batch, height, 1, width * channels)[..., start : start + channels]


def _moments(x: Floats, dtype: Any) -> tuple[PerChannel, PerChannel]:
    """The mean and the variance in one pass, about a guess at the mean so that the squares do not cancel.

    The guess is the mean of the middle column of every map, which cannot be more than √W deviations away.
    """
    sample, count = _middle_column(x) if x.ndim == 4 else x, _count(x)
    guess = sharing.total(sweep(lambda x: [x.astype(dtype)], [sample], [], summed=True)[0], x) / _count(sample)
    sums = sweep(lambda x, guess: [_centred(x, guess), _centred(x, guess) ** 2], [x], [guess], summed=True)
    offsets, squares = sharing.total(sums, x)
    return guess + offsets / count, jnp.maximum(squares - offsets * offsets / count, 0) / max(count - 1, 1)


@functools.partial(jax.jit, static_argnums=3)  # layers of one shape share a trace
def _forward(x: Floats, scales: PerChannel, biases: PerChannel, activation: str) -> tuple[Normalized, tuple]:
    def normalized(x: Array, mean: Array, gain: Array, biases: Array) -> list[Array]:
        return [activate(_centred(x, mean) * gain + biases, activation).astype(x.dtype)]

    mean, variance = _moments(x, scales.dtype)
    inverse = lax.rsqrt(variance + EPSILON)
    arrays = mean, scales * inverse, biases
    (y,) = sweep(normalized, [x], arrays)
    return (y, mean, variance), (x, inverse, arrays)


@functools.partial(jax.jit, static_argnums=0)
def _backward(activation: str, residuals: tuple, cotangents: Normalized) -> tuple[Floats, PerChannel, PerChannel]:
    (x, inverse, arrays), g = residuals, cotangents[0]

    def terms(x: Array, g: Array, mean: Array, gain: Array, biases: Array) -> list[Array]:
        """The cotangent before the activation, and its product with x - μ."""
        _, pullback = jax.vjp(lambda y: activate(y, activation), _centred(x, mean) * gain + biases)
        (dy,) = pullback(g.astype(mean.dtype))
        return [dy, dy * _centred(x, mean)]

    def gradient(x: Array, g: Array, mean: Array, gain: Array, biases: Array, shift: Array, tilt: Array) -> list[Array]:
        dy, _ = terms(x, g, mean, gain, biases)
        return [((dy - shift - _centred(x, mean) * tilt) * gain).astype(x.dtype)]

    dbiases, moment = sweep(terms, [x, g], arrays, summed=True)
    shift, tilt = (each / _count(x) for each in sharing.total([dbiases, moment * inverse * inverse], x))
    (dx,) = sweep(gradient, [x, g], [*arrays, shift, tilt])
    return dx, moment * inverse, dbiases


_batch_norm.defvjp(_forward, _backward)


def local_response_norm(x: Map, size: int, alpha: float, beta: float, kappa: float) -> Map:
    """y = x·(κ + α·Σx²)^-β over `size` neighbouring channels. The gradient treats the second factor as constant."""
    padded = jnp.pad(outside_gradient(x) ** 2, [(0, 0)] * (x.ndim - 1) + [((size - 1) // 2, size // 2)])
    squares = sum(padded[..., start : start + x.shape[-1]] for start in range(size))
    return x * (kappa + alpha * squares) ** -beta
