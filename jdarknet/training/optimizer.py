"""Darknet's update rules, composed from optax's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jdarknet.layers.base import Slot
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params
from jdarknet.ops.arrays import Array
from jdarknet.training.masks import by_array, decay_mask, first_update
from jdarknet.training.schedule import schedule


class IterationState(NamedTuple):
    iteration: Array  # the last one done


def _by_iteration(
    start: int | Array, update: Callable[[Array, Params, Params], Params]
) -> optax.GradientTransformation:
    """A transformation that knows the iteration. The start is state, so resuming compiles the same program."""

    def step(updates: Any, state: Any, params: Any = None) -> tuple[Any, IterationState]:
        iteration = optax.safe_increment(state.iteration)
        return update(iteration, updates, params), IterationState(iteration)

    return optax.GradientTransformation(lambda params: IterationState(jnp.array(start, jnp.int32)), step)


def _adam(net: Network, start: int | Array) -> optax.GradientTransformation:
    settings = net.settings
    adam = optax.scale_by_adam(settings.b1, settings.b2, net.rules.adam_eps if settings.eps is None else settings.eps)
    count = 0 if net.rules.adam_restarts else start
    return optax.chain(
        optax.add_decayed_weights(settings.decay),
        optax.scale(settings.images_per_iteration),
        adam._replace(init=lambda params: optax.tree.set(adam.init(params), count=jnp.array(count, jnp.int32))),
    )


def optimizer(net: Network, start_iteration: int | Array = 0) -> optax.GradientTransformation:
    """Darknet's update rule and schedule, for the per-image gradient g of `jd.loss`.

        SGD    u = momentum·u + g + decay·w;  w -= rate·u      biases and scales do not decay
        Adam   standard Adam on B·(g + decay·w), for a batch of B; everything decays

    A layer's `learning_rate` multiplies the rate. Its `dont_update` and `burnin_update`, and in AlexeyAB's dialect a
    later `stopbackward=1`, hold it still. `clip` clamps convolution weights after the update.

    Args:
        net: the network, whose [net] section gives the constants.
        start_iteration: how many iterations are already done.

    Returns:
        An optax transformation, whose `update` needs the params.

    Example:
        >>> done = jd.images_seen(state) // net.settings.images_per_iteration
        >>> tx = optax.chain(optax.clip_by_global_norm(10), jd.optimizer(net, done))
        >>> opt_state = tx.init(params)
    """
    settings, rate = net.settings, schedule(net)

    def bound(index: int, slot: Slot) -> float:
        return net.layers[index].weight_bound(settings.clip) if slot.role == "weight" else 0

    def multiplier(index: int, slot: Slot) -> float:
        return 0.0 if net.is_idle(index) else net.layers[index].learning_rate

    def descend(iteration: Array, updates: Params, params: Params) -> Params:
        step = -rate(iteration)

        def update(direction: Array, weights: Array, multiplier: float, first: float, bound: float) -> Array:
            factor = multiplier * step
            if multiplier and first > 1:
                factor = jnp.where(iteration >= first, factor, 0)
            return jnp.clip(weights + factor * direction, -bound, bound) - weights if bound else factor * direction

        firsts = by_array(net, lambda index, _: first_update(net, index))
        return jax.tree.map(update, updates, params, by_array(net, multiplier), firsts, by_array(net, bound))

    if settings.adam:
        rule = _adam(net, start_iteration)
    else:
        rule = optax.chain(optax.add_decayed_weights(settings.decay, decay_mask(net)), optax.trace(settings.momentum))
    return optax.chain(rule, _by_iteration(start_iteration, descend))
