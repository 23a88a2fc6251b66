"""Which parameters decay and which are frozen, as trees like the params."""

import math
from collections.abc import Callable

import jax

from jdarknet.layers.base import Slot
from jdarknet.network.graph import Network


def by_array[T](net: Network, value: Callable[[int, Slot], T]) -> dict[str, dict[str, T]]:
    """A tree like params, from the index of each array's layer and its slot."""
    tree: dict[str, dict[str, T]] = {}
    for index, node in enumerate(net.nodes):
        for name, slot in node.slots.items():
            if slot.trained:
                tree.setdefault(node.name, {})[name] = value(index, slot)
    return tree


def first_update(net: Network, index: int) -> float:
    """The first iteration that a layer's own keys allow to change it; infinity if none."""
    layer = net.layers[index]
    return max(layer.dont_update + 1, layer.burnin_update * net.settings.burn_in) if layer.learning_rate else math.inf


def first_moves(net: Network) -> dict[str, dict[str, float]]:
    """For each array, the first iteration in which it is not frozen."""
    reached = [math.inf if layer.onlyforward else first for layer, first in zip(net.layers, net.frozen_until)]
    return by_array(net, lambda index, _: max(reached[index], first_update(net, index)))


def decay_mask(net: Network) -> dict[str, dict[str, bool]]:
    """Marks the weights, which Darknet decays, and not the biases and scales.

    Args:
        net: the network.

    Returns:
        A tree like params, of booleans.

    Example:
        >>> tx = optax.adamw(1e-3, weight_decay=0.05, mask=jd.decay_mask(net))
        >>> jd.decay_mask(net)["000_convolutional"]
        {'biases': False, 'scales': False, 'weights': True}
    """
    return by_array(net, lambda _, slot: slot.role == "weight")


def freeze_mask(net: Network, *, iteration: int | None = None) -> dict[str, dict[str, bool]]:
    """Marks what `stopbackward`, `onlyforward`, `dont_update`, `burnin_update` or `learning_rate=0` holds still.

    `train_step` holds these still under a transformation of yours, so this is for a step of your own. Darknet's
    optimiser goes on decaying the layers that merely get no gradient.

    Args:
        net: the network.
        iteration: counted from 1; by default only what stays frozen throughout is marked.

    Returns:
        A tree like params, of booleans.

    Example:
        >>> frozen = jd.freeze_mask(jd.load_cfg(cfg, overrides={"1.stopbackward": 1}))
        >>> tx = optax.selective_transform(optax.adamw(1e-3), freeze_mask=frozen)
        >>> frozen["000_convolutional"]["weights"]
        True
    """

    def is_frozen(first: float) -> bool:
        return first == math.inf if iteration is None else iteration < first

    return jax.tree.map(is_frozen, first_moves(net))
