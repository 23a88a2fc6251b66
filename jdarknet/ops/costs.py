"""Costs. Darknet prints one number and descends along a separate array, the delta δ: the negative gradient."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jdarknet.ops.arrays import Floats, Scalar, require_shape
from jdarknet.ops.derivatives import backwards_only, outside_gradient
from jdarknet.ops.registry import Registry

SECRET_NUM = -1234  # a truth that the masked cost skips
Comparison = Callable[[Floats, Floats], Floats]  # of a prediction with its truth


def with_delta(x: Floats, value: Scalar, delta: Floats) -> Scalar:
    """Pairs a printed cost with a gradient of its own, as every loss of Darknet's does.

    Args:
        x: what is differentiated.
        value: the cost.
        delta: δ, shaped like `x`.

    Returns:
        `value`, whose gradient with respect to `x` is -δ, whatever calculus says.

    Example:
        >>> print(jax.grad(lambda x: jd.ops.with_delta(x, x.sum(), jnp.array([1.0, 2.0])))(jnp.zeros(2)))
        [-1. -2.]
    """
    return _with_delta(backwards_only("a Darknet cost (with_delta)", x), value, delta)


@jax.custom_vjp
def _with_delta(x: Floats, value: Scalar, delta: Floats) -> Scalar:
    return value


_with_delta.defvjp(
    lambda x, value, delta: (value, jnp.asarray(delta, x.dtype)),
    lambda delta, g: (-g.astype(delta.dtype) * delta, None, None),
)


def _squared(d: Floats) -> tuple[Floats, Floats]:
    return d * d, d


def _detection(x: Floats, t: Floats) -> tuple[Floats, Floats]:
    groups = t.reshape(-1, 5)
    counted = (groups[:, :1] != 0) | (jnp.arange(5) == 0)[None]
    return _squared(jnp.where(counted.reshape(t.shape), t - x, 0))


def _smooth(x: Floats, t: Floats) -> tuple[Floats, Floats]:
    d = t - x
    return jnp.where(abs(d) < 1, d * d, 2 * abs(d) - 1), jnp.clip(d, -1, 1)


# Each gives the cost and δ of every element.
_DARKNETS: dict[str, Callable[[Floats, Floats], tuple[Floats, Floats]]] = {
    "sse": lambda x, t: _squared(t - x),
    "detection": _detection,
    "masked": lambda x, t: _squared(jnp.where(t == SECRET_NUM, 0, t - x)),
    "smooth": _smooth,
    "L1": lambda x, t: (abs(t - x), jnp.where(t > x, 1.0, -1.0)),
    "seg": lambda x, t: _squared(t - x),
    "wgan": lambda x, t: (jnp.where(t != 0, -x, x), jnp.where(t > 0, 1.0, -1.0)),
}
COSTS = Registry("cost", _DARKNETS)


def register_cost(name: str, function: Comparison, *, delta: Comparison | None = None) -> None:
    """Makes `type=name` valid in [cost].

    Args:
        name: any but one of Darknet's.
        function: from a prediction and its truth to the cost of each element.
        delta: likewise, to δ; by default the negative gradient of the summed cost.

    Example:
        >>> jd.ops.register_cost("log_cosh", lambda x, truth: jnp.log(jnp.cosh(x - truth)))
        >>> jd.layers.Cost(type="log_cosh")
        Cost(type='log_cosh')
    """

    def cost_and_delta(x: Floats, truth: Floats) -> tuple[Floats, Floats]:
        if delta:
            return function(x, truth), delta(x, truth)
        costs, pullback = jax.vjp(lambda x: function(x, truth), x)
        return costs, pullback(-jnp.ones_like(costs))[0]

    COSTS.add(name, cost_and_delta)


def cost(
    x: Floats, truth: Floats | None, kind: str = "sse", scale: float = 1.0, *, noobj: float = 1.0, floor: float = 0.0
) -> Scalar:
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
        kind: one of the names above, or one from `register_cost`.
        scale: multiplies δ.
        noobj: see seg.
        floor: a δ smaller than this in magnitude becomes 0.

    Returns:
        The cost, summed over all elements.

    Example:
        >>> value, gradient = jax.value_and_grad(jd.ops.cost)(jnp.array([1.0, 5.0]), jnp.array([2.0, 2.0]))
        >>> print(value, gradient)
        10.0 [-1.  3.]
    """
    cost_and_delta, x = COSTS.find(kind), jnp.asarray(x)
    if truth is None:
        return jnp.zeros((), x.dtype)
    truth = jnp.asarray(truth, x.dtype)
    require_shape("the truth", truth, x.shape, f"{x.shape}, like the prediction")
    costs, delta = cost_and_delta(outside_gradient(x), truth)
    if kind == "seg":
        costs, delta = (jnp.where(truth == 0, noobj * array, array) for array in (costs, delta))
    if floor:
        delta = jnp.where(abs(delta) < floor, 0, delta)
    return with_delta(x, costs.sum(), (scale * delta).astype(x.dtype))
