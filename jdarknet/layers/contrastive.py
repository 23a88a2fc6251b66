"""AlexeyAB's contrastive loss, which teaches a detector to tell one object from another."""

import functools

import jax
import jax.numpy as jnp

from jdarknet import ops
from jdarknet.layers.base import Loss, Scope, Shape, SizeMismatch
from jdarknet.layers.dialect import ALEXEYAB
from jdarknet.layers.head import is_last
from jdarknet.layers.keys import key
from jdarknet.layers.yolo import Yolo
from jdarknet.ops import sharing
from jdarknet.ops.arrays import Array, Map, Scalar
from jdarknet.ops.derivatives import outside_gradient


class Contrastive(Loss):
    """Passes on one embedding for each slot of the head `yolo_layer`, and in training draws an object's together.

    Images 2i and 2i+1 are two views of one picture, and equal rows of their truths are one object. Among the
    assigned slots of one class, let s be the cosine, and P_ij = e^(s_ij/T) / Σ_{k≠i,j} e^(s_kj/T), at most 1. For a
    slot i whose object has n slots, δ_i is 1/((n-1)·T·|z_i|) times

        Σ_{j of its object} (z_j - s_ij·z_i)(1 - P_ij)  -  Σ_{k of others} (z_k - s_ik·z_i)·P_ik

    where k cycles through the other objects' slots, once for each j, for at most `contrastive_neg_max` terms.

    Attributes:
        yolo_layer: the head whose assignments say which slots hold objects.
        temperature: T.
        cls_normalizer: multiplies δ.
        max_delta: bounds δ.
        contrastive_neg_max: the most terms that push a slot away from other objects.
    """

    sections = ("contrastive",)
    sources_key = "yolo_layer"
    only = ALEXEYAB
    inert = ("classes",)

    yolo_layer: int = key()
    temperature: float = key(default=1.0, low=0.02, training=True)
    cls_normalizer: float = 1.0
    max_delta: float | None = key(default=None, low=0, training=True)
    contrastive_neg_max: int = key(default=3, low=1, training=True)

    def sources(self) -> tuple[int, ...]:
        return -1, self.yolo_layer

    def shape(self, *inputs: Shape) -> Shape:
        if inputs[0][:2] != inputs[1][:2]:
            raise SizeMismatch("the embeddings and the yolo_layer have different grids")
        return inputs[0]

    def __call__(self, scope: Scope, x: Map, head: Map) -> Map:
        return x

    def cost(self, scope: Scope, y: Map, *inputs: Map) -> Scalar:
        head = scope.layers[1]
        if not isinstance(head, Yolo) or y.shape[3] % len(head.used):
            raise self.fault("yolo_layer must name a [yolo] whose anchors divide the channels", "yolo_layer")
        whole = functools.partial(sharing.gathered, steps=scope.steps)
        truths, batch = jax.tree.map(whole, head.truths(scope)), y.shape[0] * sharing.devices(y)
        embeddings = whole(outside_gradient(y)).reshape(batch, -1, y.shape[3] // len(head.used))
        slots = jax.vmap(lambda truths: head.assign(truths, y.shape[1:3], scope.input_size).ravel())(truths)
        count = embeddings.shape[1]
        taken = jax.vmap(is_last, (0, None))(slots, count).ravel()

        # One row an assignment, in the order of Darknet's memory: image, anchor, cell.
        image, row, anchor = jnp.indices((*truths.present.shape, len(head.used))).reshape(3, -1)
        order = jnp.argsort((image * len(head.used) + anchor) * (count + 1) + slots.ravel())
        image, row, slots, taken = (array[order] for array in (image, row, slots.ravel(), taken))
        objects = image // 2 * truths.present.shape[1] + row
        kinds = truths.classes[image, row] * scope.steps + image // (batch // scope.steps)

        each = self._delta(embeddings[image, slots], taken, objects, kinds) * self.cls_normalizer
        if self.max_delta is not None:
            each = jnp.clip(each, -self.max_delta, self.max_delta)
        delta = jnp.zeros_like(embeddings).at[image, jnp.where(taken, slots, count)].add(each, mode="drop")
        delta = sharing.own_rows(delta, y, scope.steps)
        return ops.with_delta(inputs[0], (delta**2).sum(), delta.reshape(y.shape))

    def _delta(self, z: Array, taken: Array, objects: Array, kinds: Array) -> Array:
        length = jnp.maximum(jnp.linalg.norm(z, axis=1, keepdims=True), 1e-12)
        cosine = (z / length) @ (z / length).T
        paired = taken[:, None] & taken & (kinds[:, None] == kinds) & ~jnp.eye(len(z), dtype=bool)
        same = objects[:, None] == objects
        likeness = jnp.where(paired, jnp.exp(cosine / self.temperature), 0)
        others = likeness.sum(0) - likeness
        p = jnp.where(likeness <= others, likeness / jnp.maximum(others, 1e-30), 0.9999)

        positive, negative = paired & same, paired & ~same
        partners, rivals = positive.sum(1, keepdims=True), negative.sum(1, keepdims=True)
        terms = jnp.minimum(partners * rivals, self.contrastive_neg_max)
        visits = (terms - jnp.cumsum(negative, 1) + rivals) // jnp.maximum(rivals, 1)
        pull = jnp.where(positive, 1 - p, 0) - jnp.where(negative, visits * p, 0)
        return (pull @ z - (pull * cosine).sum(1, keepdims=True) * z) / (
            jnp.maximum(partners, 1) * self.temperature * length
        )
