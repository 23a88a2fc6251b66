"""Layers that compare their input with a truth of the same shape."""

import math

import jax
import jax.numpy as jnp

from jdarknet import ops
from jdarknet.layers.base import Loss, Scope
from jdarknet.layers.dialect import PJREDDIE
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array
from jdarknet.ops.resampling import reinterpret


def truth_for(scope: Scope, y: Array) -> Array:
    """The truth, shaped like y. Axes of length 1 may be left out or added."""
    given, wanted = ([n for n in shape[1:] if n != 1] for shape in (scope.truth.shape, y.shape))
    if given != wanted or scope.truth.shape[0] != y.shape[0]:
        raise ValueError(f"the truth must be shaped like the output, {y.shape}, not {scope.truth.shape}")
    return scope.truth.reshape(y.shape)


class Cost(Loss):
    """Passes its input on, and in training compares it with the truth. See `jd.ops.cost`."""

    sections = ("cost",)
    takes = "any"
    inert = ("ratio",)

    type: str = key(
        default="sse",
        choices={"sse": None, "masked": None, "smooth": None}
        | dict.fromkeys(("detection", "L1", "seg", "wgan"), PJREDDIE),
    )
    scale: float = 1.0
    smooth: float = key(default=0.0, only=PJREDDIE)
    noobj: float = key(default=1.0, only=PJREDDIE)
    thresh: float = key(default=0.0, only=PJREDDIE)

    def __call__(self, scope: Scope, x: Array) -> Array:
        return x

    def cost(self, scope: Scope, y: Array, *inputs: Array) -> Array:
        truth, size = truth_for(scope, y), math.prod(y.shape[1:])
        if self.smooth:
            truth = jnp.where(truth == ops.SECRET_NUM, truth, (1 - self.smooth) * truth + self.smooth / size)
        if self.type == "detection":  # its groups of five run in Darknet's order
            y, truth = reinterpret(y, (size,)), reinterpret(truth, (size,))
        return ops.cost(y, truth, self.type, self.scale, noobj=self.noobj, floor=self.thresh / size)


class Logistic(Loss):
    """The logistic function, with binary cross entropy as its cost."""

    sections = ("logistic",)
    only = PJREDDIE
    takes = "any"

    def __call__(self, scope: Scope, x: Array) -> Array:
        return (jax.nn.sigmoid if scope.truth is None else ops.straight_through(jax.nn.sigmoid))(x)

    def cost(self, scope: Scope, y: Array, *inputs: Array) -> Array:
        x, truth = inputs[0], truth_for(scope, y)
        return ops.with_delta(x, (jax.nn.softplus(x) - truth * x).sum(), truth - y)
