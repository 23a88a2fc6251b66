"""Layers that compare their input with a truth of the same shape."""

import math

import jax
import jax.numpy as jnp

from jdarknet import ops
from jdarknet.layers.base import Loss, Scope
from jdarknet.layers.dialect import PJREDDIE
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array, Floats, Scalar
from jdarknet.ops.costs import COSTS
from jdarknet.ops.resampling import reinterpret


def truth_for(scope: Scope, y: Array) -> Array:
    """The truth, shaped like y. Axes of length 1 may be left out or added."""
    assert scope.truth is not None
    given = [size for size in scope.truth.shape[1:] if size != 1]
    wanted = [size for size in y.shape[1:] if size != 1]
    if given != wanted or scope.truth.shape[0] != y.shape[0]:
        raise ValueError(f"the truth must be shaped like the output, {y.shape}, not {scope.truth.shape}")
    return scope.truth.reshape(y.shape)


class Cost(Loss):
    """Passes its input on, and in training compares it with the truth.

    Attributes:
        type: the cost; see `jd.ops.cost`.
        scale: multiplies δ, and not the printed cost.
        smooth: this share of the truth is spread evenly over all outputs.
        noobj: for seg, multiplies the cost and δ where the truth is 0.
        thresh: a δ below this, divided by the number of outputs, becomes 0.
    """

    sections = ("cost",)
    takes = "any"
    inert = ("ratio",)

    type: str = key(default="sse", choices=COSTS, own_words=dict.fromkeys(("detection", "L1", "seg", "wgan"), PJREDDIE))
    scale: float = 1.0
    smooth: float = key(default=0.0, only=PJREDDIE)
    noobj: float = key(default=1.0, only=PJREDDIE)
    thresh: float = key(default=0.0, only=PJREDDIE)

    def __call__(self, scope: Scope, x: Floats) -> Floats:
        return x

    def cost(self, scope: Scope, y: Floats, *inputs: Floats) -> Scalar:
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

    def __call__(self, scope: Scope, x: Floats) -> Floats:
        return jax.nn.sigmoid(x) if scope.truth is None else ops.straight_through(jax.nn.sigmoid, name="[logistic]")(x)

    def cost(self, scope: Scope, y: Floats, *inputs: Floats) -> Scalar:
        x, truth = inputs[0], truth_for(scope, y)
        return ops.with_delta(x, (jax.nn.softplus(x) - truth * x).sum(), truth - y)
