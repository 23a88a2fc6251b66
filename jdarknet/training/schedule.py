"""Darknet's learning-rate policies."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jdarknet.formats.errors import raise_all
from jdarknet.network.graph import Network
from jdarknet.network.settings import Settings
from jdarknet.ops.arrays import Scalar


def _steps(settings: Settings, i: Scalar) -> Scalar:
    # Darknet stops at the first step that is still ahead, even if a later one has passed.
    reached = i[None] >= np.maximum.accumulate(np.array(settings.steps, np.float32))
    return jnp.where(reached, np.array(settings.scales, np.float32), 1).prod()


def _sgdr(settings: Settings, i: Scalar) -> Scalar:
    first, growth = settings.sgdr_cycle or max(settings.max_batches, 1), settings.sgdr_mult
    if growth == 1:
        progress = i / first - jnp.maximum(jnp.ceil(i / first) - 1, 0)
    else:
        lengths = np.array([first * growth**n for n in range(32) if first * growth ** (n - 1) < 2**32], np.float32)
        cycle = (i[None] > lengths.cumsum()).sum()
        progress = (i - jnp.asarray(lengths.cumsum() - lengths)[cycle]) / jnp.asarray(lengths)[cycle]
    floor = settings.learning_rate_min / (settings.learning_rate or 1)
    return floor + (1 - floor) * (1 + jnp.cos(jnp.pi * progress)) / 2


def _random(settings: Settings, i: Scalar) -> Scalar:
    key = jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), i.astype(jnp.uint32))
    return jax.random.uniform(key) ** settings.power


# The factor on the learning rate at iteration i.
_POLICIES: dict[str, Callable[[Settings, Scalar], Scalar]] = {
    "constant": lambda s, i: jnp.ones_like(i),
    "step": lambda s, i: s.scale ** (i // s.step),
    "steps": _steps,
    "exp": lambda s, i: s.gamma**i,
    "poly": lambda s, i: jnp.maximum(1 - i / max(s.max_batches, 1), 0) ** s.power,
    "sigmoid": lambda s, i: jax.nn.sigmoid(s.gamma * (s.step - i)),
    "random": _random,
    "sgdr": _sgdr,
}


def schedule(net: Network) -> Callable[[ArrayLike], Scalar]:
    """The learning rate as a function of Darknet's iteration number, which is 1 for the first update.

    While i < burn_in the rate is learning_rate·(i/burn_in)^power; then the cfg's policy takes over.

    Args:
        net: the network, whose [net] section gives the constants.

    Returns:
        A function of the iteration, which may be traced.

    Example:
        >>> rate = jd.schedule(net.with_settings(learning_rate=1, burn_in=10, power=1))
        >>> print(rate(5))
        0.5
    """
    raise_all(net.training_faults())
    settings = net.settings

    def rate(iteration: ArrayLike) -> Scalar:
        i = jnp.asarray(iteration, jnp.float32)
        warming = (i / max(settings.burn_in, 1)) ** settings.power
        factor = jnp.where(i < settings.burn_in, warming, _POLICIES[settings.policy](settings, i))
        return settings.learning_rate * factor

    return rate
