"""Batch normalisation, by the rule of pjreddie's CUDA code."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jdarknet.ops.activations import activate
from jdarknet.ops.arrays import Array
from jdarknet.ops.channels import channel_sum, per_channel, sums_in_one_pass

EPSILON = 1e-5


def batch_norm(x: Array, scales: Array, biases: Array, activation: str = "linear") -> tuple[Array, Array, Array]:
    """Normalises each channel over the N values of all other axes: y = γ(x-μ)/√(v+ε) + bias, with v = Σ(x-μ)²/(N-1).

    With g = γ·dy and s = √(v+ε), the gradient is Darknet's:

        dx = g/s - mean(g)/s - (x-μ)·mean(g(x-μ))/s³

    Calculus would make the last term N/(N-1) times larger. An `activation` given here, rather than applied afterwards,
    lets the backward pass keep only x, and read it only twice.

    Returns:
        y, and the mean and variance in float32, which carry no gradient.
    """
    if not jnp.shape(scales) == jnp.shape(biases) == jnp.shape(x)[-1:]:
        shapes = f"{jnp.shape(scales)} and {jnp.shape(biases)}"
        raise ValueError(f"x of shape {jnp.shape(x)} needs a scale and a bias for each channel, not shapes {shapes}")
    return widened_batch_norm(x, scales, biases, activation)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def widened_batch_norm(x: Array, scales: Array, biases: Array, activation: str) -> tuple[Array, Array, Array]:
    """`batch_norm` of an array whose last axis may hold several positions side by side."""
    return _forward(x, scales, biases, activation)[0]


def _normalized(x: Array, arrays: tuple[Array, ...], after: Array) -> tuple[Array, Array]:
    """x - μ, and y. Tying the small arrays to `after` makes XLA compute these afresh for each pass, not store them."""
    (mean, inverse, scales, biases), _ = lax.optimization_barrier((arrays, after))
    values = x.astype(mean.dtype)
    centred = values - per_channel(mean, values)
    return centred, centred * per_channel(scales * inverse, centred) + per_channel(biases, centred)


@functools.partial(jax.jit, static_argnums=3)  # layers of one shape share a trace
def _forward(x: Array, scales: Array, biases: Array, activation: str) -> tuple[tuple[Array, Array, Array], tuple]:
    x = lax.optimization_barrier(x)  # or a cheap convolution would be computed again in every pass
    channels, values = len(scales), x.astype(scales.dtype)
    count = x.size // channels
    mean = channel_sum(values, channels) / count
    centred = values - per_channel(mean, values)
    variance = channel_sum(centred * centred, channels) / max(count - 1, 1)
    arrays = mean, lax.rsqrt(variance + EPSILON), scales, biases
    y = activate(_normalized(x, arrays, variance)[1], activation)
    return (y.astype(x.dtype), mean, variance), (x, arrays)


@functools.partial(jax.jit, static_argnums=0)
def _backward(activation: str, residuals: tuple, cotangents: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
    (x, arrays), g = residuals, lax.optimization_barrier(cotangents[0])
    _, inverse, scales, _ = arrays
    channels, count = len(scales), x.size // len(scales)

    def terms(after: Array) -> tuple[Array, Array]:
        centred, y = _normalized(x, arrays, after)
        return centred, jax.vjp(lambda y: activate(y, activation), y)[1](g.astype(y.dtype))[0]

    centred, dy = terms(g)
    dbiases, moment = sums_in_one_pass([dy.reshape(-1, x.shape[-1]), (dy * centred).reshape(-1, x.shape[-1])], channels)
    centred, dy = terms(moment)
    dx = dy - per_channel(dbiases / count, dy) - centred * per_channel(moment * inverse * inverse / count, dy)
    return (dx * per_channel(scales * inverse, dy)).astype(x.dtype), moment * inverse, dbiases


widened_batch_norm.defvjp(_forward, _backward)


def local_response_norm(x: Array, size: int, alpha: float, beta: float, kappa: float) -> Array:
    """y = x·(κ + α·Σx²)^-β over `size` neighbouring channels. The gradient treats the second factor as constant."""
    padded = jnp.pad(lax.stop_gradient(x) ** 2, [(0, 0)] * (x.ndim - 1) + [((size - 1) // 2, size // 2)])
    squares = sum(padded[..., start : start + x.shape[-1]] for start in range(size))
    return x * (kappa + alpha * squares) ** -beta
