"""Costs. Darknet prints one number and descends along a separate array, the delta δ: the negative gradient."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jdarknet.ops.arrays import Array

SECRET_NUM = -1234  # a truth that the masked cost skips


@jax.custom_vjp
def with_delta(x: Array, value: Array, delta: Array) -> Array:
    """Returns the scalar `value`, whose gradient with respect to `x` is then -δ, whatever calculus says."""
    return value


with_delta.defvjp(
    lambda x, value, delta: (value, jnp.asarray(delta, x.dtype)),
    lambda delta, g: (-g.astype(delta.dtype) * delta, None, None),
)


def _squared(d: Array) -> tuple[Array, Array]:
    return d * d, d


def _detection(x: Array, t: Array) -> tuple[Array, Array]:
    groups = t.reshape(-1, 5)
    counted = (groups[:, :1] != 0) | (jnp.arange(5) == 0)[None]
    return _squared(jnp.where(counted.reshape(t.shape), t - x, 0))


def _smooth(x: Array, t: Array) -> tuple[Array, Array]:
    d = t - x
    return jnp.where(abs(d) < 1, d * d, 2 * abs(d) - 1), jnp.clip(d, -1, 1)


# Each gives the cost and δ of every element.
COSTS: dict[str, Callable[[Array, Array], tuple[Array, Array]]] = {
    "sse": lambda x, t: _squared(t - x),
    "detection": _detection,
    "masked": lambda x, t: _squared(jnp.where(t == SECRET_NUM, 0, t - x)),
    "smooth": _smooth,
    "L1": lambda x, t: (abs(t - x), jnp.where(t > x, 1.0, -1.0)),
    "seg": lambda x, t: _squared(t - x),
    "wgan": lambda x, t: (jnp.where(t != 0, -x, x), jnp.where(t > 0, 1.0, -1.0)),
}


def cost(
    x: Array, truth: Array | None, kind: str = "sse", scale: float = 1.0, *, noobj: float = 1.0, floor: float = 0.0
) -> Array:
    """The summed cost of Darknet's cost layer. Its gradient is -scale·δ; its value is not scaled.

    With d = truth - x:

        sse        d²                     δ = d, the gradient of half the cost
        detection  sse; in each group of five, the last four count only if the first truth is not 0
        masked     sse, skipping truths of -1234
        smooth     d² or 2|d|-1           δ = clip(d, -1, 1)
        L1         |d|                    δ = 1 if d > 0 else -1
        seg        sse, times `noobj` where the truth is 0
        wgan       -x if truth else x     δ = 1 if truth > 0 else -1

    Args:
        x: the prediction.
        truth: shaped like `x`. None gives no cost and no gradient.
        kind: one of the names above.
        scale: multiplies δ.
        noobj: see seg.
        floor: a δ smaller than this in magnitude becomes 0.
    """
    if kind not in COSTS:
        raise ValueError(f"unknown cost {kind!r}; choose from {', '.join(COSTS)}")
    x = jnp.asarray(x)
    if truth is None:
        return jnp.zeros((), x.dtype)
    truth = jnp.asarray(truth, x.dtype)
    if truth.shape != x.shape:
        raise ValueError(f"the truth has shape {truth.shape}, the prediction {x.shape}")
    costs, delta = COSTS[kind](jax.lax.stop_gradient(x), truth)
    if kind == "seg":
        costs, delta = (jnp.where(truth == 0, noobj * array, array) for array in (costs, delta))
    if floor:
        delta = jnp.where(abs(delta) < floor, 0, delta)
    return with_delta(x, costs.sum(), (scale * delta).astype(x.dtype))
