"""Where a run begins: from nothing, from a backbone, or from its own checkpoint."""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import NamedTuple

import jax
import optax

from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.files import PathLike
from jdarknet.network.graph import Network
from jdarknet.network.heads import with_quiet_heads
from jdarknet.network.variables import Params, State, images_seen, init, with_images_seen
from jdarknet.network.weights import load_backbone, read_weights
from jdarknet.ops.target import default_device
from jdarknet.training import checkpoint
from jdarknet.training.record import Backup
from jdarknet.training.step import Run, placed, start_training


class Origin(NamedTuple):
    """The arguments of `train` that say how a run begins."""

    weights: PathLike | tuple[Params, State] | None
    source: Network | None
    clear: bool
    seed: int | None
    tx: optax.GradientTransformation | None
    devices: list[jax.Device] | None

    @property
    def file(self) -> Path | None:
        return None if self.weights is None or isinstance(self.weights, tuple) else Path(self.weights)


class Start(NamedTuple):
    net: Network
    run: Run
    notes: checkpoint.Notes
    resumed: Path | None  # the weights whose checkpoint was restored
    description: str


def describe(devices: list[jax.Device] | None) -> str:
    devices = devices or [default_device()]
    kind = "CPU" if devices[0].platform == "cpu" else devices[0].device_kind
    return kind if len(devices) == 1 else f"{len(devices)} × {kind}"


def begin(net: Network, origin: Origin, backup: Backup) -> Start:
    net = dataclasses.replace(net, version=None)  # a run writes its dialect's header
    if origin.file and backup.is_last(origin.file) and not origin.clear:
        origin = origin._replace(source=None)  # left over from the run's first call
    start = _resume(net, origin) or _afresh(net, origin)
    if (done := int(start.run.iteration)) >= net.settings.max_batches:
        raise DarknetError(
            f"{origin.file or 'the state'}: has seen {images_seen(start.run.state):,} images, which is iteration "
            f"{done:,} of max_batches={net.settings.max_batches}, so nothing was trained or written. Add "
            "`clear=True` to count from 0 again, as for fine-tuning, or raise max_batches"
        )
    return start


def _resume(net: Network, origin: Origin) -> Start | None:
    weights = origin.file
    if weights is None or origin.clear or origin.source or not checkpoint.folder_of(weights).is_dir():
        return None
    params, state = read_weights(net, weights)
    template = jax.eval_shape(
        functools.partial(start_training, net, tx=origin.tx, devices=origin.devices), params, state
    )
    if (restored := checkpoint.restore(net, template, weights, params, state)) is None:
        return None
    run, notes = restored
    notes = notes if origin.seed is None else notes._replace(seed=origin.seed)
    description = f"Resuming after iteration {run.iteration} from {weights} and its checkpoint"
    return Start(net, placed(run), notes, weights, description)


def _first_arrays(net: Network, origin: Origin, seed: int) -> tuple[Params, State, str]:
    """With their description."""
    if origin.weights is None:
        params, state = init(net, jax.random.key(seed))
        return with_quiet_heads(net, params), state, "Starting from random weights"
    if isinstance(origin.weights, tuple):
        params, state = origin.weights
        return params, state, "Starting from the weights given"
    params, state, filled = load_backbone(net, origin.weights, jax.random.key(seed), origin.source)
    if not filled:
        raise DarknetError(f"{origin.weights}: none of its layers fits this network")
    fresh = [index for index, node in enumerate(net.nodes) if node.slots and index not in filled]
    description = f"Filled layers {_spans(filled, fresh)} from {origin.weights}"
    return params, state, description + (f"; layers {_spans(fresh, filled)} start at random" if fresh else "")


def _afresh(net: Network, origin: Origin) -> Start:
    seed = origin.seed or 0
    params, state, description = _first_arrays(net, origin, seed)
    state = with_images_seen(state, 0) if origin.clear else state
    run = start_training(net, params, state, origin.tx, origin.devices)
    if 0 < (done := int(run.iteration)) < net.settings.max_batches:
        warn(
            f"{origin.file or 'the state'}: goes on after iteration {done:,} without a checkpoint, so the optimiser "
            f"and the best score start afresh, with seed {seed}. `clear=True` would count from 0"
        )
    return Start(net, run, checkpoint.Notes(seed, net.settings.images_per_iteration), None, description)


def _spans(layers: list[int], others: list[int]) -> str:
    """Such as "0-12, 15", reaching across the layers that have no arrays."""
    groups = itertools.groupby(sorted(layers + others), lambda index: index in layers)
    runs = [list(group) for is_ours, group in groups if is_ours]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
