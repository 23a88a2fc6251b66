"""The one training loop, for classifiers, detectors and text."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from jdarknet.data.parallel import workers
from jdarknet.data.sampling import Batch, Batches, prefetched
from jdarknet.formats.errors import warn
from jdarknet.heap import make_room
from jdarknet.network.graph import Network
from jdarknet.ops.target import on_cpu
from jdarknet.signals import Signals
from jdarknet.training import memory
from jdarknet.training.keeper import Evaluation, Keeper
from jdarknet.training.record import Backup
from jdarknet.training.start import Start
from jdarknet.training.step import Run, step_memory, train_step


class Job(NamedTuple):
    batches: Callable[[int], Batches]  # from the seed
    evaluation: Evaluation | None
    checksum: int  # of the training data
    inputs: Sequence[Path]


class Interrupted(Exception):
    """A signal stopped the run, which was saved first."""

    def __init__(self, number: int, weights: Path) -> None:
        super().__init__(f"Stopped and saved. To go on, train from {weights}, without -clear")
        self.number = number


def train(
    start: Start,
    job: Job,
    backup: Backup,
    report: Callable[[dict[str, Any]], None],
    say: Callable[[str], None],
    chart: Path | None = None,
) -> None:
    """Trains to max_batches. Metrics go to `report`, notices to `say`, and a copy of the chart to `chart`."""
    net, run, notes = start.net, start.run, start.notes
    if notes.training_data not in (-1, job.checksum):
        warn(f"the training data differ from those that {start.resumed} was trained on so far")
    notes = notes._replace(training_data=job.checksum)
    iterations = range(int(run.iteration) + 1, net.settings.max_batches + 1)
    signals = Signals()
    report, keeper = _heard(signals, report), Keeper(start, backup, job.evaluation, chart, _heard(signals, say))
    with (
        _batches(net, job.batches(notes.seed), iterations) as batches,
        memory.explained(net),
        signals,
        keeper,
    ):
        for iteration in iterations:
            began = time.perf_counter()
            batch = next(batches)
            waited = time.perf_counter() - began
            run, metrics = _step(net, run, batch, np.array([notes.seed, iteration], np.uint32))
            signals.arm()
            if not math.isfinite(metrics["loss"]):
                raise keeper.diverged(iteration)
            average = notes.average_loss if math.isfinite(notes.average_loss) else metrics["loss"]
            notes = notes._replace(average_loss=0.9 * average + 0.1 * metrics["loss"])
            row = {"iteration": iteration, **metrics, "average_loss": notes.average_loss}
            row |= {"seconds": time.perf_counter() - began, "waited": waited}
            notes = keeper.after(run, notes, row, stopping=(stop := _on_any_host(signals.number)) != 0)
            report(row)
            if stop and iteration < iterations[-1]:
                raise Interrupted(stop, backup.weights("last"))


@contextlib.contextmanager
def _batches(net: Network, batches: Batches, iterations: range) -> Iterator[Iterator[Batch]]:
    """This host's share of each batch."""
    settings, threads = net.settings, 1 if on_cpu() else workers()
    share = settings.whole_batch // jax.process_count()
    memory.require(net, (threads + 2) * share * settings.time_steps * math.prod(settings.input_shape))
    rows = range(jax.process_index() * share, (jax.process_index() + 1) * share)
    with contextlib.closing(prefetched(batches, iterations, rows, threads)) as stream:
        yield stream


def _step(net: Network, run: Run, batch: Batch, key: np.ndarray) -> tuple[Run, dict[str, float]]:
    x, truth = batch
    if run.mesh is not None:
        sharding = NamedSharding(run.mesh, PartitionSpec(*[None] * net.is_recurrent, "batch"))
        x, truth = (jax.make_array_from_process_local_data(sharding, array) for array in batch)
    if on_cpu():
        scratch, arguments = step_memory(net, run, x, truth, key)
        memory.require(net, scratch + arguments)
        make_room(scratch)
    run, metrics = train_step(net, run, x, truth, key)
    return run, {name: float(value) for name, value in jax.device_get(metrics).items()}


def _heard(signals: Signals, show: Callable[[Any], None]) -> Callable[[Any], None]:
    """A closed output stops the run as a signal does, and must not cut a save short."""

    def guarded(message: Any) -> None:
        with signals.printing():
            show(message)

    return guarded


def _on_any_host(number: int) -> int:
    return number if jax.process_count() == 1 else int(multihost_utils.process_allgather(np.int32(number)).max())
