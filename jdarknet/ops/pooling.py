"""Pooling over NHWC maps."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad

from jdarknet.kernels import plans
from jdarknet.kernels.host import Host
from jdarknet.ops.arrays import Array, Map, Rows, require_shape
from jdarknet.ops.primitives import Op, Sliding
from jdarknet.ops.windows import Pair, Window, pair, tap_views


def pool_window(size: int, stride: int | Pair, padding: int | None = None) -> Window:
    """Darknet's pooling window: `padding` is a total, size-1 by default, and its smaller half goes before."""
    padding = size - 1 if padding is None else padding
    sides = padding // 2, padding - padding // 2
    return Window((size, size), pair(stride), (sides, sides))


def _trimmed(window: Window, x: Map) -> Window:
    """The window without the trailing padding that no output reads."""
    rows, columns = (
        (axis.before, max(0, (axis.outputs - 1) * axis.stride + axis.taps - axis.before - axis.size))
        for axis in window.axes(x.shape[1:3])
    )
    return window._replace(padding=(rows, columns))


def maxpool(x: Map, size: int, stride: int | Pair, padding: int | None = None) -> Map:
    """Padding never wins, and the first maximum in reading order takes all of the gradient.

    Args:
        x: [B, H, W, C].
        size: the side of the window.
        stride: one number, or (vertical, horizontal).
        padding: the total for each axis; size-1 by default.

    Returns:
        [B, H', W', C].

    Example:
        >>> print(jd.ops.maxpool(jnp.arange(8.0).reshape(1, 2, 4, 1), size=2, stride=2).ravel())
        [5. 7.]
    """
    x = jnp.asarray(x)
    require_shape("x", x, [None] * 4, "[B, H, W, C]")
    return _MAXPOOL(x, spec=_Pool(_trimmed(pool_window(size, stride, padding), x), x.shape[1:3]))[0]


def column_maximum(x: Map) -> Map:
    """[B, H, W, C] to [B, H, 1, C], with the gradient of `maxpool`."""
    return _MAXPOOL(x, spec=_Pool(Window((1, x.shape[2])), x.shape[1:3]))[0]


@dataclasses.dataclass(frozen=True)
class _Pool:
    window: Window
    size: tuple[int, ...]  # of the input

    def __call__(self, x: Map) -> Map:
        size, stride, padding, _ = self.window
        return lax.reduce_window(x, -np.inf, lax.max, (1, *size, 1), (1, *stride, 1), ((0, 0), *padding, (0, 0)))


class _Maxpool(Sliding):
    def plain(self, *arrays: Array, spec: _Pool) -> Sequence[Array]:
        return [spec(*arrays)]

    def layer(self, *weights: Array, spec: _Pool) -> plans.Layer:
        return plans.Layer("maxpool", *spec.window.axes(spec.size))

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        return self.primitive.bind(*primals, **params), _PICK.primitive.bind(*primals, *tangents, **params)


class _Routing(Op):
    """Moves its second operand between the outputs of a maxpool and the places of the first operand's maxima."""

    def maps(self, spec: _Pool) -> int:
        return 2

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        moved = self.primitive.bind(primals[0], ad.instantiate_zeros(tangents[1]), **params)
        return self.primitive.bind(*primals, **params), moved

    def transpose(self, cotangents: Sequence[Any], *operands: Any, **params: Any) -> Sequence[Any]:
        other = _UNPOOL if self is _PICK else _PICK
        return [None, *other.primitive.bind(operands[0], ad.instantiate_zeros(cotangents[0]), **params)]


class _Pick(_Routing):
    """It runs only in forward mode, and has no kernel."""

    def plain(self, *arrays: Array, spec: _Pool) -> Sequence[Array]:
        x, tangent = arrays
        return jax.linear_transpose(lambda dy: _UNPOOL.plain(x, dy, spec=spec)[0], spec(x))(tangent)

    def kernel(self, host: Host, *arrays: plans.Map, spec: _Pool) -> Sequence[Array]:
        return self.plain(*(each.array for each in arrays), spec=spec)


class _Unpool(_Routing):
    def looks_back(self) -> bool:
        return True

    def plain(self, *arrays: Array, spec: _Pool) -> Sequence[Array]:
        x, dy = arrays
        return jax.vjp(spec, x)[1](dy)

    def kernel(self, host: Host, *arrays: plans.Map, spec: _Pool) -> Sequence[Array]:
        x, dy = arrays
        return [plans.unpool(host, x, dy.array, *spec.window.axes(spec.size))]


_MAXPOOL, _PICK, _UNPOOL = _Maxpool("jdarknet_maxpool"), _Pick("jdarknet_pick"), _Unpool("jdarknet_unpool")


def avgpool(x: Map) -> Rows:
    """The mean of each channel.

    Args:
        x: [B, H, W, C].

    Returns:
        [B, C].

    Example:
        >>> print(jd.ops.avgpool(jnp.arange(4.0).reshape(1, 2, 2, 1)))
        [[1.5]]
    """
    require_shape("x", x, [None] * 4, "[B, H, W, C]")
    return jnp.mean(x, axis=(1, 2))


def local_avgpool(x: Map, size: int, stride: int | Pair, padding: int | None = None) -> Map:
    """The mean of each window, leaving the padding out."""
    window = _trimmed(pool_window(size, stride, padding), x)
    first, *rest = tap_views(x, window)
    return sum(rest, first) / window.inside(x.shape[1:3]).sum(-1)[None, :, :, None].astype(x.dtype)
