"""Where a run begins: from nothing, from a backbone, or from its own checkpoint."""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import NamedTuple

import jax

from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.packed import is_packed
from jdarknet.formats.weights import open_weights
from jdarknet.network.cfg import Overrides, load_cfg, read_specs
from jdarknet.network.graph import Network, fork_of
from jdarknet.network.variables import images_seen, init, with_images_seen
from jdarknet.network.weights import load_backbone, load_on_host, network_for
from jdarknet.training import checkpoint
from jdarknet.training.record import Backup
from jdarknet.training.step import Run, placed, start_training


class Request(NamedTuple):
    cfg: Path
    weights: Path | None = None
    overrides: Overrides | None = None
    dialect: str | None = None
    weights_cfg: Path | None = None  # the cfg that the weights were trained with, if it is another
    clear: bool = False  # count images from 0 again
    seed: int | None = None  # 0, or a resumed run's own
    devices: list[jax.Device] | None = None


class Start(NamedTuple):
    net: Network
    run: Run
    notes: checkpoint.Notes
    resumed: Path | None  # the weights whose checkpoint was restored
    description: str


def _source(request: Request) -> Network | None:
    """The network that the weights were written for, if that is given."""
    if request.weights is None or request.weights_cfg is None:
        return None
    return network_for(request.weights_cfg, open_weights(request.weights), request.dialect, None)


def _for_backup(request: Request, backup: Backup) -> Request:
    """A run's own last weights, with -weights_cfg left over from its first command, need no other cfg."""
    own = request.weights is not None and request.weights.resolve() == backup.weights("last").resolve()
    return request._replace(weights_cfg=None) if own and not request.clear else request


def prepare(request: Request, backup: Backup) -> tuple[Network, Request]:
    """The network to train, in the dialect of its keys or else of the weights, and the request as it is to be read."""
    request = _for_backup(request, backup)
    if request.weights is None or is_packed(request.weights):
        return load_cfg(request.cfg, request.overrides, request.dialect), request
    if source := _source(request):
        settings, layers = read_specs(request.cfg, request.overrides)
        return Network(
            settings, layers, request.dialect or (fork_of([settings, *layers]) or source.rules).name
        ), request
    net = network_for(request.cfg, open_weights(request.weights), request.dialect, request.overrides)
    return dataclasses.replace(net, version=None), request


def begin(net: Network, request: Request) -> Start:
    settings = net.settings
    start = _resume(net, request) or _afresh(net, request)
    if (done := int(start.run.iteration)) >= settings.max_batches:
        raise DarknetError(
            f"{request.weights}: has seen {images_seen(start.run.state):,} images, which is iteration {done:,} of "
            f"max_batches={settings.max_batches}, so nothing was trained or written. Add -clear to count from 0 "
            "again, as for fine-tuning, or raise max_batches"
        )
    return start


def _resume(net: Network, request: Request) -> Start | None:
    weights = request.weights
    if weights is None or request.clear or request.weights_cfg or not checkpoint.folder_of(weights).is_dir():
        return None
    _, params, state = load_on_host(request.cfg, weights, net.dialect, request.overrides)
    template = jax.eval_shape(functools.partial(start_training, net, devices=request.devices), params, state)
    if (restored := checkpoint.restore(net, template, weights, params, state)) is None:
        return None
    run, notes = restored
    notes = notes if request.seed is None else notes._replace(seed=request.seed)
    return Start(
        net, placed(run), notes, weights, f"Resuming after iteration {run.iteration} from {weights} and its checkpoint"
    )


def _afresh(net: Network, request: Request) -> Start:
    seed = request.seed or 0
    key = jax.random.key(seed)
    if request.weights is None:
        (params, state), description = init(net, key), "Starting from random weights"
    else:
        params, state, filled = load_backbone(
            net, request.weights, key, None if is_packed(request.weights) else _source(request)
        )
        if not filled:
            raise DarknetError(f"{request.weights}: none of its layers fits {request.cfg}")
        fresh = [index for index, node in enumerate(net.nodes) if node.slots and index not in filled]
        description = f"Filled layers {_spans(filled, fresh)} from {request.weights}"
        description += f"; layers {_spans(fresh, filled)} start at random" if fresh else ""
    state = with_images_seen(state, 0) if request.clear else state
    run = start_training(net, params, state, devices=request.devices)
    if 0 < (done := int(run.iteration)) < net.settings.max_batches:
        warn(
            f"{request.weights}: goes on after iteration {done:,} without a checkpoint, so the optimiser and the best "
            f"score start afresh, with seed {seed}. -clear would count from 0"
        )
    return Start(net, run, checkpoint.Notes(seed, net.settings.images_per_iteration), None, description)


def _spans(layers: list[int], others: list[int]) -> str:
    """Such as "0-12, 15", reaching across the layers that have no arrays."""
    runs = (list(run) for ours, run in itertools.groupby(sorted(layers + others), set(layers).__contains__) if ours)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
