"""`rnn generate` and `rnn valid`."""

import argparse
import itertools
import math
import os
import sys

import jax
import numpy as np

from jdarknet.cli.inputs import load_model
from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.layers.dialect import PJREDDIE
from jdarknet.tasks import text

_BLOCK = 1 << 20  # bytes read at a time


def generate(arguments: argparse.Namespace) -> None:
    prime, key = os.fsencode(arguments.seed), jax.random.key(arguments.srand or 0)
    sampled = text.generate(*load_model(arguments), key, arguments.len, prime, arguments.temp)
    sys.stdout.buffer.write(prime + sampled + b"\n")
    sys.stdout.buffer.flush()


def _piped_text() -> bytes:
    data = bytearray()
    while len(data) <= limits.ARRAY_BYTES and (block := sys.stdin.buffer.read(_BLOCK)):
        data += block
    if not 2 <= len(data) <= limits.ARRAY_BYTES:
        raise DarknetError(f"standard input: a text to score has from 2 to {limits.ARRAY_BYTES:,} bytes")
    return bytes(data)


def valid(arguments: argparse.Namespace) -> None:
    """A line for each byte after the first, with the figures up to it."""
    net, params, state = load_model(arguments)
    prime = text.tokens_of(net, os.fsencode(arguments.seed), "the priming text")
    tokens = text.tokens_of(net, _piped_text(), "standard input")
    stream = text.surprises(net, jax.device_put(params), jax.device_put(state), np.concatenate([prime, tokens]))
    surprises = itertools.islice(itertools.chain.from_iterable(map(np.ndarray.tolist, stream)), len(prime), None)
    words = 1
    for count, (token, bits) in enumerate(zip(tokens[1:].data, itertools.accumulate(surprises)), 1):
        words += token in b" \n\t"
        per_byte = f"BPC: {bits / count:.4f}   " if net.rules is PJREDDIE else ""
        perplexities = f"Perplexity: {_power(bits / count):.4f}    Word Perplexity: {_power(bits / words):.4f}"
        print(f"{count} {per_byte}{perplexities}")


def _power(bits: float) -> float:
    return 2**bits if bits < sys.float_info.max_exp else math.inf
