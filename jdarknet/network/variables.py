"""The two pytrees that hold a network's arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, UInt32

from jdarknet.layers.base import Slot
from jdarknet.network.graph import Network, Node
from jdarknet.ops.arrays import AnyArray, Array, Floats, Key, Scalar, require_shape

Params = dict[str, dict[str, Floats]]  # by layer, then by name
State = dict[str, Any]  # likewise, and "seen"
type Seen = UInt32[Array, "2"]  # the high and the low word: JAX has 32 bits by default


def assemble(net: Network, value: Callable[[Node, str, Slot], AnyArray], seen: int) -> tuple[Params, State]:
    """Builds both trees, asking for each array in the order of the weights file."""
    params: dict[str, Any] = {}
    state = with_images_seen({}, seen)
    for node in net.nodes:
        for name, slot in node.slots.items():
            (params if slot.trained else state).setdefault(node.name, {})[name] = value(node, name, slot)
    return params, state


def stored_slots(net: Network) -> list[tuple[Node, str, Slot]]:
    """Those that files hold, each with its layer and its name."""
    return [(node, name, slot) for node in net.nodes for name, slot in node.slots.items() if slot.role != "counter"]


def lookup(params: Params, state: State, node: Node, name: str) -> Floats:
    return (params if node.slots[name].trained else state)[node.name][name]


def check_shapes(net: Network, params: Params, state: State) -> None:
    """An array of another size could be broadcast, repeated or written out, and give a result."""
    for node in net.nodes:
        for name, slot in node.slots.items():
            array = (params if slot.trained else state).get(node.name, {}).get(name)
            if array is not None:
                require_shape(f"{node.name} {name}", array, slot.shape, str(slot.shape))


def init(net: Network, key: Key) -> tuple[Params, State]:
    """Fresh parameters and state.

    Args:
        net: the network.
        key: for the random weights.

    Returns:
        params, which gradients change, and state: rolling statistics and the count of images seen.

    Example:
        >>> params, state = jd.init(net, jax.random.key(0))
        >>> list(params["000_convolutional"])
        ['biases', 'scales', 'weights']
    """
    # One draw for each kind of noise: a draw for each layer would compile once for every shape.
    normal_key, uniform_key = jax.random.split(key)
    slots = [slot for node in net.nodes for slot in node.slots.values() if slot.spread]
    counts = {kind: sum(slot.size for slot in slots if slot.noise == kind) for kind in ("normal", "uniform")}
    noise: dict[str, AnyArray] = {}
    if counts["normal"]:
        noise["normal"] = jax.random.normal(normal_key, (counts["normal"],), jnp.float32)
    if counts["uniform"]:
        noise["uniform"] = jax.random.uniform(uniform_key, (counts["uniform"],), jnp.float32, -1, 1)
    if not any(isinstance(array, jax.core.Tracer) for array in noise.values()):
        noise = jax.device_get(noise)

    def value(node: Node, name: str, slot: Slot) -> AnyArray:
        if not slot.spread:
            return np.full(slot.shape, slot.mean, np.float32)
        counts[slot.noise] -= slot.size
        start = counts[slot.noise]
        return slot.mean + slot.spread * noise[slot.noise][start : start + slot.size].reshape(slot.shape)

    return jax.device_put(assemble(net, value, seen=0))


def images_seen(state: State) -> int:
    """How many images the network has been trained on.

    Args:
        state: from `init`, `load` or a run.

    Returns:
        The count, which may exceed 32 bits.

    Example:
        >>> jd.images_seen(jd.init(net, key)[1])
        0
    """
    high, low = np.asarray(state["seen"]).tolist()
    return high << 32 | low


def with_images_seen(state: State, seen: int) -> State:
    return {**state, "seen": np.array(divmod(seen, 1 << 32), np.uint32)}


def advance(seen: Seen, images: int) -> Seen:
    low = seen[1] + np.uint32(images)
    return jnp.stack([seen[0] + (low < seen[1]).astype(np.uint32), low])


def iterations_done(seen: Seen, batch: int) -> Int[Array, ""]:
    """seen // batch as an int32, exactly, though JAX has no 64 bits by default."""
    guess = jnp.minimum(as_float(seen) / batch, 2.0**31).astype(jnp.uint32)
    rest = (seen[1] - guess * np.uint32(min(batch, 2**31))).astype(jnp.int32)  # small, so the wrapping cancels out
    exact = guess + (rest // min(batch, 2**31 - 1)).astype(jnp.uint32)
    return jnp.where(guess >> 31, 2**31 - 1, jnp.minimum(exact, 2**31 - 1)).astype(jnp.int32)


def as_float(seen: Seen) -> Scalar:
    return seen[0].astype(np.float32) * 2.0**32 + seen[1].astype(np.float32)
