"""Binary and xnor convolution, by the rules of Darknet's GPU code."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jdarknet.kernels import plans
from jdarknet.ops.arrays import Array, Filters, Floats, Map, PerChannel
from jdarknet.ops.convolution import FORWARD, Convolution, conv
from jdarknet.ops.derivatives import Function, straight_through
from jdarknet.ops.primitives import Sliding
from jdarknet.ops.registry import Registry
from jdarknet.ops.sweeps import per_channel
from jdarknet.ops.windows import Window

_SHARPNESS = 5  # the β of BNN+


def _inside(x: Floats) -> Array:
    return abs(x) < 1


def _swish_sign_slope(x: Floats) -> Floats:
    """The derivative of 2σ(z)(1 + z(1 - σ(z))) - 1, with z = βx."""
    z = _SHARPNESS * x
    sigma = jax.nn.sigmoid(z)
    return 2 * _SHARPNESS * sigma * (1 - sigma) * (2 + z * (1 - 2 * sigma))


# What stands in for the derivative of the sign.
ESTIMATORS = Registry[Function](
    "estimator",
    {
        "straight_through": _inside,
        "identity": jnp.ones_like,
        "approx_sign": lambda x: jnp.maximum(2 - 2 * abs(x), 0),  # Bi-Real Net's
        "swish_sign": _swish_sign_slope,
    },
)


def register_estimator(name: str, slope: Function) -> None:
    """Makes `estimator=name` and `weight_estimator=name` valid in binary layers.

    An estimator changes only the gradient, so the network still runs on bits, packs and exports.

    Args:
        name: any that is not built in.
        slope: what stands in for the derivative of the sign, as a function of the real value.

    Example:
        >>> jd.ops.register_estimator("tanh", lambda x: 1 - jnp.tanh(x) ** 2)
        >>> jd.layers.Convolutional(xnor=True, estimator="tanh")
        Convolutional(xnor=True, estimator='tanh')
    """
    ESTIMATORS.add(name, slope)


def _sign(x: Floats) -> Floats:
    return jnp.where(x >= 0, 1, -1).astype(x.dtype)


def binarize(x: Floats, *, estimator: str = "straight_through") -> Floats:
    """The sign, with a slope that stands in for its derivative:

        straight_through  1 where |x| < 1, as in Darknet
        identity          1
        approx_sign       2 - 2|x| where |x| < 1, as in Bi-Real Net
        swish_sign        the derivative of 2σ(5x)(1 + 5x(1 - σ(5x))) - 1, as in BNN+

    Args:
        x: floats.
        estimator: one of those, or one from `register_estimator`.

    Returns:
        ±1, and +1 for 0.

    Example:
        >>> y, pullback = jax.vjp(jd.ops.binarize, jnp.array([-2.0, 0.0, 0.5]))
        >>> print(y, *pullback(jnp.ones(3)))
        [-1.  1.  1.] [0. 1. 1.]
    """
    return straight_through(_sign, ESTIMATORS.find(estimator), name="binarize")(x)


def mask_gradient(x: Floats) -> Floats:
    """x itself, with the gradient of `binarize`."""
    return straight_through(lambda x: x, _inside, name="binarize")(x)


def filter_magnitudes(weights: Floats) -> PerChannel:
    """α: the mean absolute weight of each filter, along the last axis."""
    magnitudes = abs(weights).reshape(-1, weights.shape[-1])
    # Offsets from the first weight, so that weights which already are ±α give exactly α again.
    return magnitudes[0] + (magnitudes - magnitudes[:1]).mean(0)


def signs_of(weights: Floats) -> Floats:
    """±1, and -1 for 0."""
    return (weights > 0).astype(weights.dtype) * 2 - 1


def _signed_magnitudes(weights: Floats) -> Floats:
    return signs_of(weights) * per_channel(filter_magnitudes(weights), weights)


def binarize_weights(weights: Floats, *, estimator: str = "identity") -> Floats:
    """Replaces each weight by its sign times α, the mean magnitude of its filter. α is not differentiated.

    Args:
        weights: with the filters along the last axis.
        estimator: as for `binarize`. By default, as in Darknet, the gradient goes straight to the real weights.

    Returns:
        ±α, and -α for 0.

    Example:
        >>> print(jd.ops.binarize_weights(jnp.array([[1.0], [-3.0]])).ravel())
        [ 2. -2.]
    """
    return straight_through(_signed_magnitudes, ESTIMATORS.find(estimator), name="binarize_weights")(weights)


class Binarizer(NamedTuple):
    """Replaces, through `Network.binarizer`, what all binary layers compute. For the gradient alone, use an estimator.

    Args:
        inputs: in place of `binarize`.
        weights: in place of `binarize_weights`. Both may close over traced values.

    Example:
        >>> ternary = jd.ops.straight_through(lambda x: jnp.round(jnp.clip(x, -1, 1)))
        >>> net = dataclasses.replace(net, binarizer=jd.ops.Binarizer(inputs=ternary))
    """

    inputs: Function = binarize
    weights: Function = binarize_weights


def binary_conv(x: Map, weights: Filters, *args: Any, **kwargs: Any) -> Map:
    """`conv` with `binarize_weights`.

    Args:
        x: [B, H, W, C].
        weights: the real ones.
        *args: as for `conv`.
        **kwargs: likewise.

    Returns:
        [B, H', W', filters].

    Example:
        >>> print(jd.ops.binary_conv(jnp.array([[[[5.0, 1.0]]]]), jnp.array([[[[1.0], [-3.0]]]])).ravel())
        [8.]
    """
    return conv(x, binarize_weights(jnp.asarray(weights)), *args, **kwargs)


def xnor_conv(x: Map, weights: Filters, *args: Any, **kwargs: Any) -> Map:
    """`conv` with `binarize` and `binarize_weights`. Padding contributes 0.

    Args:
        x: [B, H, W, C].
        weights: the real ones.
        *args: as for `conv`.
        **kwargs: likewise.

    Returns:
        [B, H', W', filters].

    Example:
        >>> print(jd.ops.xnor_conv(jnp.array([[[[5.0, -1.0]]]]), jnp.array([[[[1.0], [-3.0]]]])).ravel())
        [4.]
    """
    return binary_conv(binarize(x), weights, *args, **kwargs)


@dataclasses.dataclass(frozen=True)
class _SignConvolution(Convolution):
    estimator: str


def sign_conv(
    x: Map, weights: Floats, window: Window, groups: int, packed: bool, estimator: str = "straight_through"
) -> Map:
    """The convolution of the signs of x with those of the weights: whole numbers. `packed` lets a CPU count bits."""
    spec = _SignConvolution(window, x.shape[1:3], groups, estimator)
    return (_SIGN_CONV if packed else _SIGN_CONV.plain)(x, weights, spec=spec)[0]


class _SignConv(Sliding):
    def plain(self, *arrays: Array, spec: _SignConvolution) -> Sequence[Array]:
        x, weights = arrays
        (y,) = FORWARD(binarize(x, estimator=spec.estimator), signs_of(weights).astype(x.dtype), spec=spec)
        return [straight_through(jnp.round, name="binarize")(y)]  # Winograd's sums are not exact

    def layer(self, *weights: Array, spec: Convolution) -> plans.Layer:
        return plans.Layer("sign conv", *spec.window.axes(spec.size), weights[0], spec.groups)


_SIGN_CONV = _SignConv("jdarknet_sign_conv")
