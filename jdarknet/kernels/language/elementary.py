"""The elementwise primitives of `jax.lax` on vectors. NaN and infinity come out as they do from XLA."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jdarknet.kernels.language.scalars import select
from jdarknet.kernels.language.vectors import Floats, Mask

ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
# (eʳ - 1)/r for |r| up to ln(2)/2, through Chebyshev's nodes. It puts eˣ within two units in the last place.
_NODES = np.polynomial.chebyshev.chebpts1(32) * math.log(2) / 2
_SERIES = np.polyfit(_NODES, np.expm1(_NODES) / _NODES, 4).round(9).tolist()
_SQRT_HALF = 0x3F3504F3  # as bits


def at_least(x: Floats, bound: Floats | float) -> Floats:
    """The maximum, in one instruction. It is NaN where x is, but overlooks a bound that is."""
    return select(x < bound, x.lift(bound), x)


def at_most(x: Floats, bound: Floats | float) -> Floats:
    return select(x > bound, x.lift(bound), x)


def maximum(a: Floats, b: Floats) -> Floats:
    return select(b.is_nan(), b, at_least(a, b))


def _minimum(a: Floats, b: Floats) -> Floats:
    return select(b.is_nan(), b, at_most(a, b))


def _polynomial(x: Floats, coefficients: Sequence[float]) -> Floats:
    """The highest power's coefficient comes first."""
    return functools.reduce(lambda value, next: value.fma(x, next), coefficients[1:], x.lift(coefficients[0]))


def _exponential(x: Floats) -> tuple[Floats, Floats, Floats]:
    """eˣ as 2ᵏ(1 + r·p). Below -88, 2ᵏ comes out as 0, and above 88.4 as infinity."""
    x = at_most(at_least(x, -88), 89)
    shifted = x.fma(1 / math.log(2), ROUNDER + 127)
    rest = (shifted - (ROUNDER + 127)).fma(-math.log(2), x)
    return (shifted.as_words() << 23).as_floats(), rest, _polynomial(rest, _SERIES)


def _exp(x: Floats) -> Floats:
    power, rest, series = _exponential(x)
    return power * rest.fma(series, 1)


def _expm1(x: Floats) -> Floats:
    power, rest, series = _exponential(x)
    return select(x > 1, rest.fma(series, 1).fma(power, -1), power.fma(rest * series, power - 1))


def _tanh(x: Floats) -> Floats:
    e = _expm1(at_most(x, 10) * 2)
    return e / (e + 2)


def _log(x: Floats) -> Floats:
    """With x = 2ᵏm and m near 1, log m = 2·atanh(s) for s = (m-1)/(m+1)."""
    k = (x.as_words() - _SQRT_HALF) >> 23
    m = (x.as_words() - (k << 23)).as_floats()
    s = (m - 1) / (m + 1)
    y = k.to_floats().fma(math.log(2), s * _polynomial(s * s, [2 / n for n in (9, 7, 5, 3, 1)]))
    y = select(x < math.inf, y, x)
    return select(x > 0, y, select(x >= 0, x.lift(-math.inf), x.lift(math.nan)))


def _log1p(x: Floats) -> Floats:
    """The second term makes up for what 1 + x rounds away."""
    total = x + 1
    y = _log(total)
    return select(y.intrinsic("fabs") < math.inf, y + (x - (total - 1)) / total, y)


def _sign(x: Floats) -> Floats:
    return select(x > 0, x.lift(1), select(x < 0, x.lift(-1), x))


def _to_floats(x: Floats | Mask) -> Floats:
    return select(x, Floats.full(x.lanes, 1), Floats.full(x.lanes, 0)) if isinstance(x, Mask) else x


_RELATIONS = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}

# By the primitive's name.
RULES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "add_any": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda mask: mask ^ 1,
    "max": maximum,
    "min": _minimum,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "sign": _sign,
    "logistic": lambda x: x.lift(1) / (_exp(-x) + 1),
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (x + 1) * (x.lift(1) - x),
    "abs": lambda x: x.intrinsic("fabs"),
    "floor": lambda x: x.intrinsic("floor"),
    "round": lambda x: x.intrinsic("roundeven"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: x.lift(1) / x.intrinsic("sqrt"),
    "select_n": lambda which, *cases: select(which, cases[-1], cases[0]),
    "convert_element_type": _to_floats,
    **{name: functools.partial(lambda how, a, b: a.compared(how, b), how) for name, how in _RELATIONS.items()},
}
