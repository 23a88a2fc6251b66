"""Language models over bytes: reading text, scoring it, and sampling more."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet.data.text_batches import TextSet, one_hot
from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, read_bytes
from jdarknet.layers.softmax import Softmax
from jdarknet.network.functions import stream
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.ops.arrays import Array, Key


def require_text_model(net: Network) -> None:
    size = net.settings.inputs
    predicts_its_input = net.settings.input_shape == (size,) and math.prod(net.nodes[-1].shape) == size
    if not (net.is_recurrent and predicts_its_input and size <= 256):
        raise DarknetError("a text model is recurrent, with inputs=256 or fewer and as many outputs")


def tokens_of(net: Network, text: bytes, source: object) -> np.ndarray:
    require_text_model(net)
    size = net.settings.inputs
    tokens = np.frombuffer(text, np.uint8)
    if tokens.max(initial=0) >= size:
        at = int((tokens >= size).argmax())
        line = text.count(b"\n", 0, at) + 1
        raise DarknetError(f"{source}:{line}: byte {tokens[at]} does not fit inputs={size}; use inputs=256")
    return tokens


def read_tokens(net: Network, path: PathLike) -> np.ndarray:
    """The bytes of a file, as they are."""
    tokens = tokens_of(net, read_bytes(path, limits.ARRAY_BYTES), path)
    if len(tokens) <= net.settings.time_steps:
        raise DarknetError(
            f"{path}: has {len(tokens)} bytes, and must be longer than time_steps={net.settings.time_steps}"
        )
    return tokens


class TextScores(NamedTuple):
    score: float  # bits a character


def surprises(net: Network, params: Params, state: State, tokens: np.ndarray, streams: int = 1) -> Iterator[np.ndarray]:
    """-log₂ p of every byte but the first, a stretch at a time. Several streams each read a part of the text."""
    count = len(tokens) - 1
    length, chunk = -(-count // streams), 128 if streams > 1 else 1024
    carry = None
    for start in range(0, length, chunk):
        steps = np.arange(start, start + chunk)[:, None]
        places = steps + length * np.arange(streams)
        real, places = (steps < length) & (places < count), np.minimum(places, count - 1)
        outputs, carry = stream(net, params, state, one_hot(tokens[places], net.settings.inputs), carry)
        chosen = np.take_along_axis(np.reshape(outputs[-1], (chunk, streams, -1)), tokens[places + 1, None], axis=2)
        yield -np.log2(np.maximum(chosen[real].ravel(), 1e-30), dtype=float)


def score_text(net: Network, params: Params, state: State, examples: TextSet) -> TextScores:
    """The mean surprise, with the text read as up to 64 parallel streams."""
    count = len(examples.tokens) - 1
    streams = min(max(count // 1024, 1), 64)
    total = sum(bits.sum() for bits in surprises(net, params, state, examples.tokens, streams))
    return TextScores(float(total / count))


@functools.partial(jax.jit, static_argnames="length")
def _sample(
    net: Network, params: Params, state: State, prime: Array, key: Key, temperature: float, length: int
) -> Array:
    def read(tokens: Array, carry: dict | None) -> tuple[Array, dict]:
        outputs, carry = stream(net, params, state, jax.nn.one_hot(tokens[:, None], net.settings.inputs), carry)
        return outputs[-1][-1].ravel(), carry

    def step(previous: tuple[Array, dict], key: Key) -> tuple[tuple[Array, dict], Array]:
        token = jax.random.categorical(key, jnp.log(previous[0]) / temperature)
        return read(token[None], previous[1]), token

    return jax.lax.scan(step, read(prime, None), jax.random.split(key, length))[1]


def generate(
    net: Network,
    params: Params,
    state: State,
    key: Key,
    length: int,
    prime: bytes = b"\n\n",
    temperature: float = 0.7,
) -> bytes:
    """Samples text, in one compiled loop.

    Args:
        net: a text model.
        params: from `load` or a run.
        state: likewise.
        key: for the draws.
        length: how many bytes.
        prime: the text that they follow.
        temperature: 0 takes the likeliest byte.

    Returns:
        The new bytes.

    Example:
        >>> layers = [jd.layers.Gru(output=8), jd.layers.Connected(output=256), jd.layers.Softmax()]
        >>> model = jd.Network(jd.Settings(inputs=256), layers)
        >>> len(jd.generate(model, *jd.init(model, key), key, length=20, prime=b"To be"))
        20
    """
    tokens = tokens_of(net, prime or b"\n", "the priming text").astype(np.int32)
    # As in Darknet, the temperature takes the place of the softmax layer's own.
    head = net.layers[net.heads[-1]]
    scale = max(temperature, 1e-6) / (head.temperature if isinstance(head, Softmax) else 1)
    return np.asarray(_sample(net, params, state, tokens, key, scale, length), np.uint8).tobytes()
