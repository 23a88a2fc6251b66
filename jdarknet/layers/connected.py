"""The fully connected layer."""

import math

from jdarknet import ops
from jdarknet.layers.affine import statistics_slots
from jdarknet.layers.base import Scope, Shape, Slot, activation_key
from jdarknet.layers.dialect import Dialect
from jdarknet.layers.int8 import Quantizable
from jdarknet.layers.keys import key
from jdarknet.ops.arrays import Array, Rows
from jdarknet.ops.windows import Window


class Connected(Quantizable):
    """A matrix product with the input flattened in C, H, W order. `dropout` is fused into the activation.

    Attributes:
        output: the number of outputs.
        activation: applied last.
        dropout: the probability of dropping an output in training.
    """

    sections = ("connected", "conn")
    size_key = "output"
    takes = "vector"

    output: int = key(default=1, low=1)
    activation: str = activation_key("logistic")
    dropout: float = key(default=0.0, low=0, high=0.999)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropout and ops.ACTIVATIONS[self.activation].slope is None:
            raise self.fault(f"dropout cannot be fused into {self.activation}; add a [dropout] layer", "dropout")

    def shape(self, *inputs: Shape) -> Shape:
        return (self.output,)

    def slots(self, dialect: Dialect, *inputs: Shape) -> dict[str, Slot]:
        (size,) = inputs[0]
        weights = Slot(
            (size, self.output),
            "weight",
            spread=math.sqrt(2 / size),
            noise="uniform",
            file_axes=(1, 0),
            old_file_axes=(0, 1),
        )
        statistics = statistics_slots(self.output) if self.batch_normalize else {}
        return self.reduced({"biases": Slot((self.output,), "bias"), "weights": weights, **statistics})

    def __call__(self, scope: Scope, x: Rows) -> Rows:
        def product(x: Array, weights: Array) -> Array:
            return x @ weights.astype(x.dtype, copy=False)

        dropping = self.dropout and scope.train
        y = x[:, None, None] if self.xnor or self.int8 else x  # as a 1×1 convolution
        y = self.weighted(scope, y, product, "linear" if dropping else self.activation, Window((1, 1)))
        y = y.reshape(x.shape[0], self.output)
        return ops.activate_with_dropout(y, self.activation, scope.random_key(), self.dropout) if dropping else y
