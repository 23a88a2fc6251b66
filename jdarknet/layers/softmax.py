"""The classifier's head."""

import math

import jax
import jax.numpy as jnp

from jdarknet import ops
from jdarknet.formats.tree import Tree
from jdarknet.layers import hierarchy
from jdarknet.layers.base import Loss, Scope, Shape
from jdarknet.layers.cost import truth_for
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array, Floats, Scalar
from jdarknet.ops.resampling import reinterpret


class Softmax(Loss):
    """Softmax over each of `groups`, over the siblings of a `tree`, or with `spatial` over each position's channels.

    Its δ is truth - y. In `jd.loss` the δ of a later [cost] passes through it unchanged, with no Jacobian.

    Attributes:
        groups: cuts the input into this many parts, each with a softmax of its own.
        temperature: divides the input.
        tree: a file with a hierarchy of classes; each set of siblings has a softmax.
        spatial: keeps the map, with a softmax at each position.
        noloss: it has no cost of its own, for use before [cost].
    """

    sections = ("softmax", "soft")
    takes = "any"
    is_head = True

    groups: int = key(default=1, low=1)
    temperature: float = key(default=1.0, low=1e-6)
    tree: Tree | None = None
    spatial: bool = False
    noloss: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        shape = inputs[0] if self.spatial else (math.prod(inputs[0]),)
        if shape[-1] % self.groups:
            raise self.fault(f"groups must divide the {shape[-1]} inputs", "groups")
        if self.tree and len(self.tree.parents) != shape[-1]:
            raise self.fault(f"the tree has {len(self.tree.parents)} classes, and the input {shape[-1]}", "tree")
        return shape

    def _logits(self, x: Array) -> Array:
        return reinterpret(x, self.shape(x.shape[1:]))

    def _log_softmax(self, logits: Array) -> Array:
        if self.temperature != 1:
            logits = logits / self.temperature
        if self.tree:
            return hierarchy.log_softmax(logits, self.tree)
        return jax.nn.log_softmax(logits.reshape(*logits.shape[:-1], self.groups, -1)).reshape(logits.shape)

    def log_probabilities(self, x: Array) -> Array:
        """From its input, and differentiated by calculus."""
        return self._log_softmax(self._logits(x))

    def __call__(self, scope: Scope, x: Floats) -> Floats:
        def softmax(logits: Array) -> Array:
            return jnp.exp(self._log_softmax(logits))

        rule = softmax if scope.truth is None else ops.straight_through(softmax, name="[softmax] in a loss")
        return rule(self._logits(x))

    def cost(self, scope: Scope, y: Floats, *inputs: Floats) -> Scalar:
        if self.noloss:
            return jnp.zeros((), y.dtype)
        logits, truth = self._logits(inputs[0]), truth_for(scope, y)
        known = truth != ops.SECRET_NUM
        surprise = jnp.where(known & (truth != 0), -self._log_softmax(logits), 0)
        return ops.with_delta(logits, surprise.sum(), jnp.where(known, truth - y, 0))
