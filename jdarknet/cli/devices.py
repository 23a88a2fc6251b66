"""Setting JAX up for a command, and choosing its devices."""

import argparse
import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import jax

from jdarknet.cli import cache, cluster
from jdarknet.formats.errors import DarknetError

_NVIDIA_CARDS = Path("/proc/driver/nvidia/gpus")


@contextlib.contextmanager
def configured(arguments: argparse.Namespace) -> Iterator[None]:
    _share_the_card()
    logging.getLogger("jax._src.xla_bridge").setLevel(logging.ERROR)  # it has its own words for an unused card
    cache.configure()
    # One seed gives one run, whatever the environment has set for other programs.
    jax.config.update("jax_default_prng_impl", "threefry2x32")
    jax.config.update("jax_threefry_partitionable", True)
    jax.config.update("jax_enable_x64", False)
    cpu_only = arguments.nogpu or arguments.i == -1
    if cpu_only:
        jax.config.update("jax_platforms", "cpu")
    with cluster.joined(arguments), contextlib.ExitStack() as stack:
        has_card = _backend() != "cpu"
        if numbers := arguments.gpus or (has_card and arguments.i and [arguments.i]):
            stack.enter_context(jax.default_device(_numbered(numbers)[0]))
        if not (has_card or cpu_only) and _NVIDIA_CARDS.is_dir():
            hint = 'an NVIDIA card is unused; install jdarknet with its "cuda13" or "cuda12" extra'
            print(f"hint: {hint}", file=sys.stderr)
        yield


def _share_the_card() -> None:
    """JAX would take 75 % of it at once, and never more. A user's own choice stands."""
    chosen = "XLA_PYTHON_CLIENT_PREALLOCATE", "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
    if os.environ.keys().isdisjoint(chosen):
        os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", XLA_CLIENT_MEM_FRACTION="0.95")


def _backend() -> str:
    try:
        return jax.default_backend()
    except (RuntimeError, AssertionError) as error:
        wanted = os.environ.get("JAX_PLATFORMS", "")
        raise DarknetError(f"JAX has no device for JAX_PLATFORMS={wanted}; -nogpu uses the CPU. {error}") from None


def _numbered(numbers: list[int]) -> list[jax.Device]:
    local = jax.local_devices()
    if max(numbers) >= len(local) or len(set(numbers)) < len(numbers):
        have = f"{len(local)} {local[0].platform.upper()} device(s), counted from 0"
        raise DarknetError(f"cannot use device(s) {','.join(map(str, numbers))}: this machine has {have}")
    return [local[number] for number in numbers]


def for_training(arguments: argparse.Namespace) -> list[jax.Device] | None:
    """Those of -gpus on every host; without it all of a cluster's, or else None for the default one."""
    if jax.process_count() == 1:
        return _numbered(arguments.gpus) if arguments.gpus else None
    hosts = [jax.local_devices(host) for host in range(jax.process_count())]
    return [local[number] for local in hosts for number in arguments.gpus or range(len(local))]
