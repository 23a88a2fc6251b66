"""Convolution, its transpose, and its unshared relative."""

import math
from collections.abc import Mapping
from typing import ClassVar

from jax import lax

from jdarknet import ops
from jdarknet.layers.affine import Affine, statistics_slots
from jdarknet.layers.antialiasing import Antialiased, slide
from jdarknet.layers.base import Layer, Scope, Shape, SizeMismatch, Slot, activation_key, window_key
from jdarknet.layers.binary import Binarizable
from jdarknet.layers.dialect import ALEXEYAB, PJREDDIE, Dialect
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array
from jdarknet.ops.windows import Window, patches


class Kernel(Layer):
    size: int = window_key(1)
    pad: bool = False
    padding: int = window_key(0, low=0)

    @property
    def margin(self) -> int:
        return self.size // 2 if self.pad else self.padding


def _filter_slots(filters: int, batch_normalize: bool, weights: Slot) -> dict[str, Slot]:
    statistics = statistics_slots(filters) if batch_normalize else {}
    return {"biases": Slot((filters,), "bias"), **statistics, "weights": weights}


class Convolutional(Binarizable, Antialiased, Kernel):
    """Convolution, batch norm, bias, activation. `pad=1` sets the padding to size/2; dilation multiplies it."""

    sections = ("convolutional", "conv")
    inert = ("bin_output", "dot", "angle", "stream", "wait_stream")
    refused: ClassVar[Mapping[str, str]] = {**Layer.refused, "coordconv": "0"}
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(line.name == "cbn" for line in self.untrainable):  # it differs from batch norm only in training
            object.__setattr__(self, "batch_normalize", True)

    @property
    def window(self) -> Window:
        dilation = self.dilation if self.size > 1 else 1
        return Window.of((self.size, self.size), self.own_strides, self.margin * dilation, dilation)

    def shares(self) -> int | None:
        return self.share_index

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
        weights = Slot(shape, "weight", spread=spread, file_axes=axes, binary=self.binary or self.xnor)
        return _filter_slots(self.filters, self.batch_normalize, weights)

    def __call__(self, scope: Scope, x: Array) -> Array:
        window = self.window

        def product(x: Array, weights: Array) -> Array:
            return ops.conv(x, weights, window.stride, window.padding[0][0], window.dilation[0], self.groups)

        return self.blur(self.weighted(scope, x, product, self.activation, window, self.groups))


class Deconvolutional(Affine, Kernel):
    """Transposed convolution: a side of n becomes (n-1)·stride + size - 2·padding."""

    sections = ("deconvolutional", "deconv")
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

    def __call__(self, scope: Scope, x: Array) -> Array:
        padding = [(self.size - 1 - self.margin,) * 2] * 2

        def product(weights: Array) -> Array:
            return lax.conv_transpose(x, weights[::-1, ::-1].astype(x.dtype), (self.stride, self.stride), padding)

        return self.affine(scope, product, scope["weights"], self.activation)


class Local(Layer):
    """A convolution with its own weights and biases at every output position."""

    sections = ("local",)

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

    def __call__(self, scope: Scope, x: Array) -> Array:
        columns = patches(x, self.window)
        weights = scope["weights"].reshape(-1, columns.shape[3], self.filters).astype(x.dtype)
        by_position = columns.reshape(x.shape[0], *weights.shape[:2]).swapaxes(0, 1)
        y = (by_position @ weights).swapaxes(0, 1).reshape(*columns.shape[:3], self.filters)
        return ops.activate(y + scope["biases"][None].astype(x.dtype), self.activation)
