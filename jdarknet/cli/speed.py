"""`speed` and -benchmark_layers. Both run random weights on one blank input."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from jdarknet.cli.lines import type_number
from jdarknet.formats.errors import DarknetError
from jdarknet.layers.base import Shape
from jdarknet.network.graph import Network
from jdarknet.network.loading import load_cfg
from jdarknet.network.predictor import predictor, specialize
from jdarknet.network.variables import Params, State, init
from jdarknet.network.walk import alone
from jdarknet.ops.fusion import fused

_LAYER_RUNS = 20


def seconds_of(function: Callable, shapes: list[Shape], runs: int) -> Iterator[float]:
    """Those of each run after the one that compiles."""
    inputs = jax.device_put([np.zeros(shape, np.float32) for shape in shapes])
    jax.block_until_ready(function(*inputs))
    for _ in range(runs):
        began = time.perf_counter()
        jax.block_until_ready(function(*inputs))
        yield time.perf_counter() - began


def _random_weights(net: Network) -> tuple[Params, State]:
    return jax.device_get(init(net, jax.random.key(0)))


def print_layer_times(arguments: argparse.Namespace) -> None:
    net = load_cfg(arguments.cfg, dict(arguments.set), arguments.dialect, weights=getattr(arguments, "weights", None))
    params, state = _random_weights(net)
    known: dict[tuple, float] = {}  # networks repeat their layers
    times = []
    for index, node in enumerate(net.nodes):
        if (kind := (node.layer, node.inputs)) not in known:
            layer = functools.partial(alone, net, params, state, node)
            run = specialize(layer) if len(node.inputs) == 1 else jax.jit(fused(layer))
            known[kind] = 1000 * statistics.median(seconds_of(run, [(1, *shape) for shape in node.inputs], _LAYER_RUNS))
        times.append((known[kind], f"layer {index} - type: {type_number(node.layer)}"))
        print(f" fw-{times[-1][1]} - {known[kind]:f} ms - avg_time {known[kind]:f} ms ", flush=True)
    print("\nSorted by time (forward):")
    for rank, (milliseconds, layer_name) in enumerate(sorted(times, reverse=True)):
        print(f"{rank} - fw-sort-{layer_name} - avg_time {milliseconds:f} ms ")


def speed(arguments: argparse.Namespace) -> None:
    if not (arguments.n or "0").isdecimal():
        raise DarknetError(f"N is the number of passes to time, not {arguments.n!r}")
    net, runs = load_cfg(arguments.cfg, dict(arguments.set), arguments.dialect), int(arguments.n or 0) or 1000
    shape = (1,) * (1 + net.is_recurrent) + net.settings.input_shape
    seconds = sum(seconds_of(predictor(net, *_random_weights(net)), [shape], runs))
    print(f"\n{runs} evals, {seconds:f} Seconds\nSpeed: {seconds / runs:f} sec/eval\nSpeed: {runs / seconds:f} Hz")
