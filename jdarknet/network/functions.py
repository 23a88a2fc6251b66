"""The pure functions of a network."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jdarknet import ops
from jdarknet.formats.errors import DarknetError
from jdarknet.network import meshes
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import Carry, Outputs, Pass, walk
from jdarknet.ops.arrays import Examples, Key, Scalar
from jdarknet.ops.derivatives import is_traced
from jdarknet.ops.fusion import fused, fused_with_gradient

LossFunction = Callable[[Network, Params, State, Any, Any, Key | None], tuple[Scalar, State]]  # like `loss`


# Called outside jit, a network still compiles as one program, which is far quicker than one for each operation.
@functools.partial(jax.jit, static_argnames=("train", "layers"))
def _walk(
    net: Network, params: Params, state: State, x: Examples, *, train: bool = False, layers: Any = None, **arrays: Any
) -> Pass:
    def run(params: Params, state: State, x: Examples, arrays: dict[str, Any]) -> Pass:
        return walk(net, params, state, x, train=train, layers=layers, **arrays)

    function, arguments = run if train else fused(run), (params, state, x, arrays)
    if mesh := meshes.explicit_mesh(arguments):
        outputs, rest = meshes.by_batch(mesh, x, 1 + net.is_recurrent), meshes.replicated(mesh)
        return meshes.with_automatic_axes(function, Pass(outputs, rest, rest, rest), *arguments)  # type: ignore[arg-type]
    return function(*arguments)


def _merged(net: Network, before: State, after: State, x: Examples) -> State:
    return meshes.merged(before, after, x, images=math.prod(jnp.shape(x)[: 1 + net.is_recurrent]))


def apply(
    net: Network,
    params: Params,
    state: State,
    x: Examples,
    train: bool = False,
    key: Key | None = None,
    layers: Sequence[int] | None = None,
) -> tuple[Outputs, State]:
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

    Example:
        >>> (features,), state = jd.apply(net, params, state, x, layers=[0])
        >>> features.shape[:3]
        (2, 32, 32)
    """
    key, layers = meshes.key_of_device(key, x), None if layers is None else tuple(layers)
    result = _walk(net, params, state, x, train=train, key=key, layers=layers)
    return result.outputs, _merged(net, state, result.state, x) if train else result.state


def loss(
    net: Network, params: Params, state: State, x: Examples, truth: Examples | None, key: Key | None = None
) -> tuple[Scalar, State]:
    """The loss that Darknet prints, whose gradient is Darknet's own, per image and with the usual sign.

    Args:
        net: a network that ends in [cost], [softmax], a detection head or another `Loss`.
        params: from `init` or `load`.
        state: likewise.
        x: as for `apply`.
        truth: shaped like the output for cost and softmax layers. For detection heads it is [B, M, 5] rows of
            (class, cx, cy, w, h), padded with zeros. None gives no cost.
        key: for the layers that draw random numbers.

    Returns:
        The loss, and the new state, which takes no gradient.

    Example:
        >>> (value, state), grads = jax.value_and_grad(jd.loss, 1, has_aux=True)(net, params, state, x, truth, key)
        >>> grads.keys() == params.keys()
        True
    """
    if truth is None:
        return jnp.zeros(()), apply(net, params, state, x, train=True, key=key)[1]
    has_traced_binarizer = net.binarizer != ops.Binarizer() and any(map(is_traced, net.binarizer))
    if has_traced_binarizer or meshes.explicit_mesh((params, state, x, truth)):
        value, _, state = loss_and_outputs(net, params, state, x, truth, key, layers=[])
        return value, state
    value, new_state = _fused_loss(net, params, state, x, jnp.asarray(truth), meshes.key_of_device(key, x))
    return value, _merged(net, state, new_state, x)


def loss_and_outputs(
    net: Network,
    params: Params,
    state: State,
    x: Examples,
    truth: Examples,
    key: Key | None = None,
    *,
    layers: Sequence[int] | None = None,
) -> tuple[Scalar, Outputs, State]:
    """`loss` and the outputs of `apply` from one pass, for a loss that adds a term of its own to Darknet's.

    The outputs of [softmax] and [logistic] pass a gradient on with no Jacobian here, so build on the layer before.

    Args:
        net: as for `loss`.
        params: likewise.
        state: likewise.
        x: likewise.
        truth: likewise.
        key: likewise.
        layers: as for `apply`.

    Returns:
        The loss, the outputs, and the new state.

    Example:
        >>> def sparse_loss(net, params, state, x, truth, key):
        ...     value, (features,), state = jd.loss_and_outputs(net, params, state, x, truth, key, layers=[1])
        ...     return value + 0.01 * abs(features).mean(), state
        >>> run, metrics = jd.train_step(net, jd.start_training(net, params, state), x, truth, loss=sparse_loss)
    """
    key, layers = meshes.key_of_device(key, x), None if layers is None else tuple(layers)
    result = _walk(net, params, state, x, train=True, key=key, truth=jnp.asarray(truth), layers=layers)
    return _cost_of(result), result.outputs, _merged(net, state, jax.lax.stop_gradient(result.state), x)


def _cost_of(result: Pass) -> Scalar:
    if result.loss is None:
        raise DarknetError("this network has no loss: end it with [cost], [softmax] or a detection head")
    return result.loss


@functools.partial(fused_with_gradient, rule="jd.loss")
def _fused_loss(net: Network, params: Params, state: State, x: Any, truth: Any, key: Any) -> tuple[Scalar, State]:
    result = walk(net, params, state, x, train=True, key=key, truth=truth)
    return _cost_of(result), result.state


def stream(
    net: Network, params: Params, state: State, x: Examples, carry: Carry | None = None
) -> tuple[Outputs, Carry]:
    """Runs a recurrent network on the next steps of a sequence.

    Args:
        net: the network.
        params: from `init` or `load`.
        state: likewise.
        x: [T, B, ...].
        carry: what the previous call returned; None starts from zeros.

    Returns:
        The outputs, as from `apply`, and the new carry.

    Example:
        >>> gru = jd.Network(jd.Settings(inputs=4), [jd.layers.Gru(output=8)])
        >>> params, state = jd.init(gru, key)
        >>> outputs, carry = jd.stream(gru, params, state, np.ones((5, 1, 4)))
        >>> (y,), carry = jd.stream(gru, params, state, np.ones((1, 1, 4)), carry)
        >>> y.shape
        (1, 1, 8)
    """
    result = _walk(net, params, state, x, carry=carry)
    return result.outputs, result.carry
