"""Layers that join the outputs of other layers."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax import lax

from jdarknet import ops
from jdarknet.layers.base import Layer, Scope, Shape, SizeMismatch, Slot, activation_key, clip_key
from jdarknet.layers.dialect import ALEXEYAB, PJREDDIE, Dialect
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array, Floats, Map
from jdarknet.ops.sweeps import per_channel


def _differing(inputs: tuple[Shape, ...]) -> SizeMismatch:
    sizes = " and ".join(f"{width}x{height}x{channels}" for height, width, channels in inputs)
    return SizeMismatch(f"its inputs, {sizes}, do not fit together")


class Route(Layer):
    """Concatenates `layers` along channels, taking slice `group_id` of `groups` from each.

    Attributes:
        layers: the layers to join; a negative number counts back from this one.
        groups: cuts each one's channels into this many slices.
        group_id: the slice to take, from 0.
    """

    sections = ("route",)
    sources_key = "layers"
    inert = ("stream", "wait_stream")

    layers: tuple[int, ...] = key()
    groups: int = key(default=1, low=1, only=ALEXEYAB)
    group_id: int = key(default=0, low=0, only=ALEXEYAB)

    def sources(self) -> tuple[int, ...]:
        return self.layers

    def shape(self, *inputs: Shape) -> Shape:
        if self.group_id >= self.groups or any(shape[2] % self.groups for shape in inputs):
            raise self.fault("groups must divide the channels of each input, and exceed group_id", "groups")
        if len({shape[:2] for shape in inputs}) > 1:
            raise _differing(inputs)
        return *inputs[0][:2], sum(shape[2] for shape in inputs) // self.groups

    def __call__(self, scope: Scope, *inputs: Map) -> Map:
        widths = [x.shape[3] // self.groups for x in inputs]
        return jnp.concatenate([x[..., self.group_id * n : (self.group_id + 1) * n] for x, n in zip(inputs, widths)], 3)


class Shortcut(Layer):
    """Adds the layers `from` to the previous one, over the channels they share. Other sizes are sampled by a stride.

    Attributes:
        from_: the layers to add; a negative number counts back from this one.
        activation: applied to the sum.
        alpha: multiplies the previous layer.
        beta: multiplies the layers `from`.
        weights_type: learns a weight for each term (per_feature, per_layer), or for each channel of each.
        weights_normalization: makes the weights sum to 1, after a relu or as a softmax.
    """

    sections = ("shortcut",)
    sources_key = "from"

    from_: tuple[int, ...] = key(name="from")
    activation: str = activation_key("linear")
    alpha: float = key(default=1.0, only=PJREDDIE)
    beta: float = key(default=1.0, only=PJREDDIE)
    weights_type: str = key(default="none", choices=("none", "per_feature", "per_layer", "per_channel"), only=ALEXEYAB)
    weights_normalization: str = key(default="none", choices=("none", "relu", "avg_relu", "softmax"), only=ALEXEYAB)

    def sources(self) -> tuple[int, ...]:
        return -1, *self.from_

    def shape(self, *inputs: Shape) -> Shape:
        height, width, _ = inputs[0]
        if any((h // height, height // h) != (w // width, width // w) for h, w, _ in inputs):
            raise _differing(inputs)
        return inputs[0]

    def slots(self, dialect: Dialect, *inputs: Shape) -> dict[str, Slot]:
        if self.weights_type == "none":
            return {}
        # Darknet does not decay these.
        return {
            "weights": Slot((len(inputs), inputs[0][2] if self.weights_type == "per_channel" else 1), "bias", mean=1)
        }

    def flops(self, dialect: Dialect, *inputs: Shape) -> int:
        return len(self.from_) * math.prod(inputs[0])

    def _weights(self, weights: Array) -> Array:
        if self.weights_normalization == "none":
            return weights
        softmax = self.weights_normalization == "softmax"
        weights = jnp.exp(weights - weights.max(0, keepdims=True)) if softmax else jnp.maximum(weights, 0)
        return weights / (weights.sum(0, keepdims=True) + 1e-4)

    def __call__(self, scope: Scope, y: Map, *others: Map) -> Map:
        terms = [_aligned(x if self.beta == 1 else x * self.beta, y.shape) for x in others]
        if self.alpha != 1:  # it scales the overlap only
            y = y + (self.alpha - 1) * y * _aligned(jnp.ones_like(others[0]), y.shape)
        if self.weights_type != "none":
            y, *terms = (x * per_channel(w, x) for x, w in zip((y, *terms), self._weights(scope["weights"])))
        return ops.activate(sum(terms, start=y), self.activation)


def _aligned(x: Array, shape: Shape) -> Array:
    """Fits x to a shape: a larger map is sampled by a stride, a smaller one spread out, and the rest is 0."""
    if x.shape == shape:
        return x
    stride, spread = max(x.shape[2] // shape[2], 1), max(shape[2] // x.shape[2], 1)
    height, width, channels = map(min, x.shape[1:], shape[1:])
    stop = x.shape[0], (height - 1) * stride + 1, (width - 1) * stride + 1, channels
    x = lax.slice(x, (0, 0, 0, 0), stop, (1, stride, stride, 1))
    spatial = [(0, full - (n - 1) * spread - 1, spread - 1) for full, n in zip(shape[1:3], (height, width))]
    return lax.pad(x, x.dtype.type(0), [(0, 0, 0), *spatial, (0, shape[3] - channels, 0)])


class Sam(Layer):
    """Multiplies the layer `from` by the previous one.

    Attributes:
        from_: the layer to multiply; a negative number counts back from this one.
        activation: applied to the product.
    """

    sections: ClassVar[tuple[str, ...]] = ("sam",)
    sources_key = "from"
    only = ALEXEYAB

    from_: int = key(name="from")
    activation: str = activation_key("linear")

    def sources(self) -> tuple[int, ...]:
        return -1, self.from_

    def factor_shape(self, shape: Shape) -> Shape:
        return shape

    def shape(self, *inputs: Shape) -> Shape:
        if inputs[0] != self.factor_shape(inputs[1]):
            raise _differing(inputs)
        return inputs[1]

    def __call__(self, scope: Scope, factors: Map, x: Map) -> Map:
        return ops.activate(x * factors, self.activation)


class ScaleChannels(Sam):
    """Multiplies the layer `from` by the previous one: a factor a channel, or with `scale_wh` a position.

    Attributes:
        scale_wh: the previous layer has a factor for each position, in place of each channel.
    """

    sections = ("scale_channels",)

    scale_wh: bool = False

    def factor_shape(self, shape: Shape) -> Shape:
        return (*shape[:2], 1) if self.scale_wh else (1, 1, shape[2])


class Implicit(Layer):
    """A learnt constant, the same for every image.

    Attributes:
        filters: the channels of the output.
        atoms: the height of the output.
        mean: of the initial values.
        std: the initial values lie uniformly within this of the mean.
        clip: each update clamps the values to this magnitude; 0 does not.
    """

    sections = ("implicit",)
    size_key = "filters"
    only = ALEXEYAB
    takes = "any"

    filters: int = key(default=128, low=1)
    atoms: int = key(default=1, low=1)
    mean: float = 0.0
    std: float = 0.2
    clip: float = clip_key()

    def weight_bound(self, default: float) -> float:
        return self.clip

    def shape(self, *inputs: Shape) -> Shape:
        return self.atoms, 1, self.filters

    def slots(self, dialect: Dialect, *inputs: Shape) -> dict[str, Slot]:
        return {"weights": Slot(self.shape(), "weight", self.mean, self.std, "uniform", file_axes=(2, 0, 1))}

    def flops(self, dialect: Dialect, *inputs: Shape) -> int:
        return 0

    def __call__(self, scope: Scope, x: Floats) -> Map:
        return jnp.broadcast_to(scope["weights"][None].astype(x.dtype), (x.shape[0], *self.shape()))
