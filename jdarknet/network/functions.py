"""The pure functions of a network."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jdarknet.formats.errors import DarknetError
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import Carry, Pass, walk
from jdarknet.ops.arrays import Array
from jdarknet.ops.fusion import fused, fused_with_gradient


# Called outside jit, a network still compiles as one program, which is far quicker than one for each operation.
@functools.partial(jax.jit, static_argnames=("train", "layers"))
def _walk(net: Network, *arguments: Any, train: bool = False, layers: Any = None, **arrays: Any) -> Pass:
    def run(arguments: tuple, arrays: dict[str, Any]) -> Pass:
        return walk(net, *arguments, train=train, layers=layers, **arrays)

    return (run if train else fused(run))(arguments, arrays)


def apply(
    net: Network,
    params: Params,
    state: State,
    x: Array,
    train: bool = False,
    key: Array = None,
    layers: Sequence[int] | None = None,
) -> tuple[tuple[Array, ...], State]:
    """Runs the network.

    Args:
        net: the network.
        params: from `init` or `load`.
        state: likewise.
        x: [B, H, W, C] or [B, N], floats in [0, 1] or uint8, with a leading time axis for recurrent networks. A
            fully convolutional network takes any valid height and width.
        train: use dropout and batch statistics, and update the state.
        key: for the layers that draw random numbers in training.
        layers: the indices of the layers whose outputs are wanted, in place of the heads'.

    Returns:
        One output for each head, or the last layer's; and the new state.
    """
    result = _walk(net, params, state, x, train=train, key=key, layers=None if layers is None else tuple(layers))
    return result.outputs, result.state


def loss(net: Network, params: Params, state: State, x: Array, truth: Array, key: Array = None) -> tuple[Array, State]:
    """The loss that Darknet prints, whose gradient is Darknet's own, per image and with the usual sign.

    `truth` is shaped like the output for cost and softmax layers. For detection heads it is [B, M, 5] rows of
    (class, cx, cy, w, h), padded with zeros. A truth of None gives no cost.

    Example:
        (value, state), grads = jax.value_and_grad(jd.loss, argnums=1, has_aux=True)(net, params, state, x, truth, key)
    """
    if truth is None:
        return jnp.zeros(()), _walk(net, params, state, x, train=True, key=key).state
    return _compiled_loss(net, params, state, x, jnp.asarray(truth), key)


def _loss(net: Network, params: Params, state: State, x: Array, truth: Array, key: Array) -> tuple[Array, State]:
    result = walk(net, params, state, x, train=True, key=key, truth=truth)
    if result.loss is None:
        raise DarknetError("this network has no loss: end it with [cost], [softmax] or a detection head")
    return result.loss, result.state


_compiled_loss = fused_with_gradient(_loss)


def stream(
    net: Network, params: Params, state: State, x: Array, carry: Carry | None = None
) -> tuple[tuple[Array, ...], Carry]:
    """Runs a recurrent network on the next steps of a sequence.

    Args:
        net: the network.
        params: from `init` or `load`.
        state: likewise.
        x: [T, B, ...].
        carry: what the previous call returned; None starts from zeros.

    Returns:
        The outputs, as from `apply`, and the new carry.
    """
    result = _walk(net, params, state, x, carry=carry)
    return result.outputs, result.carry
