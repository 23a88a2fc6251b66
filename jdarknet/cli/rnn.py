"""`rnn generate`."""

import argparse
import os
import sys

import jax

from jdarknet.cli.inputs import load_model
from jdarknet.tasks import text


def generate(arguments: argparse.Namespace) -> None:
    prime, key = os.fsencode(arguments.seed), jax.random.key(arguments.srand or 0)
    sampled = text.generate(*load_model(arguments), key, arguments.len, prime, arguments.temp)
    sys.stdout.buffer.write(prime + sampled + b"\n")
    sys.stdout.buffer.flush()
