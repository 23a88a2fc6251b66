"""What every layer is: a shape rule, the arrays it owns, and a forward function."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self, get_args

from jdarknet import ops
from jdarknet.formats import limits
from jdarknet.layers.dialect import ALEXEYAB, Dialect
from jdarknet.layers.keys import Spec, key
from jdarknet.ops.arrays import Floats, Key, Scalar

Shape = tuple[int, ...]  # of one image: (H, W, C) or (N,)
Role = Literal["weight", "bias", "statistic", "counter", "range"]
Noise = Literal["normal", "uniform"]


@dataclasses.dataclass(frozen=True)
class Slot:
    """One array of a layer. Its initial value is mean + spread·noise.

    Args:
        shape: the array's.
        role: weights and biases are parameters, and only weights decay. The others are state. Counters are not in
            the weights file, and the ranges of int8 layers stand at its end, where Darknet does not read.
        mean: of the initial values.
        spread: 0 starts them all at the mean.
        noise: standard normal, or uniform between -1 and 1.
        file_axes: the weights file holds `array.transpose(file_axes)`.
        old_file_axes: likewise for the oldest files, where it differs.
        binary: a packed file keeps only its signs.
        int8: a packed file keeps 8 bits of each number.

    Example:
        >>> jd.layers.Slot((3, 8), "weight", spread=0.1).size
        24
    """

    shape: Shape
    role: Role
    mean: float = 0.0
    spread: float = 0.0
    noise: Noise = "normal"
    file_axes: tuple[int, ...] | None = None
    old_file_axes: tuple[int, ...] | None = None
    binary: bool = False
    int8: bool = False

    def __post_init__(self) -> None:
        for word, words in (self.role, get_args(Role)), (self.noise, get_args(Noise)):
            if word not in words:
                raise ValueError(f"a slot cannot be {word!r}; choose from {', '.join(words)}")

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
    """All that a layer sees besides its inputs. `scope[name]` is one of its slots, and assigning to it updates state.

    Attributes:
        params: the layer's own.
        state: likewise, as a copy that it may change.
        dialect: where the forks differ.
        binarizer: the network's.
        input_size: the network's height and width in this call.
        layers: those that produced the inputs.
        time_steps: that of the cfg.
        seen: the images trained on, this batch included.
        progress: the iterations done, as a share of `max_batches`.
        train: whether this is training.
        packed: whether xnor layers may work on bits, and int8 ones on integers.
        key: derives the keys of `random_key`.
        truth: the batch's, as floats, if a loss is being computed.
        steps: the leading axis of an input is steps·batch.
        carry: a recurrent layer's hidden state, which it may replace; None at the start.
        prefix: of the slots of a sublayer.

    Example:
        >>> class Noise(jd.layers.Layer):
        ...     sections = ("noise",)
        ...     def __call__(self, scope, x):
        ...         return x + jax.random.normal(scope.random_key(), x.shape) if scope.train else x
    """

    params: Mapping[str, Floats]
    state: dict[str, Floats]
    dialect: Dialect
    binarizer: ops.Binarizer
    input_size: Shape
    layers: tuple[Layer, ...]
    time_steps: int
    seen: Scalar
    progress: Scalar
    train: bool = False
    packed: bool = False
    key: Callable[[], Key] | None = None
    truth: Floats | None = None
    steps: int = 1
    carry: Any = None
    prefix: str = ""

    def __getitem__(self, name: str) -> Floats:
        name = self.prefix + name
        return self.params[name] if name in self.params else self.state[name]

    def __setitem__(self, name: str, value: Floats) -> None:
        if self.prefix + name not in self.state:
            raise TypeError(f"{name!r} cannot be assigned to: only slots of the state, such as statistics, can")
        self.state[self.prefix + name] = value

    def child(self, name: str) -> Scope:
        return dataclasses.replace(self, prefix=f"{self.prefix}{name}.")

    def random_key(self) -> Key:
        """A fresh key each time, derived from the caller's."""
        if self.key is None:
            raise ValueError("this network draws random numbers in training: pass key=jax.random.key(...)")
        return self.key()


class Layer(Spec):
    """A shape rule, the arrays that it owns, and a forward function.

    A subclass names its `sections` and annotates its keys, and can then stand in a cfg. It defines
    `__call__(scope, *inputs)`, and overrides `shape`, `slots` and `sources` where the defaults do not fit.

    Attributes:
        learning_rate: multiplies the network's rate.
        stopbackward: 1 freezes this layer and all before it. A larger number freezes them until that iteration.
        onlyforward: no gradient passes back through the layer.
        dont_update: the layer stays as it is up to this iteration.
        burnin_update: likewise, for this many times `burn_in`.
        dontload: a backbone holds nothing for this layer.
        dontloadscales: a backbone holds no batch-norm arrays for it.

    Example:
        >>> class Blend(jd.layers.Layer):
        ...     sections = ("blend",)
        ...     share: float = 0.5
        ...     def __call__(self, scope, x):
        ...         return (1 - self.share) * x + self.share * x.mean((1, 2), keepdims=True)
        >>> jd.save_cfg(jd.Network(net.settings, [Blend(share=0.25)]), "blend.cfg")
        >>> jd.load_cfg("blend.cfg").layers
        (Blend(share=0.25),)
    """

    takes: ClassVar[Literal["map", "vector", "any"]] = "map"  # inputs are reshaped to (H, W, C) or (N,) first
    is_head: ClassVar[bool] = False  # its output is one of the network's
    is_recurrent: ClassVar[bool] = False
    size_key: ClassVar[str] = ""  # the key that sets the channels of its output, which a head after it may dictate
    sources_key: ClassVar[str] = ""  # the key that names other layers, for the line of an error
    refused: ClassVar[Mapping[str, str]] = {"numload": "0"}
    refused_in_training: ClassVar[Mapping[str, str]] = {"train_only_bn": "0", "dontsave": "0", "truth": "0"}

    learning_rate: float = key(default=1.0, low=0, training=True)
    stopbackward: int = key(default=0, low=0, training=True)
    onlyforward: bool = False
    dont_update: int = key(default=0, low=0, only=ALEXEYAB, training=True)
    burnin_update: int = key(default=0, low=0, only=ALEXEYAB, training=True)
    dontload: bool = False
    dontloadscales: bool = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.takes not in ("map", "vector", "any"):
            raise TypeError(f'{cls.__name__}: `takes` is "map", "vector" or "any", not {cls.takes!r}')

    def sources(self) -> tuple[int, ...]:
        """The layers that it reads, as a cfg counts them: a negative number is relative."""
        return (-1,)

    def shares(self) -> int | None:
        """The layer whose arrays it uses in place of its own."""
        return None

    def shape(self, *inputs: Shape) -> Shape:
        """That of its output, for one image."""
        return inputs[0]

    def slots(self, dialect: Dialect, *inputs: Shape) -> dict[str, Slot]:
        """Its arrays, in the order of the weights file."""
        return {}

    def flops(self, dialect: Dialect, *inputs: Shape) -> int:
        """Multiplications and additions for one image."""
        weights = sum(slot.size for slot in self.slots(dialect, *inputs).values() if slot.role == "weight")
        return 2 * weights * math.prod(self.shape(*inputs)[:-1])

    def weight_bound(self, default: float) -> float:
        """The magnitude to which each update clamps its weights, or 0 for none. `default` is [net]'s `clip`."""
        return 0

    @property
    def takes_signs(self) -> bool:
        """Whether it keeps only the signs of its input, so that a rounding error before it can change the result."""
        return False

    def in_floats(self) -> Self:
        """The same layer with nothing binary or int8 in it."""
        return self

    def guard(self, scope: Scope, x: Floats) -> Floats:
        """What later layers that read this layer's input get in training: a chance to alter their gradient too."""
        return x

    __call__: ClassVar[Callable[..., Floats]]  # (scope, *inputs) -> output


class Loss(Layer):
    """A layer with a cost. `jd.loss` has the mean of the layers' costs as its value, and the sum of their gradients.

    Example:
        >>> class Hinge(jd.layers.Loss):
        ...     sections = ("hinge",)
        ...     takes = "vector"
        ...     def __call__(self, scope, x):
        ...         return x
        ...     def cost(self, scope, y, x):
        ...         return jnp.maximum(1 - scope.truth * y, 0).sum()
    """

    def cost(self, scope: Scope, y: Floats, *inputs: Floats) -> Scalar:
        """The cost of the output y, summed over the batch. `jd.ops.with_delta` can give it a gradient of its own."""
        raise NotImplementedError


class SizeMismatch(ValueError):
    """Maps that must agree do not. Another input size may cure it."""


def activation_key(default: str) -> Any:
    """Declares a key that names an activation.

    Args:
        default: its value when absent.

    Returns:
        A dataclass field.

    Example:
        >>> class Gate(jd.layers.Layer):
        ...     sections = ("gate",)
        ...     activation: str = jd.layers.activation_key("logistic")
        ...     def __call__(self, scope, x):
        ...         return x * jd.ops.activate(x, self.activation)
    """
    newer = ("mish", "hard_mish", "swish", "gelu", "relu6", "revleaky", "normalize_channels")
    own_words = {name: ALEXEYAB for name in ops.ACTIVATIONS.built_in if name.startswith(newer)}
    return key(default=default, choices=ops.ACTIVATIONS, own_words=own_words)


def clip_key() -> Any:
    return key(default=0.0, low=0, only=ALEXEYAB, training=True)


def window_key(default: int | None, low: int = 1, only: Dialect | None = None) -> Any:
    return key(default=default, low=low, high=limits.WINDOW, only=only)
