"""What every layer is: a shape rule, the arrays it owns, and a forward function."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from jdarknet import ops
from jdarknet.formats import limits
from jdarknet.layers.dialect import ALEXEYAB, Dialect
from jdarknet.layers.keys import Spec, key
from jdarknet.ops.arrays import Array

Shape = tuple[int, ...]  # of one image: (H, W, C) or (N,)


class Slot(NamedTuple):
    """One array of a layer.

    Weights and biases are parameters, and only weights decay. Statistics and counters are state, and counters are
    not in the weights file. The initial value is mean + spread·noise.
    """

    shape: Shape
    role: Literal["weight", "bias", "statistic", "counter"]
    mean: float = 0.0
    spread: float = 0.0
    noise: Literal["normal", "uniform"] = "normal"
    file_axes: tuple[int, ...] | None = None  # the file holds array.transpose(file_axes)
    old_file_axes: tuple[int, ...] | None = None  # and the oldest files this, where it differs
    binary: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def trained(self) -> bool:
        return self.role in ("weight", "bias")


def stored_size(slots: dict[str, Slot]) -> int:
    """How many numbers a weights file holds for these."""
    return sum(slot.size for slot in slots.values() if slot.role != "counter")


@dataclasses.dataclass
class Scope:
    """All that a layer sees besides its inputs. A layer may assign to `state` and `carry`, which are its own copies."""

    params: Mapping[str, Array]
    state: dict[str, Array]
    dialect: Dialect
    binarizer: ops.Binarizer
    input_size: Shape  # the network's height and width in this call
    layers: tuple["Layer", ...]  # those that produced the inputs
    time_steps: int  # of the cfg
    train: bool = False
    packed: bool = False  # xnor layers may work on bits
    key: Callable[[], Array] | None = None  # derived only if asked for
    truth: Array = None
    seen: Array = None  # images, this batch included
    steps: int = 1  # the leading axis of a map is steps·batch
    carry: Any = None
    prefix: str = ""

    def __getitem__(self, name: str) -> Array:
        name = self.prefix + name
        return self.params[name] if name in self.params else self.state[name]

    def __setitem__(self, name: str, value: Array) -> None:
        self.state[self.prefix + name] = value

    def child(self, name: str) -> "Scope":
        return dataclasses.replace(self, prefix=f"{self.prefix}{name}.")

    def random_key(self) -> Array:
        if self.key is None:
            raise ValueError("this network draws random numbers in training: pass key=jax.random.key(...)")
        return self.key()


class Layer(Spec):
    """Keys that every layer takes."""

    takes: ClassVar[Literal["map", "vector", "any"]] = "map"  # inputs are reshaped to (H, W, C) or (N,) first
    is_head: ClassVar[bool] = False  # its output is one of the network's
    is_recurrent: ClassVar[bool] = False
    refused: ClassVar[Mapping[str, str]] = {"numload": "0"}
    refused_in_training: ClassVar[Mapping[str, str]] = {"train_only_bn": "0", "dontsave": "0", "truth": "0"}

    learning_rate: float = key(default=1.0, low=0, training=True)
    stopbackward: int = key(default=0, low=0, training=True)
    onlyforward: bool = False
    dont_update: int = key(default=0, low=0, only=ALEXEYAB, training=True)
    burnin_update: int = key(default=0, low=0, only=ALEXEYAB, training=True)
    clip: float = key(default=0.0, low=0, only=ALEXEYAB, training=True)
    dontload: bool = False
    dontloadscales: bool = False

    def sources(self) -> tuple[int, ...]:
        """The layers that it reads, as a cfg counts them: a negative number is relative."""
        return (-1,)

    def shares(self) -> int | None:
        """The layer whose arrays it uses in place of its own."""
        return None

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def slots(self, dialect: Dialect, *inputs: Shape) -> dict[str, Slot]:
        """Its arrays, in the order of the weights file."""
        return {}

    def flops(self, dialect: Dialect, *inputs: Shape) -> int:
        """Multiplications and additions for one image."""
        weights = sum(slot.size for slot in self.slots(dialect, *inputs).values() if slot.role == "weight")
        return 2 * weights * math.prod(self.shape(*inputs)[:-1])

    def guard(self, scope: Scope, x: Array) -> Array:
        """What later layers that read this layer's input get in training: a chance to alter their gradient too."""
        return x

    __call__: ClassVar[Callable[..., Array]]  # (scope, *inputs) -> output


class Loss(Layer):
    """A layer with a cost."""

    def cost(self, scope: Scope, y: Array, *inputs: Array) -> Array:
        """The cost that Darknet prints, summed over the batch. Its gradient is Darknet's -δ."""
        raise NotImplementedError


class SizeMismatch(ValueError):
    """Maps that must agree do not. Another input size may cure it."""


def activation_key(default: str) -> Any:
    newer = ("mish", "hard_mish", "swish", "gelu", "relu6", "revleaky", "normalize_channels")
    return key(
        default=default, choices={name: ALEXEYAB if name.startswith(newer) else None for name in ops.ACTIVATIONS}
    )


def window_key(default: int | None, low: int = 1, only: Dialect | None = None) -> Any:
    return key(default=default, low=low, high=limits.WINDOW, only=only)
