"""What recurrent layers share: sublayers, and a scan over time with an explicit carry."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import lax

from jdarknet.formats import limits
from jdarknet.layers.base import Layer, Scope, Shape, Slot, activation_key, window_key
from jdarknet.layers.convolutional import Convolutional, Kernel
from jdarknet.layers.dialect import ALEXEYAB, Dialect
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array, Floats, Map

Parts = dict[str, tuple[Layer, Shape]]  # sublayers, each with the shape of its input, in the order of the weights file
Call = Callable[[str, Array], Array]  # runs a sublayer by name


class Recurrent(Layer):
    """A layer with sublayers and a hidden state.

    Attributes:
        batch_normalize: every sublayer has batch norm.
    """

    is_recurrent = True
    size_key = "output"

    batch_normalize: bool = False

    def parts(self, dialect: Dialect, shape: Shape) -> Parts:
        """Those named "input..." read the layer's input; "output", if there is one, reads what `step` gives."""
        raise NotImplementedError

    def blank(self, zeros: Array) -> Any:
        """The first carry, from zeros shaped like an input sublayer's result."""
        return zeros

    def step(self, call: Call, carry: Any, inputs: dict[str, Array]) -> tuple[Any, Array]:
        raise NotImplementedError

    def slots(self, dialect: Dialect, *inputs: Shape) -> dict[str, Slot]:
        parts = self.parts(dialect, inputs[0])
        for layer, shape in parts.values():
            layer.shape(shape)  # raises if the part does not fit
        return {
            f"{part}.{name}": slot
            for part, (layer, shape) in parts.items()
            for name, slot in layer.slots(dialect, shape).items()
        }

    def __call__(self, scope: Scope, x: Floats) -> Floats:
        parts = {name: layer for name, (layer, _) in self.parts(scope.dialect, x.shape[1:]).items()}
        sublayers = _Sublayers(parts, scope, step_by_step=scope.train and self.batch_normalize)
        inputs = {name: sublayers.at_each_step(name, by_step(x, scope)) for name in parts if name.startswith("input")}
        if scope.carry is None:
            first_input = next(iter(inputs.values()))[0]
            scope.carry = self.blank(jnp.zeros_like(first_input))
        scope.carry, ys = sublayers.scan(self.step, scope.carry, inputs)
        if "output" in parts:
            ys = sublayers.at_each_step("output", ys)
        return lax.collapse(ys, 0, 2)


class _Sublayers(NamedTuple):
    parts: dict[str, Layer]
    scope: Scope
    step_by_step: bool  # batch norm takes each step's own statistics

    def call(self, name: str, x: Array) -> Array:
        return self.parts[name](self.scope.child(name), x)

    def scan(self, step: Callable[[Call, Any, Any], tuple[Any, Array]], carry: Any, xs: Any) -> tuple[Any, Array]:
        """Scans over time, threading the rolling statistics, which batch norm updates at every step."""
        scope = self.scope

        def body(carried: tuple[Any, dict], x: Any) -> tuple[tuple[Any, dict], Array]:
            carry, statistics = carried
            inner = dataclasses.replace(scope, state=scope.state | statistics)
            carry, y = step(self._replace(scope=inner).call, carry, x)
            return (carry, inner.state if scope.train else {}), y

        (carry, statistics), ys = lax.scan(body, (carry, dict(scope.state) if scope.train else {}), xs)
        scope.state.update(statistics)
        return carry, ys

    def at_each_step(self, name: str, xs: Array) -> Array:
        if self.step_by_step:
            _, ys = self.scan(lambda call, _, x: (None, call(name, x)), None, xs)
            return ys
        return by_step(self.call(name, lax.collapse(xs, 0, 2)), self.scope)  # one large product


def by_step(x: Array, scope: Scope) -> Array:
    return x.reshape(scope.steps, -1, *x.shape[1:])


class ConvRecurrent(Recurrent, Kernel):
    """A recurrent layer whose sublayers are convolutions that keep the size of the map.

    Attributes:
        output: the channels of the output.
        stride: must be 1.
        dilation: the distance between the taps of each convolution.
        groups: those of each convolution.
        xnor: each convolution is xnor.
        activation: follows each convolution.
    """

    output: int = key(default=1, low=1)
    stride: int = key(default=1, low=1, high=1)
    dilation: int = window_key(1, only=ALEXEYAB)
    size: int = window_key(3)
    groups: int = key(default=1, low=1, only=ALEXEYAB)
    xnor: bool = key(default=False, only=ALEXEYAB)
    activation: str = activation_key("logistic")

    @property
    def takes_signs(self) -> bool:
        return self.xnor

    def in_floats(self) -> Self:
        return dataclasses.replace(self, xnor=False)

    def convolution(self, filters: int, padding: int) -> Convolutional:
        if 2 * padding != self.size - 1:
            raise self.fault("a recurrent convolution must keep its size: use an odd size and pad=1", "size")
        shared = {name: getattr(self, name) for name in ("size", "dilation", "groups", "xnor", "activation")}
        return Convolutional(
            origin=self.origin, filters=filters, padding=padding, batch_normalize=self.batch_normalize, **shared
        )


class History(Layer):
    """Stacks the last `history_size` steps along channels, newest first, with zeros before the start.

    Attributes:
        history_size: how many steps are stacked.
    """

    sections = ("history",)
    only = ALEXEYAB
    is_recurrent = True

    history_size: int = key(default=4, low=1, high=limits.WINDOW)

    def shape(self, *inputs: Shape) -> Shape:
        return *inputs[0][:2], inputs[0][2] * self.history_size

    def __call__(self, scope: Scope, x: Map) -> Map:
        xs, kept = by_step(x, scope), self.history_size - 1
        past = jnp.zeros((kept, *xs.shape[1:]), x.dtype) if scope.carry is None else scope.carry
        timeline = jnp.concatenate([past, xs])
        scope.carry = timeline[scope.steps :]
        newest_first = [timeline[kept - age : kept - age + scope.steps] for age in range(self.history_size)]
        return lax.collapse(jnp.concatenate(newest_first, -1), 0, 2)
