"""Batch normalisation, by the rule of pjreddie's CUDA code."""

import jax
import jax.numpy as jnp
from jax import lax

from jdarknet.ops.arrays import Array
from jdarknet.ops.channels import channel_sum, per_channel

EPSILON = 1e-5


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


@jax.jit  # layers of one shape share a trace
def _forward(x: Array, scales: Array, biases: Array) -> tuple[tuple[Array, Array, Array], tuple]:
    channels, values = len(scales), x.astype(scales.dtype)
    count = x.size // channels
    mean = channel_sum(values, channels) / count
    centred = values - per_channel(mean, values)
    variance = channel_sum(centred * centred, channels) / max(count - 1, 1)
    inverse = lax.rsqrt(variance + EPSILON)
    # The barriers make XLA subtract the mean afresh each time, rather than store the difference.
    centred = values - per_channel(lax.optimization_barrier((mean, inverse))[0], values)
    y = centred * per_channel(scales * inverse, values) + per_channel(biases, values)
    return (y.astype(x.dtype), mean, variance), (x, mean, inverse, scales)


@jax.jit
def _backward(residuals: tuple, cotangents: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
    x, mean, inverse, scales = residuals
    channels, values, dy = len(scales), x.astype(scales.dtype), cotangents[0].astype(scales.dtype)
    count = x.size // channels
    dbiases = channel_sum(dy, channels)
    centred = values - per_channel(lax.optimization_barrier((mean, dbiases))[0], values)
    dscales = channel_sum(dy * centred, channels) * inverse
    centred = values - per_channel(lax.optimization_barrier((mean, dscales))[0], values)
    dx = dy - per_channel(dbiases / count, dy) - centred * per_channel(dscales * inverse / count, dy)
    return (dx * per_channel(scales * inverse, dy)).astype(x.dtype), dscales, dbiases


batch_norm.defvjp(_forward, _backward)


def local_response_norm(x: Array, size: int, alpha: float, beta: float, kappa: float) -> Array:
    """y = x·(κ + α·Σx²)^-β over `size` neighbouring channels. The gradient treats the second factor as constant."""
    padded = jnp.pad(lax.stop_gradient(x) ** 2, [(0, 0)] * (x.ndim - 1) + [((size - 1) // 2, size // 2)])
    squares = sum(padded[..., start : start + x.shape[-1]] for start in range(size))
    return x * (kappa + alpha * squares) ** -beta
