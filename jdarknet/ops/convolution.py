"""Convolution and its two gradients. Each is linear in both operands, and its transposes are the other two."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad

from jdarknet.kernels import plans
from jdarknet.kernels.host import Host
from jdarknet.ops.arrays import Array, Filters, Map, require_shape
from jdarknet.ops.primitives import Op, Sliding
from jdarknet.ops.windows import Pair, Window


def conv(
    x: Map, weights: Filters, stride: int | Pair = 1, padding: int | Pair = 0, dilation: int = 1, groups: int = 1
) -> Map:
    """Convolution as Darknet means it (cross-correlation).

    Args:
        x: [B, H, W, C].
        weights: [height, width, C/groups, filters].
        stride: one number, or (vertical, horizontal).
        padding: the zeros on each side.
        dilation: the spacing of the taps.
        groups: how many independent slices the channels and filters form.

    Returns:
        [B, H', W', filters]. It is differentiable to any order.

    Example:
        >>> jd.ops.conv(jnp.ones((1, 8, 8, 3)), jnp.ones((3, 3, 3, 16)), stride=2, padding=1).shape
        (1, 4, 4, 16)
    """
    x = jnp.asarray(x)
    require_shape("x", x, [None] * 4, "[B, H, W, C]")
    require_shape("weights", weights, [None] * 4, "[height, width, C/groups, filters]")
    if x.shape[3] != weights.shape[2] * groups or weights.shape[3] % groups:
        raise ValueError(f"cannot convolve NHWC {x.shape} with HWIO {weights.shape} in {groups} group(s)")
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise ValueError(f"cannot convolve {x.dtype}: the weights would be rounded to it; convert x to floats")
    spec = Convolution(Window.of(weights.shape[:2], stride, padding, dilation), x.shape[1:3], groups)
    return FORWARD(x, jnp.asarray(weights, x.dtype), spec=spec)[0]


@dataclasses.dataclass(frozen=True)
class Convolution:
    window: Window
    size: tuple[int, ...]  # of the input
    groups: int

    def __call__(self, x: Map, weights: Array) -> Map:
        """XLA's own, which is cuDNN on a GPU."""
        _, stride, padding, dilation = self.window
        layouts = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, weights, stride, padding, None, dilation, layouts, self.groups)


class _Bilinear(Op):
    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        (a, b), (da, db) = primals, tangents
        pairs = [pair for pair in ((a, db), (da, b)) if not any(isinstance(each, ad.Zero) for each in pair)]
        first, *second = (self.primitive.bind(*pair, **params)[0] for pair in pairs)
        return self.primitive.bind(a, b, **params), [ad.add_jaxvals(first, *second) if second else first]

    def transpose(self, cotangents: Sequence[Any], *operands: Any, **params: Any) -> Sequence[Any]:
        (a, b), cotangent = operands, ad.instantiate_zeros(cotangents[0])
        op, *pair = self.back_to_first(cotangent, b) if ad.is_undefined_primal(a) else self.back_to_second(a, cotangent)
        (result,) = op.primitive.bind(*pair, **params)
        return [result, None] if ad.is_undefined_primal(a) else [None, result]

    def back_to_first(self, cotangent: Array, second: Array) -> tuple[Op, Array, Array]:
        """The op that gives the first operand's cotangent, with its operands."""
        raise NotImplementedError

    def back_to_second(self, first: Array, cotangent: Array) -> tuple[Op, Array, Array]:
        raise NotImplementedError


class _Forward(_Bilinear, Sliding):
    """(x, weights) to y."""

    def plain(self, *arrays: Array, spec: Convolution) -> Sequence[Array]:
        return [spec(*arrays)]

    def layer(self, *weights: Array, spec: Convolution) -> plans.Layer:
        return plans.Layer("conv", *spec.window.axes(spec.size), weights[0], spec.groups)

    def back_to_first(self, cotangent: Array, second: Array) -> tuple[Op, Array, Array]:
        return INPUT_GRADIENT, cotangent, second

    def back_to_second(self, first: Array, cotangent: Array) -> tuple[Op, Array, Array]:
        return WEIGHT_GRADIENT, first, cotangent


class _InputGradient(_Bilinear, Sliding):
    """(dy, weights) to dx."""

    def plain(self, *arrays: Array, spec: Convolution) -> Sequence[Array]:
        dy, weights = arrays
        x = jnp.zeros_like(dy, shape=(dy.shape[0], *spec.size, weights.shape[2] * spec.groups))
        return jax.vjp(lambda x: spec(x, weights), x)[1](dy)

    def layer(self, *weights: Array, spec: Convolution) -> plans.Layer:
        return FORWARD.layer(*weights, spec=spec)._replace(kind="transposed conv")

    def back_to_first(self, cotangent: Array, second: Array) -> tuple[Op, Array, Array]:
        return FORWARD, cotangent, second

    def back_to_second(self, first: Array, cotangent: Array) -> tuple[Op, Array, Array]:
        return WEIGHT_GRADIENT, cotangent, first


class _WeightGradient(_Bilinear):
    """(x, dy) to dweights."""

    def maps(self, spec: Convolution) -> int:
        return 2

    def looks_back(self) -> bool:
        return True

    def is_summed(self, spec: Convolution) -> bool:
        return True

    def plain(self, *arrays: Array, spec: Convolution) -> Sequence[Array]:
        x, dy = arrays
        weights = jnp.zeros_like(dy, shape=(*spec.window.size, x.shape[3] // spec.groups, dy.shape[3]))
        return jax.vjp(lambda weights: spec(x, weights), weights)[1](dy)

    def kernel(self, host: Host, *arrays: plans.Map, spec: Convolution) -> Sequence[Array]:
        x, dy = arrays
        return [plans.weight_gradient(host, x, dy.array, *spec.window.axes(spec.size), spec.groups)]

    def back_to_first(self, cotangent: Array, second: Array) -> tuple[Op, Array, Array]:
        return INPUT_GRADIENT, second, cotangent

    def back_to_second(self, first: Array, cotangent: Array) -> tuple[Op, Array, Array]:
        return FORWARD, first, cotangent


FORWARD = _Forward("jdarknet_conv")
INPUT_GRADIENT = _InputGradient("jdarknet_conv_input_gradient")
WEIGHT_GRADIENT = _WeightGradient("jdarknet_conv_weight_gradient")
