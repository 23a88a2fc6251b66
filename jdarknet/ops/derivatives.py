"""Tools for writing gradients that are not calculus."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jdarknet.ops.arrays import Floats

Function = Callable[[Floats], Floats]


@jax.custom_jvp
def outside_gradient(x: Floats) -> Floats:
    """x as a constant to the gradient that is being built from it. A derivative of that gradient still sees it."""
    return x


outside_gradient.defjvp(lambda x, _: (x[0], zero_from_primal(x[0], symbolic_zeros=True)), symbolic_zeros=True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def backwards_only[T](rule: str, arrays: T) -> T:
    """Arrays on their way into a `custom_vjp`. Forward mode then fails naming the rule, as JAX's does not."""
    return arrays


def _marked(rule: str, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    def mark(tangent: Any) -> Any:
        return tangent if isinstance(tangent, SymbolicZero) else _TANGENT.bind(tangent, rule=rule)

    return primals[0], jax.tree.map(mark, tangents[0])


backwards_only.defjvp(_marked, symbolic_zeros=True)


def _refuse(*_: Any, rule: str) -> NoReturn:
    raise TypeError(
        f"{rule} has only a backward rule, so forward mode (jax.jvp, jax.jacfwd) cannot pass through it; "
        "use jax.grad, jax.vjp or jax.jacrev"
    )


# Reverse mode transposes this away. Only forward mode comes to run it.
_TANGENT = core.Primitive("jdarknet_backwards_only")
_TANGENT.def_abstract_eval(lambda tangent, rule: tangent)
_TANGENT.def_impl(_refuse)
mlir.register_lowering(_TANGENT, _refuse)
batching.primitive_batchers[_TANGENT] = _refuse
ad.deflinear2(_TANGENT, lambda cotangent, _, rule: [cotangent])


def straight_through(function: Function, slope: Function | None = None, *, name: str = "straight_through") -> Function:
    """Gives a function another derivative: dx = dy·slope(x).

    Both functions may close over traced values, such as a temperature that anneals. Those take no gradient.

    Args:
        function: its result has the shape of its argument.
        slope: what stands in for the derivative; 1 by default.
        name: for the error that forward mode gets.

    Returns:
        A function with the values of `function`.

    Example:
        >>> soft_sign = jd.ops.straight_through(jnp.sign, lambda x: 1 - jnp.tanh(x) ** 2)
        >>> print(soft_sign(-3.0), jax.grad(soft_sign)(0.0))
        -1.0 1.0
    """

    def call(x: Floats) -> Floats:
        y = function(outside_gradient(x))
        if slope is None:
            return _with_slope(None, backwards_only(name, x), y, [])
        # A custom_vjp cannot close over a traced value, so those of the slope become its arguments.
        program = jax.make_jaxpr(slope)(x)
        return _with_slope(program.jaxpr, backwards_only(name, x), y, program.consts)

    return call


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _with_slope(slope: core.Jaxpr | None, x: Floats, y: Floats, closure: Sequence[Any]) -> Floats:
    return y


def _forward(slope: core.Jaxpr | None, x: Floats, y: Floats, closure: Sequence[Any]) -> tuple[Floats, tuple]:
    return y, (None if slope is None else x, closure)


def _backward(slope: core.Jaxpr | None, residuals: tuple, dy: Floats) -> tuple[Floats, None, None]:
    if slope is None:
        return dy, None, None
    x, closure = residuals
    (factor,) = jax.core.eval_jaxpr(slope, closure, x)
    return dy * jnp.asarray(factor, dy.dtype), None, None


_with_slope.defvjp(_forward, _backward)


def is_traced(function: Function) -> bool:
    """Whether a function of maps closes over a traced value."""
    program = jax.make_jaxpr(function)(np.zeros((1, 1, 1, 1), np.float32))
    return any(isinstance(each, jax.core.Tracer) for each in program.consts)
