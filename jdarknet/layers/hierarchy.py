"""Probabilities over a tree of classes, which run along the last axis."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet.formats.tree import Tree
from jdarknet.ops.arrays import AnyArray, Array, namespace


def _among_siblings(reduce: Callable[..., Array], x: Array, tree: Tree) -> Array:
    by_group = reduce(jnp.moveaxis(x, -1, 0), tree.groups, int(tree.groups[-1]) + 1, indices_are_sorted=True)
    return jnp.moveaxis(by_group[tree.groups], 0, -1)


def log_softmax(x: Array, tree: Tree) -> Array:
    """The log probability of each class given its parent."""
    x = x - jax.lax.stop_gradient(_among_siblings(jax.ops.segment_max, x, tree))
    return x - jnp.log(_among_siblings(jax.ops.segment_sum, jnp.exp(x), tree))


def absolute(conditional: Array, tree: Tree) -> Array:
    """The product of each class's value and its ancestors', doubling the span that it covers each round."""
    product, above = conditional, np.array(tree.parents)
    while above.max() >= 0:
        product = product * jnp.where(above >= 0, product[..., np.maximum(above, 0)], 1)
        above = np.where(above >= 0, above[above], -1)
    return product


def descend(probabilities: Array, tree: Tree, thresh: float) -> Array:
    """Marks the classes met by following the likeliest child from the root while their product exceeds `thresh`."""
    likeliest = probabilities == _among_siblings(jax.ops.segment_max, probabilities, tree)
    return (absolute(jnp.where(likeliest, probabilities, 0), tree) > thresh) | (likeliest & (tree.groups == 0))


def targets(classes: AnyArray, tree: Tree) -> tuple[Array, Array]:
    """For each of `classes`, two masks over all classes: it and its ancestors; and those with their siblings."""
    xp = namespace(classes)
    lineages = xp.asarray(tree.lineages)[classes][..., None]
    groups = xp.where(lineages >= 0, xp.asarray(tree.groups)[lineages], -1)
    return (lineages == np.arange(len(tree.parents))).any(-2), (groups == tree.groups).any(-2)
