"""Recurrent layers with one hidden state."""

from typing import Any

from jdarknet import ops
from jdarknet.layers.base import Shape, activation_key
from jdarknet.layers.connected import Connected
from jdarknet.layers.dialect import ALEXEYAB, PJREDDIE, Dialect
from jdarknet.layers.keys import key
from jdarknet.layers.recurrent import Call, ConvRecurrent, Parts, Recurrent
from jdarknet.ops.arrays import Array


class Elman(Recurrent):
    """A recurrent layer whose state is the sum of two sublayers.

    Attributes:
        shortcut: adds the previous state to the new one.
    """

    shortcut: bool = False

    def step(self, call: Call, carry: Any, inputs: dict[str, Array]) -> tuple[Any, Array]:
        state = inputs["input"] + call("self", carry)
        state = state + carry if self.shortcut else state
        return state, state


class Rnn(Elman):
    """h = f(Ux) + f(Wh), plus h with `shortcut`; y = f(Vh).

    Attributes:
        output: the size of y.
        hidden: the size of h; by default 1 for AlexeyAB, and always `output` for pjreddie.
        activation: f.
        logistic: 1 makes W's f logistic, and 2 loggy.
    """

    sections = ("rnn",)
    takes = "vector"

    output: int = key(default=1, low=1)
    hidden: int | None = key(default=None, low=1, only=ALEXEYAB)
    activation: str = activation_key("logistic")
    logistic: int = key(default=0, low=0, high=2, only=ALEXEYAB)

    def shape(self, *inputs: Shape) -> Shape:
        return (self.output,)

    def parts(self, dialect: Dialect, shape: Shape) -> Parts:
        hidden = self.hidden or (1 if dialect.rnn_hidden else self.output)
        if hidden != self.output and not dialect.rnn_hidden:
            raise self.fault(f"in the {dialect.name} dialect, hidden must equal output", "hidden")

        def connected(output: int, activation: str) -> Connected:
            return Connected(output=output, activation=activation, batch_normalize=self.batch_normalize)

        return {
            "input": (connected(hidden, self.activation), shape),
            "self": (connected(hidden, (self.activation, "logistic", "loggy")[self.logistic]), (hidden,)),
            "output": (connected(self.output, self.activation), (hidden,)),
        }


class Crnn(Elman, ConvRecurrent):
    """[rnn] with convolutions. pjreddie's `hidden_filters` and `output_filters` imply padded 3×3 ones.

    Attributes:
        hidden: the channels of the state.
        hidden_filters: in place of `hidden`.
        output_filters: in place of `output`.
    """

    sections = ("crnn",)

    hidden: int = key(default=1, low=1, only=ALEXEYAB)
    hidden_filters: int | None = key(default=None, low=1, only=PJREDDIE)
    output_filters: int | None = key(default=None, low=1, only=PJREDDIE)

    def shape(self, *inputs: Shape) -> Shape:
        return *inputs[0][:2], self.output_filters or self.output

    def parts(self, dialect: Dialect, shape: Shape) -> Parts:
        padding = self.size // 2 if self.hidden_filters or self.output_filters else self.margin
        state = *shape[:2], self.hidden_filters or self.hidden
        return {
            "input": (self.convolution(state[2], padding), shape),
            "self": (self.convolution(state[2], padding), state),
            "output": (self.convolution(self.shape(shape)[2], padding), state),
        }


class Gru(Recurrent):
    """h = z·h + (1-z)·f(Ux + W(r·h)), where f is the logistic, or tanh with `tanh`.

    Attributes:
        output: the size of h.
        tanh: f is tanh.
    """

    sections = ("gru",)
    takes = "vector"

    output: int = key(default=1, low=1)
    tanh: bool = key(default=False, only=PJREDDIE)

    def shape(self, *inputs: Shape) -> Shape:
        return (self.output,)

    def parts(self, dialect: Dialect, shape: Shape) -> Parts:
        gate = Connected(output=self.output, activation="linear", batch_normalize=self.batch_normalize)
        inputs: Parts = {f"input_{name}": (gate, shape) for name in "zrh"}
        states: Parts = {f"state_{name}": (gate, (self.output,)) for name in "zrh"}
        return inputs | states if dialect.gru_inputs_first else states | inputs

    def step(self, call: Call, carry: Any, inputs: dict[str, Array]) -> tuple[Any, Array]:
        z, r = (ops.activate(inputs[f"input_{name}"] + call(f"state_{name}", carry), "logistic") for name in "zr")
        candidate = ops.activate(inputs["input_h"] + call("state_h", r * carry), "tanh" if self.tanh else "logistic")
        state = z * carry + (1 - z) * candidate
        return state, state
