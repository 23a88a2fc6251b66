"""One Darknet iteration as one compiled program."""

import dataclasses
import functools
import math
import weakref
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jdarknet.network import meshes
from jdarknet.network.functions import LossFunction
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State, iterations_done
from jdarknet.ops import sharing
from jdarknet.ops.arrays import Array, Examples, Key, Scalar
from jdarknet.training.gradient import gradient
from jdarknet.training.masks import first_moves
from jdarknet.training.optimizer import optimizer
from jdarknet.training.schedule import schedule

_EMA_SETTLING = 1000  # iterations left when the average replaces the weights, for the rolling statistics to follow
_memories: weakref.WeakKeyDictionary[Network, dict] = weakref.WeakKeyDictionary()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Run:
    """All that training changes, as one pytree.

    Attributes:
        params: as from `init`.
        state: likewise.
        opt_state: that of the transformation.
        iteration: the last one done.
        average: of the params, with `ema_alpha`.
        tx: the run's own transformation, if it has one.
        mesh: of its devices, if it was given any.

    Example:
        >>> run = jd.start_training(net, params, state)
        >>> outputs, _ = jd.apply(net, run.params, run.state, x)
    """

    params: Params
    state: State
    opt_state: Any
    iteration: Array
    average: Params | None
    tx: optax.GradientTransformation | None = dataclasses.field(default=None, metadata={"static": True})
    mesh: Mesh | None = dataclasses.field(default=None, metadata={"static": True})


def start_training(
    net: Network,
    params: Params,
    state: State,
    tx: optax.GradientTransformation | None = None,
    devices: list[jax.Device] | None = None,
) -> Run:
    """Copies the arrays into a run, whose schedule resumes from the images seen.

    Args:
        net: the network.
        params: from `init`, `load` or `load_backbone`.
        state: likewise.
        tx: an optax transformation in place of `optimizer(net)`. Its `update` gets the params, and the loss as `value`.
            Frozen layers stay frozen under it. A schedule inside it starts where it was told to.
        devices: those to split each subdivision across; the default device if none are given.

    Returns:
        The run, for `train_step`.

    Example:
        >>> run = jd.start_training(net, *jd.init(net, key), optax.adamw(1e-3))
        >>> print(run.iteration)
        0
    """
    settings, mesh = net.settings, None
    if devices:
        if settings.mini_batch % len(devices):
            works = -(-settings.mini_batch // len(devices)) * len(devices) * settings.subdivisions
            message = f"batch/subdivisions = {settings.mini_batch} does not divide among {len(devices)} devices"
            raise settings.fault(f"{message}; batch={works} would", "batch")
        mesh = Mesh(devices, sharing.AXIS)

    def start(params: Params, state: State) -> Run:
        done = iterations_done(state["seen"], settings.images_per_iteration)
        opt_state = (tx or optimizer(net, done)).init(params)
        average = params if settings.ema_alpha else None
        return jax.tree.map(jnp.copy, Run(params, state, opt_state, done, average, tx, mesh))

    run = jax.jit(start)(params, state)
    return run if mesh is None or isinstance(run.iteration, jax.core.Tracer) else placed(jax.device_get(run))


def placed(run: Run) -> Run:
    """Moves a run from the host to its devices, each of which holds all of it."""
    if run.mesh is None:
        return jax.device_put(run)
    everywhere = NamedSharding(run.mesh, PartitionSpec())
    return jax.tree.map(lambda array: jax.make_array_from_process_local_data(everywhere, array), run)


def train_step(
    net: Network, run: Run, x: Examples, truth: Any, key: Key | None = None, *, loss: LossFunction | None = None
) -> tuple[Run, dict[str, Scalar]]:
    """One iteration: the gradient over every subdivision, then one update. It consumes `run`.

    Inside `shard_map`, devices that share the run and divide the batch average their gradients. Under `pmap` or
    `check_vma=False` nothing tells what is shared, so each device trains alone unless `tx` has a `pmean`.

    Args:
        net: the network.
        run: from `start_training` or the previous step.
        x: the whole batch, as for `apply`. Subdivisions are consecutive slices of it.
        truth: as for `loss`. With a loss of your own it may be any pytree of arrays with the batch's leading axes.
        key: for this iteration's dropout.
        loss: a function with the arguments and results of `jd.loss`, in its place. Each new function compiles anew.
            With several devices, each calls it on its own images, and the results are averaged.

    Returns:
        The new run, and metrics: "loss"; "rate", unless the run has its own `tx`; and for a binary network
        "flipped", the share of binary weights that changed sign.

    Example:
        >>> run = jd.start_training(net, params, state)
        >>> run, metrics = jd.train_step(net, run, x, truth, key)
        >>> sorted(metrics)
        ['loss', 'rate']
    """
    if isinstance(x, list):
        x = np.asarray(x, np.float32)
    if isinstance(truth, list) and loss is None:
        truth = np.asarray(truth, np.float32)
    return _consuming_step(net, run, x, truth, key, loss)


def step_memory(
    net: Network, run: Run, x: Examples, truth: Any, key: Key, loss: LossFunction | None
) -> tuple[int, int]:
    """The bytes of `train_step`'s scratch block and of its arguments. It compiles the step for these shapes."""
    known = _memories.setdefault(net, {})
    program = tuple(map(np.shape, jax.tree.leaves((x, truth)))), run.tx, run.mesh, loss
    if program not in known:
        analysis = _consuming_step.lower(net, run, x, truth, key, loss).compile().memory_analysis()
        known[program] = (analysis.temp_size_in_bytes, analysis.argument_size_in_bytes) if analysis else (0, 0)
    return known[program]


def _held_if_frozen(iteration: Array, first: float, before: Array, after: Array) -> Array:
    if first == math.inf:
        return before
    return jnp.where(iteration >= int(first), after, before) if first > 1 else after


def _averaged(net: Network, iteration: Array, params: Params, average: Params) -> tuple[Params, Params]:
    """AlexeyAB's EMA: it starts halfway, and replaces the weights 1,000 iterations before the end."""
    start, end = net.settings.max_batches // 2, net.settings.max_batches - _EMA_SETTLING
    average = optax.incremental_update(params, average, jnp.where(iteration <= start, 1, 1 - net.settings.ema_alpha))
    return optax.tree.where(iteration == end, average, params), average


def _flipped(net: Network, before: Params, after: Params) -> dict[str, Array]:
    binary = [(node.name, name) for node in net.nodes for name, slot in node.slots.items() if slot.binary]
    if not binary:
        return {}
    changes = [(before[layer][name] > 0) != (after[layer][name] > 0) for layer, name in binary]
    flipped = jnp.stack([change.sum(dtype=jnp.float32) for change in changes]).sum()
    return {"flipped": flipped / sum(change.size for change in changes)}


def _iterate(
    net: Network, loss: LossFunction | None, run: Run, x: Array, truth: Any, key: Key | None
) -> tuple[Run, dict[str, Scalar]]:
    if net.settings.distill and loss is None:
        raise net.settings.fault("distill needs a teacher: give `loss=jd.distillation(...)`", "distill")
    value, grads, state = gradient(net, loss, run.mesh, run.params, run.state, (x, truth), key)
    with jax.numpy_dtype_promotion("standard"):  # optax's Adam raises a float to an integer power
        tx = optax.with_extra_args_support(run.tx or optimizer(net))
        updates, opt_state = tx.update(grads, run.opt_state, run.params, value=value)
    params: Any = optax.apply_updates(run.params, updates)
    iteration, average = jnp.asarray(optax.safe_increment(run.iteration)), run.average
    if run.tx is not None:
        params = jax.tree.map(functools.partial(_held_if_frozen, iteration), first_moves(net), run.params, params)
    metrics = {"loss": value, **_flipped(net, run.params, params)}
    if run.tx is None:
        metrics["rate"] = schedule(net)(iteration)
    if average is not None:
        params, average = _averaged(net, iteration, params, average)
    new = Run(params, state, opt_state, iteration, average, run.tx, run.mesh)
    chex.assert_trees_all_equal_shapes_and_dtypes(new, run)  # or the next step would compile again
    if run.mesh is not None:
        return jax.lax.with_sharding_constraint((new, metrics), NamedSharding(run.mesh, PartitionSpec()))
    return new, metrics


def _step(
    net: Network, run: Run, x: Array, truth: Any, key: Key | None, loss: LossFunction | None
) -> tuple[Run, dict[str, Scalar]]:
    iterate = functools.partial(_iterate, net, loss)
    if mesh := meshes.explicit_mesh((run, x, truth)):
        shardings = meshes.shardings_of(mesh, run), meshes.replicated(mesh)
        return meshes.with_automatic_axes(iterate, shardings, run, x, truth, key)
    return iterate(run, x, truth, key)


_consuming_step = jax.jit(_step, static_argnums=5, donate_argnums=1)
sparing_step = jax.jit(_step, static_argnums=5)  # it leaves the run whole, and so holds two
