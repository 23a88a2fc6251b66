"""Timing runtimes in turn. Each has a process of its own, so that thread pools and peak memory stay apart."""

import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

KEEP_MEMORY = "BENCHMARK_KEEPS_MEMORY"  # the variable that gives every runtime the same quicker `malloc`


class Runtime(NamedTuple):
    function: Callable  # from peers.runtimes
    options: Mapping[str, Any] = {}
    python: str = sys.executable


class Result(NamedTuple):
    seconds: float
    ratio: float  # over the first runtime's time: the median of the rounds' ratios
    memory: float | None  # the peak, in MB
    error: float | None  # against our outputs
    first: float | None  # seconds until the first result


def median_time(function: Callable[[], Any], seconds: float) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def serve() -> None:
    pipe = Connection(int(sys.argv[1]))
    runtime, options, folder = pipe.recv()
    if os.environ.get(KEEP_MEMORY):
        from jdarknet.heap import keep_freed_memory

        keep_freed_memory()
    began, usable, reason = time.perf_counter(), [], ""
    try:
        for function in runtime(folder, **options):
            outputs, first = function(), time.perf_counter() - began
            usable.append((median_time(function, 0.3), function, outputs, first))
    except Exception as error:  # a peer that cannot run a network sits out
        reason = f"{type(error).__name__}: {str(error).strip()[:100]}"
    if not usable:
        pipe.send(reason)
        return
    _, function, outputs, _ = min(usable, key=lambda entry: entry[0])
    pipe.send((usable[0][2] if outputs is None else outputs, usable[0][3]))
    while seconds := pipe.recv():
        pipe.send(median_time(function, seconds))
    pipe.send(int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024)


def _error(outputs: Sequence[np.ndarray] | None, expected: Sequence[np.ndarray]) -> float | None:
    if outputs is None:
        return None
    pairs = zip(sorted(outputs, key=np.size), sorted(expected, key=np.size))
    pairs = [(ours.reshape(-1), (y.transpose(0, 2, 3, 1) if y.ndim == 4 else y).reshape(-1)) for y, ours in pairs]
    return float(max(abs(y - ours).max() / abs(ours).max() for ours, y in pairs))


def _start(runtime: Runtime, folder: Path) -> Connection:
    ours, theirs = socket.socketpair()
    with theirs:
        command = [runtime.python, "-c", "from peers.race import serve; serve()", str(theirs.fileno())]
        subprocess.Popen(command, cwd=Path(__file__).parents[1], pass_fds=[theirs.fileno()])
    pipe = Connection(ours.detach())
    pipe.send((runtime.function, runtime.options, folder))
    return pipe


def race(
    runtimes: Mapping[str, Runtime], folder: Path, expected: Sequence[np.ndarray], rounds: int, darknet: Any = None
) -> dict[str, Result | str]:
    """Each runtime's median over the rounds, or why it could not run."""
    pipes, starts, results = {}, {}, {}
    for name, runtime in runtimes.items():
        ours = _start(runtime, folder)
        if isinstance(start := ours.recv(), str):
            results[name] = start
        else:
            pipes[name], starts[name] = ours, start
    times: dict[str, list[float]] = {name: [] for name in [*pipes, "C Darknet"]}
    for round_ in range(rounds):
        for name, pipe in pipes.items():
            time.sleep(0.06)  # for the previous one's threads to stop spinning
            pipe.send(0.15)
            times[name].append(pipe.recv())
        if darknet and round_ == 0:
            times["C Darknet"].append(darknet.time())
    for name, pipe in pipes.items():
        pipe.send(0)
        ratio = statistics.median(theirs / ours for theirs, ours in zip(times[name], next(iter(times.values()))))
        outputs, first = starts[name]
        results[name] = Result(statistics.median(times[name]), ratio, pipe.recv(), _error(outputs, expected), first)
    if darknet:
        (seconds,) = times["C Darknet"]
        results["C Darknet"] = Result(seconds, seconds / next(iter(times.values()))[0], None, darknet.error(), None)
    return results


def in_own_process(function: Callable, *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)
