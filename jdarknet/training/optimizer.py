"""Darknet's update rules, composed from optax's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jdarknet.layers.base import Slot
from jdarknet.layers.convolutional import Convolutional
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params
from jdarknet.ops.arrays import Array
from jdarknet.training.schedule import schedule


class IterationState(NamedTuple):
    iteration: Array  # the last one done


def _by_array(net: Network, value: Callable[[int, Slot], Any]) -> Params:
    """A tree like params."""
    trees = {
        node.name: {name: value(index, slot) for name, slot in node.slots.items() if slot.trained}
        for index, node in enumerate(net.nodes)
        if node.slots
    }
    return {name: tree for name, tree in trees.items() if tree}


def _by_iteration(start: int, update: Callable[[Array, Params, Params], Params]) -> optax.GradientTransformation:
    """A transformation that knows the iteration. The start is state, so resuming compiles the same program."""

    def step(updates: Any, state: Any, params: Any = None) -> tuple[Any, IterationState]:
        iteration = optax.safe_increment(state.iteration)
        return update(iteration, updates, params), IterationState(iteration)

    return optax.GradientTransformation(lambda params: IterationState(jnp.array(start, jnp.int32)), step)


def _adam(net: Network, start: int) -> optax.GradientTransformation:
    settings = net.settings
    adam = optax.scale_by_adam(settings.b1, settings.b2, net.rules.adam_eps if settings.eps is None else settings.eps)
    count = 0 if net.rules.adam_restarts else start
    return optax.chain(
        optax.add_decayed_weights(settings.decay),
        optax.scale(settings.images_per_iteration),
        adam._replace(init=lambda params: optax.tree.set(adam.init(params), count=jnp.array(count, jnp.int32))),
    )


def optimizer(net: Network, start_iteration: int = 0) -> optax.GradientTransformation:
    """Darknet's update rule and schedule, for the per-image gradient g of `jd.loss`.

        SGD    u = momentum·u + g + decay·w;  w -= rate·u      biases and scales do not decay
        Adam   standard Adam on B·(g + decay·w), for a batch of B; everything decays

    A layer's `learning_rate` multiplies the rate. Its `dont_update` and `burnin_update`, and in AlexeyAB's dialect a
    later `stopbackward=1`, hold it still. `clip` clamps convolution weights after the update.

    Args:
        net: the network, whose [net] section gives the constants.
        start_iteration: how many iterations are already done.
    """
    settings, rate = net.settings, schedule(net)

    def descend(iteration: Array, updates: Params, params: Params) -> Params:
        def factor(index: int, slot: Slot) -> Array:
            layer = net.layers[index]
            first = max(layer.dont_update + 1, layer.burnin_update * settings.burn_in)
            value = 0.0 if net.is_idle(index) else -layer.learning_rate
            return jnp.where(iteration >= first, value * current, 0) if first > 1 else value * current

        def bound(index: int, slot: Slot) -> float:
            layer = net.layers[index]
            return (layer.clip or settings.clip) if isinstance(layer, Convolutional) and slot.role == "weight" else 0

        def update(direction: Array, weights: Array, factor: Array, bound: float) -> Array:
            return jnp.clip(weights + factor * direction, -bound, bound) - weights if bound else factor * direction

        current = rate(iteration)
        return jax.tree.map(update, updates, params, _by_array(net, factor), _by_array(net, bound))

    if settings.adam:
        rule = _adam(net, start_iteration)
    else:
        decays = _by_array(net, lambda index, slot: slot.role == "weight")
        rule = optax.chain(optax.add_decayed_weights(settings.decay, decays), optax.trace(settings.momentum))
    return optax.chain(rule, _by_iteration(start_iteration, descend))
