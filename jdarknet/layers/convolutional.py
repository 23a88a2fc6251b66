"""Convolution, its transpose, and its unshared relative."""

import math
from collections.abc import Mapping
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet import ops
from jdarknet.layers.affine import Affine, statistics_slots
from jdarknet.layers.antialiasing import Antialiased, slide
from jdarknet.layers.base import Layer, Scope, Shape, SizeMismatch, Slot, activation_key, clip_key, window_key
from jdarknet.layers.dialect import ALEXEYAB, PJREDDIE, Dialect
from jdarknet.layers.int8 import Quantizable
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array, Map
from jdarknet.ops.windows import Window, patches


class Kernel(Layer):
    """A layer with a square window.

    Attributes:
        size: the side of the window.
        pad: sets `padding` to size/2.
        padding: the zeros on each side.
    """

    size: int = window_key(1)
    pad: bool = False
    padding: int = window_key(0, low=0)

    @property
    def margin(self) -> int:
        return self.size // 2 if self.pad else self.padding


def _filter_slots(filters: int, batch_normalize: bool, weights: Slot) -> dict[str, Slot]:
    statistics = statistics_slots(filters) if batch_normalize else {}
    return {"biases": Slot((filters,), "bias"), **statistics, "weights": weights}


class Convolutional(Quantizable, Antialiased, Kernel):
    """Convolution, batch norm, bias, activation. Dilation multiplies the padding.

    Attributes:
        filters: the channels of the output.
        groups: splits the input and the filters into this many separate convolutions.
        dilation: the distance between the taps of the window.
        activation: applied last.
        share_index: the earlier layer whose arrays this one uses.
        flipped: the weights file holds the filters transposed.
        coordconv: the first three channels of the output become x, y and the radius.
        clip: each update clamps the weights to this magnitude; 0 leaves it to [net].
    """

    sections = ("convolutional", "conv")
    sources_key = "share_index"
    size_key = "filters"
    inert = ("bin_output", "dot", "angle", "stream", "wait_stream")
    refused_in_training: ClassVar[Mapping[str, str]] = {
        **Layer.refused_in_training,
        **dict.fromkeys(("assisted_excitation", "cbn", "grad_centr", "reverse"), "0"),
        **dict.fromkeys(("sway", "rotate", "stretch", "stretch_sway"), "0"),
    }

    filters: int = key(default=1, low=1)
    groups: int = key(default=1, low=1)
    dilation: int = window_key(1, only=ALEXEYAB)
    activation: str = activation_key("logistic")
    share_index: int | None = key(default=None, only=ALEXEYAB)
    flipped: bool = False
    coordconv: bool = key(default=False, only=ALEXEYAB)
    clip: float = clip_key()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.int8 and self.share_index is not None:
            raise self.fault("int8=1 cannot stand with share_index, as each input needs a range of its own", "int8")
        if any(line.name == "cbn" for line in self.untrainable):  # it differs from batch norm only in training
            object.__setattr__(self, "batch_normalize", True)

    @property
    def window(self) -> Window:
        dilation = self.dilation if self.size > 1 else 1
        return Window.of((self.size, self.size), self.own_strides, self.margin * dilation, dilation)

    def shares(self) -> int | None:
        return self.share_index

    def weight_bound(self, default: float) -> float:
        return self.clip or default

    def shape(self, *inputs: Shape) -> Shape:
        channels = inputs[0][2]
        if channels % self.groups or self.filters % self.groups:
            message = f"groups={self.groups} must divide both the {channels} input channels and filters={self.filters}"
            raise self.fault(message, "groups")
        return *self.blurred_size(slide(self.window, inputs[0])), self.filters

    def slots(self, dialect: Dialect, *inputs: Shape) -> dict[str, Slot]:
        shape = self.size, self.size, inputs[0][2] // self.groups, self.filters
        axes = (2, 0, 1, 3) if self.flipped else (3, 2, 0, 1)
        spread = math.sqrt(2 / math.prod(shape[:3]))
        weights = Slot(shape, "weight", spread=spread, file_axes=axes)
        return self.reduced(_filter_slots(self.filters, self.batch_normalize, weights))

    def __call__(self, scope: Scope, x: Map) -> Map:
        window = self.window

        def product(x: Array, weights: Array) -> Array:
            return ops.conv(x, weights, window.stride, window.padding[0][0], window.dilation[0], self.groups)

        y = self.blur(self.weighted(scope, x, product, self.activation, window, self.groups))
        return _with_coordinates(y) if self.coordconv else y


def _with_coordinates(y: Array) -> Array:
    """The first three channels become the column and the row, from -1 to just below 1, and the radius."""
    _, height, width, channels = y.shape
    across, down = np.meshgrid(2 * np.arange(width) / width - 1, 2 * np.arange(height) / height - 1)
    planes = np.stack([across, down, np.hypot(across, down)], axis=-1)[None, :, :, :channels]
    coordinates = jnp.broadcast_to(jnp.asarray(planes, y.dtype), (*y.shape[:3], planes.shape[3]))
    return jnp.concatenate([coordinates, y[..., 3:]], axis=3) if channels > 3 else coordinates


class Deconvolutional(Affine, Kernel):
    """Transposed convolution: a side of n becomes (n-1)·stride + size - 2·padding.

    Attributes:
        filters: the channels of the output.
        stride: the factor of enlargement.
        activation: applied last.
    """

    sections = ("deconvolutional", "deconv")
    size_key = "filters"
    only = PJREDDIE

    filters: int = key(default=1, low=1)
    stride: int = window_key(1)
    activation: str = activation_key("logistic")

    def shape(self, *inputs: Shape) -> Shape:
        height, width = ((n - 1) * self.stride + self.size - 2 * self.margin for n in inputs[0][:2])
        if min(height, width) < 1:
            raise SizeMismatch("its padding leaves no output")
        return height, width, self.filters

    def slots(self, dialect: Dialect, *inputs: Shape) -> dict[str, Slot]:
        weights = Slot(
            (self.size, self.size, inputs[0][2], self.filters), "weight", spread=0.02, file_axes=(2, 3, 0, 1)
        )
        return _filter_slots(self.filters, self.batch_normalize, weights)

    def flops(self, dialect: Dialect, *inputs: Shape) -> int:
        return 2 * self.size**2 * self.filters * math.prod(inputs[0])

    def __call__(self, scope: Scope, x: Map) -> Map:
        padding = [(self.size - 1 - self.margin,) * 2] * 2

        def product(weights: Array) -> Array:
            return lax.conv_transpose(x, weights[::-1, ::-1].astype(x.dtype), (self.stride, self.stride), padding)

        return self.affine(scope, product, scope["weights"], self.activation)


class Local(Layer):
    """A convolution with its own weights and biases at every output position.

    Attributes:
        filters: the channels of the output.
        size: the side of the window.
        stride: the step of the window.
        pad: pads so that stride 1 keeps the size.
        activation: applied last.
    """

    sections = ("local",)
    size_key = "filters"

    filters: int = key(default=1, low=1)
    size: int = window_key(1)
    stride: int = window_key(1)
    pad: bool = False
    activation: str = activation_key("logistic")

    @property
    def window(self) -> Window:
        sides = (self.size // 2, (self.size - 1) // 2) if self.pad else (0, 0)
        return Window((self.size, self.size), (self.stride, self.stride), (sides, sides))

    def shape(self, *inputs: Shape) -> Shape:
        return *slide(self.window, inputs[0]), self.filters

    def slots(self, dialect: Dialect, *inputs: Shape) -> dict[str, Slot]:
        output, taps = self.shape(*inputs), self.size**2
        shape, spread = (output[0] * output[1], taps, inputs[0][2], self.filters), math.sqrt(2 / (taps * inputs[0][2]))
        return {
            "biases": Slot(output, "bias", file_axes=(2, 0, 1)),
            "weights": Slot(shape, "weight", spread=spread, noise="uniform", file_axes=(0, 3, 2, 1)),
        }

    def flops(self, dialect: Dialect, *inputs: Shape) -> int:
        return 2 * self.slots(dialect, *inputs)["weights"].size

    def __call__(self, scope: Scope, x: Map) -> Map:
        columns = patches(x, self.window)
        weights = scope["weights"].reshape(-1, columns.shape[3], self.filters).astype(x.dtype)
        by_position = columns.reshape(x.shape[0], *weights.shape[:2]).swapaxes(0, 1)
        y = (by_position @ weights).swapaxes(0, 1).reshape(*columns.shape[:3], self.filters)
        return ops.activate(y + scope["biases"][None].astype(x.dtype), self.activation)
