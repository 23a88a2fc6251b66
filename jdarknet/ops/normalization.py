"""Batch normalisation, by the rule of pjreddie's CUDA code."""

import math

import jax
import jax.numpy as jnp

from jdarknet.ops.arrays import Array

EPSILON = 1e-5


def per_channel(values: Array, like: Array) -> Array:
    """Readies [C] values for broadcasting against [..., C]."""
    return values.astype(like.dtype).reshape((1,) * (like.ndim - 1) + (-1,))


def channel_sum(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]).sum(0)


@jax.custom_vjp
def batch_norm(x: Array, scales: Array, biases: Array) -> tuple[Array, Array, Array]:
    """Normalises each channel over the N values of all other axes: y = γ(x-μ)/√(v+ε) + bias, with v = Σ(x-μ)²/(N-1).

    With g = γ·dy and s = √(v+ε), the gradient is Darknet's:

        dx = g/s - mean(g)/s - (x-μ)·mean(g(x-μ))/s³

    Calculus would make the last term N/(N-1) times larger.

    Returns:
        y, and the mean and variance in float32, which carry no gradient.
    """
    return _forward(x, scales, biases)[0]


def _forward(x: Array, scales: Array, biases: Array) -> tuple[tuple[Array, Array, Array], tuple]:
    count = math.prod(x.shape[:-1])
    wide = x.astype(scales.dtype)
    mean = channel_sum(wide) / count
    centred = wide - per_channel(mean, wide)
    variance = channel_sum(centred * centred) / max(count - 1, 1)
    inverse = jax.lax.rsqrt(variance + EPSILON)
    y = centred * per_channel(scales * inverse, wide) + per_channel(biases, wide)
    return (y.astype(x.dtype), mean, variance), (x, mean, inverse, scales)


def _backward(residuals: tuple, cotangents: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
    x, mean, inverse, scales = residuals
    count = math.prod(x.shape[:-1])
    dy = cotangents[0].astype(scales.dtype)
    centred = x.astype(scales.dtype) - per_channel(mean, dy)
    dbiases, dscales = channel_sum(dy), channel_sum(dy * centred) * inverse
    dx = dy - per_channel(dbiases / count, dy) - centred * per_channel(dscales * inverse / count, dy)
    return (dx * per_channel(scales * inverse, dy)).astype(x.dtype), dscales, dbiases


batch_norm.defvjp(_forward, _backward)


def local_response_norm(x: Array, size: int, alpha: float, beta: float, kappa: float) -> Array:
    """y = x·(κ + α·Σx²)^-β over `size` neighbouring channels. The gradient treats the second factor as constant."""
    padded = jnp.pad(jax.lax.stop_gradient(x) ** 2, [(0, 0)] * (x.ndim - 1) + [((size - 1) // 2, size // 2)])
    squares = sum(padded[..., start : start + x.shape[-1]] for start in range(size))
    return x * (kappa + alpha * squares) ** -beta
