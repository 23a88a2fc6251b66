"""The one training loop, for classifiers, detectors, text, and batches of the caller's."""

import contextlib
import functools
import math
import operator
import os
import time
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from jdarknet.data.parallel import one_ahead
from jdarknet.data.sampling import Batch, Batches, from_host
from jdarknet.formats.datafile import Saving
from jdarknet.formats.errors import raise_all, warn
from jdarknet.formats.files import PathLike
from jdarknet.heap import make_room
from jdarknet.network.functions import LossFunction
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.ops import sharing
from jdarknet.ops.target import default_device, on_cpu
from jdarknet.tasks.datasets import Dataset
from jdarknet.tasks.task import scoring_at, task_of
from jdarknet.training import memory
from jdarknet.training.checkpoint import Notes
from jdarknet.training.keeper import SAVE_EVERY, Evaluation, Keeper
from jdarknet.training.problems import training_problems
from jdarknet.training.record import Backup
from jdarknet.training.start import Origin, begin, describe
from jdarknet.training.step import Run, sparing_step, step_memory, train_step

EPOCHS_BETWEEN_SCORES = 4
_UNKNOWN = -1  # the checksum of data that are the caller's own


class Progress(NamedTuple):
    """What a callback of `train` is given after each iteration.

    Attributes:
        iteration: the one just done, from 1.
        metrics: its row of metrics.jsonl.
        run: the next iteration consumes its arrays, so copy any that must last.

    Example:
        >>> def stop_when_good(progress):
        ...     return progress.metrics.get("score", 0) > 0.95
    """

    iteration: int
    metrics: dict[str, Any]
    run: Run


def train(
    net: Network,
    data: Dataset | Callable[[int], Batch],
    weights: PathLike | tuple[Params, State] | None = None,
    *,
    source: Network | None = None,
    clear: bool = False,
    seed: int | None = None,
    tx: optax.GradientTransformation | None = None,
    loss: LossFunction | None = None,
    devices: list[jax.Device] | None = None,
    score: Callable[[Params, State], float] | None = None,
    score_every: int | None = None,
    iou_thresh: float = 0.5,
    callbacks: Sequence[Callable[[Progress], bool | None]] = (),
    log: Callable[[str], None] = lambda line: None,
    backup: PathLike | None = None,
    name: str | None = None,
    chart: PathLike | Sequence[PathLike] | None = None,
    cache_bytes: int | None = None,
) -> Run:
    """Trains to `max_batches`, with validation, checkpoints and a chart. The `train` commands call this.

    Args:
        net: the network.
        data: from `open_dataset`; or a function from the iteration to (x, truth), which is called ahead on a thread.
        weights: a weights file or a backbone; or (params, state); by default random ones. A run's `_last.weights`
            resumes it exactly.
        source: the network that the file was written for, if it is another. Every layer that fits is kept.
        clear: count iterations from 0, whatever the weights have seen.
        seed: of the weights, the batches and dropout; by default 0, or a resumed run's own.
        tx: as for `start_training`.
        loss: as for `train_step`.
        devices: as for `start_training`. The first also makes the weights and scores them.
        score: from params and state to a number, the higher the better; by default `evaluate` on `data.valid`.
        score_every: the iterations between scores; by default four epochs, and at least 100. The last is scored too.
        iou_thresh: the overlap that counts as a hit, in a detector's own score.
        callbacks: each gets the `Progress` after every iteration. If one returns `True`, the run is saved and stops.
        log: gets notices, such as the files that are saved.
        backup: the folder to write in; by default the .data file's.
        name: what the files' names start with; by default the cfg's name.
        chart: where a copy of the chart goes, or several.
        cache_bytes: each device's memory for decoded images; by default a sixteenth of it.

    Returns:
        The run, after its last iteration.

    Example:
        >>> data = jd.open_dataset(net, "jdarknet-demo/shapes.data")
        >>> run = jd.train(net, data, weights, clear=True, backup="tuned", callbacks=[lambda p: p.iteration == 3])
        >>> print(run.iteration)
        3
    """
    is_set = isinstance(data, Dataset)
    if not (is_set or callable(data)):
        raise TypeError(f"`data` is from `open_dataset`, or a function of the iteration, not {type(data).__name__}")
    seed = None if seed is None else operator.index(seed)
    raise_all(training_problems(net, has_own_loss=loss is not None, has_own_batches=not is_set))
    if isinstance(data, Dataset):
        task_of(net).require(net, data.train)
    folder = Path(backup or (data.backup if isinstance(data, Dataset) else "backup"))
    files = Backup(folder, name or net.name)
    own_device = next((each for each in devices or () if each.process_index == jax.process_index()), default_device())
    with files.held() if jax.process_index() == 0 else contextlib.nullcontext(), jax.default_device(own_device):
        start = begin(net, Origin(weights, source, clear, seed, tx, devices), files)
        log(f"{start.description}; {net.dialect} dialect, seed {start.notes.seed}, on {describe(devices)}")
        batches, checksum = _batches_of(net, data, start.notes.seed, cache_bytes)
        if start.notes.training_data not in (_UNKNOWN, checksum):
            warn(f"the training data differ from those that {start.resumed} was trained on so far")
        start = start._replace(notes=start.notes._replace(training_data=checksum))
        named = [chart] if isinstance(chart, str | os.PathLike) else chart or []
        charts = [Path(path) for path in named if path]
        saving = data.saving if isinstance(data, Dataset) else Saving()
        keeper = Keeper(start, files, _evaluation(net, data, score, score_every, iou_thresh), charts, saving, log)
        notes, iterations = start.notes, _iterations(start.net, start.run, start.notes.seed, batches, loss)
        del start  # an accelerator would hold its arrays to the end
        with memory.explained(net), keeper, contextlib.closing(iterations):
            return _loop(iterations, net.settings.max_batches, notes, keeper, callbacks)


def _batches_of(
    net: Network, data: Dataset | Callable[[int], Batch], seed: int, cache: int | None
) -> tuple[Batches, int]:
    """With the checksum of the data."""
    if isinstance(data, Dataset):
        assert data.train
        return task_of(net).batches(net, data.train, seed, cache), data.train.checksum
    return from_host(data), _UNKNOWN


def iterations_in(epochs: int, net: Network, data: Dataset) -> int:
    """But no fewer than lie between two saves."""
    assert data.train
    return max(epochs * data.train.size // net.settings.images_per_iteration, SAVE_EVERY)


def _evaluation(
    net: Network, data: object, score: Callable | None, every: int | None, iou_thresh: float
) -> Evaluation | None:
    if not isinstance(data, Dataset):
        return Evaluation("score", score, every or SAVE_EVERY, _UNKNOWN) if score else None
    every = every or iterations_in(EPOCHS_BETWEEN_SCORES, net, data)
    if score:
        return Evaluation("score", score, every, _UNKNOWN)
    if data.valid is None:
        return None
    task, checksum = scoring_at(task_of(net), iou_thresh), data.valid.checksum
    if task is not task_of(net):  # a resumed run must not compare such scores with the usual ones
        checksum = zlib.crc32(repr(float(iou_thresh)).encode(), checksum)
    evaluate = functools.partial(task.evaluate, net, examples=data.valid)
    return Evaluation(task.score_name, lambda *arrays: evaluate(*arrays).score, every, checksum, task.higher_is_better)


class _Started(NamedTuple):
    """An iteration that the device may still be working on."""

    iteration: int
    run: Run
    metrics: dict[str, jax.Array]
    waited: float  # seconds, for its batch


def _loop(
    iterations: Iterator[_Started], last: int, notes: Notes, keeper: Keeper, callbacks: Sequence[Callable]
) -> Run:
    """An accelerator runs the next iteration while this one is checked and logged. Stopping drops that one."""
    started = iterations if on_cpu() else one_ahead(iterations)
    while True:
        began = time.perf_counter()
        iteration, run, on_device, waited = next(started)
        metrics = {name: float(value) for name, value in jax.device_get(on_device).items()}
        if not math.isfinite(metrics["loss"]):
            raise keeper.diverged(iteration)
        average = notes.average_loss if math.isfinite(notes.average_loss) else metrics["loss"]
        notes = notes._replace(average_loss=0.9 * average + 0.1 * metrics["loss"])
        row = {"iteration": iteration, **metrics, "average_loss": notes.average_loss}
        row |= {"seconds": time.perf_counter() - began, "waited": waited}
        notes = keeper.after(run, notes, row)
        answers = [callback(Progress(iteration, row, run)) for callback in callbacks]
        if on_any_host(any(map(_says_stop, answers))) or iteration == last:
            keeper.save(run, notes)
            return run
        del run  # so that no more than two are ever held


def _says_stop(answer: object) -> bool:
    """Only a truth value does: a callback may end in a call that returns something else, such as a file's `write`."""
    return getattr(answer, "dtype", type(answer)) in (bool, np.dtype(bool)) and bool(answer)


def _iterations(net: Network, run: Run, seed: int, batches: Batches, loss: LossFunction | None) -> Generator[_Started]:
    settings = net.settings
    iterations = range(int(run.iteration) + 1, settings.max_batches + 1)
    by_image = PartitionSpec(*[None] * net.is_recurrent, sharing.AXIS)
    sharding = None if run.mesh is None else NamedSharding(run.mesh, by_image)
    memory.require(net, settings.images_per_iteration // jax.process_count() * math.prod(settings.input_shape))
    with contextlib.closing(batches(iterations, sharding)) as stream:
        for iteration in iterations:
            began = time.perf_counter()
            batch = next(stream)
            waited = time.perf_counter() - began
            run, metrics = _step(net, run, batch, np.array([seed, iteration], np.uint32), loss)
            yield _Started(iteration, run, metrics, waited)


def _step(net: Network, run: Run, batch: Batch, key: Any, loss: LossFunction | None) -> tuple[Run, dict[str, Any]]:
    x, truth = batch
    if not on_cpu():
        run, metrics = sparing_step(net, run, x, truth, key, loss)
        for value in metrics.values():
            value.copy_to_host_async()
        return run, metrics
    scratch, arguments = step_memory(net, run, x, truth, key, loss)
    memory.require(net, scratch + arguments)
    make_room(scratch)
    return train_step(net, run, x, truth, key, loss=loss)


def on_any_host(number: int) -> int:
    """The greatest of the hosts' numbers."""
    return number if jax.process_count() == 1 else int(multihost_utils.process_allgather(np.int32(number)).max())
