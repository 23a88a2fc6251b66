"""Recurrent layers with a cell."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jdarknet import ops
from jdarknet.layers.base import Layer, Scope, Shape, activation_key
from jdarknet.layers.connected import Connected
from jdarknet.layers.dialect import ALEXEYAB, Dialect
from jdarknet.layers.keys import key
from jdarknet.layers.recurrent import Call, ConvRecurrent, Parts, Recurrent
from jdarknet.ops.arrays import Array, Map


def _gate_parts(gates: str, layer: Layer, shape: Shape) -> Parts:
    sides = ("state", layer.shape(shape)), ("input", shape)
    return {f"{side}_{gate}": (layer, size) for side, size in sides for gate in gates}


def _lstm_step(
    call: Call, carry: Any, inputs: dict[str, Array], squash: str = "tanh", peephole: bool = False
) -> tuple[Array, Array]:
    state, cell = carry

    def gate(name: str, cell: Array) -> Array:
        x = inputs[f"input_{name}"] + call(f"state_{name}", state)
        if name == "g":
            return ops.activate(x, squash)
        return ops.activate(x + call(f"cell_{name}", cell) if peephole else x, "logistic")

    cell = gate("f", cell) * cell + gate("i", cell) * gate("g", cell)
    return gate("o", cell) * ops.activate(cell, squash), cell


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _constrained(cell: Array, limit: int) -> Array:
    """Clipped, with a slope of 1 everywhere."""
    return jnp.clip(cell, -limit, limit)


_constrained.defjvp(lambda limit, cell, tangent: (_constrained(cell[0], limit), tangent[0]))


class Lstm(Recurrent):
    """c = f·c + i·g, and h = o·tanh(c).

    Attributes:
        output: the size of h and of c.
    """

    sections = ("lstm",)
    takes = "vector"

    output: int = key(default=1, low=1)

    def shape(self, *inputs: Shape) -> Shape:
        return (self.output,)

    def parts(self, dialect: Dialect, shape: Shape) -> Parts:
        gate = Connected(output=self.output, activation="linear", batch_normalize=self.batch_normalize)
        return _gate_parts(dialect.lstm_gates, gate, shape)

    def blank(self, zeros: Array) -> Any:
        return zeros, zeros

    def step(self, call: Call, carry: Any, inputs: dict[str, Array]) -> tuple[Any, Array]:
        state, cell = _lstm_step(call, carry, inputs)
        return (state, cell), state


class ConvLstm(ConvRecurrent):
    """[lstm] with convolutions, each followed by `activation`.

    Attributes:
        lstm_activation: in place of tanh.
        peephole: the gates also see the cell.
        state_constrain: clips the cell to this magnitude; by default 32·time_steps, and 0 does not clip.
    """

    sections = ("conv_lstm",)
    only = ALEXEYAB
    refused: ClassVar[Mapping[str, str]] = {**Layer.refused, "bottleneck": "0", "shortcut": "0"}
    refused_in_training: ClassVar[Mapping[str, str]] = {**Layer.refused_in_training, "time_normalizer": "1"}

    activation: str = activation_key("linear")
    lstm_activation: str = activation_key("tanh")
    peephole: bool = False
    state_constrain: int | None = key(default=None, low=0)

    def shape(self, *inputs: Shape) -> Shape:
        return *inputs[0][:2], self.output

    def parts(self, dialect: Dialect, shape: Shape) -> Parts:
        gate = self.convolution(self.output, self.margin)
        peepholes: Parts = {f"cell_{name}": (gate, self.shape(shape)) for name in "fio" if self.peephole}
        return peepholes | _gate_parts("figo", gate, shape)

    def blank(self, zeros: Array) -> Any:
        return zeros, zeros

    def step(self, call: Call, carry: Any, inputs: dict[str, Array]) -> tuple[Any, Array]:
        state, cell = _lstm_step(call, carry, inputs, self.lstm_activation, self.peephole)
        if limit := self.state_constrain:
            cell = _constrained(cell, limit)
        return (state, cell), state

    def __call__(self, scope: Scope, x: Map) -> Map:
        limit = 32 * scope.time_steps if self.state_constrain is None else self.state_constrain
        return Recurrent.__call__(dataclasses.replace(self, state_constrain=limit), scope, x)
