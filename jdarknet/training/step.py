"""One Darknet iteration as one compiled program."""

import dataclasses
import weakref
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jdarknet.formats.errors import DarknetError
from jdarknet.network.functions import loss
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State, iterations_done
from jdarknet.ops.arrays import Array
from jdarknet.training.optimizer import optimizer
from jdarknet.training.schedule import schedule

_EMA_SETTLING = 1000  # iterations left when the average replaces the weights, for the rolling statistics to follow
_memories: weakref.WeakKeyDictionary[Network, dict] = weakref.WeakKeyDictionary()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Run:
    """All that training changes."""

    params: Params
    state: State
    opt_state: Any
    iteration: Array  # the last one done
    average: Params | None  # of the parameters, with ema_alpha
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
        tx: any optax transformation, in place of `optimizer(net)`.
        devices: those to split each subdivision across; the default device if none are given.
    """
    settings, mesh = net.settings, None
    if devices:
        if settings.mini_batch % len(devices):
            works = -(-settings.mini_batch // len(devices)) * len(devices) * settings.subdivisions
            message = f"batch/subdivisions = {settings.mini_batch} does not divide among {len(devices)} devices"
            raise settings.fault(f"{message}; batch={works} would", "batch")
        mesh = Mesh(devices, "batch")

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


def train_step(net: Network, run: Run, x: Array, truth: Array, key: Array = None) -> tuple[Run, dict[str, Array]]:
    """One iteration: the gradient over every subdivision, then one update. It consumes `run`.

    Args:
        net: the network.
        run: from `start_training` or the previous step.
        x: the whole batch, as for `apply`. Subdivisions are consecutive slices of it.
        truth: as for `loss`.
        key: for this iteration's dropout.

    Returns:
        The new run, and metrics: "loss"; "rate", unless the run has its own `tx`; and for a binary network
        "flipped", the share of binary weights that changed sign.
    """
    x, truth = (np.asarray(array, np.float32) if isinstance(array, list) else array for array in (x, truth))
    return _step(net, run, x, truth, key)


def step_memory(net: Network, run: Run, x: Array, truth: Array, key: Array) -> tuple[int, int]:
    """The bytes of `train_step`'s scratch block and of its arguments. It compiles the step for these shapes."""
    known, shapes = _memories.setdefault(net, {}), (x.shape, None if truth is None else truth.shape, run.tx, run.mesh)
    if shapes not in known:
        analysis = _step.lower(net, run, x, truth, key).compile().memory_analysis()
        known[shapes] = (analysis.temp_size_in_bytes, analysis.argument_size_in_bytes) if analysis else (0, 0)
    return known[shapes]


def _subdivided(net: Network, mesh: Mesh | None, array: Array) -> Array:
    axis, count = int(net.is_recurrent), min(net.settings.subdivisions, net.settings.batch)
    size, rest = divmod(array.shape[axis], count)
    if rest:
        raise DarknetError(f"a batch of {array.shape[axis]} does not divide into subdivisions={count}")
    array = jnp.moveaxis(array.reshape(*array.shape[:axis], count, size, *array.shape[axis + 1 :]), axis, 0)
    if mesh is None:
        return array
    return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, PartitionSpec(*[None] * (axis + 1), "batch")))


def _gradient(net: Network, run: Run, x: Array, truth: Array, key: Array) -> tuple[Array, Params, State]:
    xs, truths = jax.tree.map(lambda array: _subdivided(net, run.mesh, array), (x, truth))
    keys = None if key is None else jax.random.split(key, len(xs))

    def subdivision(state: State, inputs: tuple) -> tuple[State, tuple[Array, Params]]:
        (value, state), grads = jax.value_and_grad(loss, argnums=1, has_aux=True)(net, run.params, state, *inputs)
        return state, (value, grads)

    def accumulate(carry: tuple, inputs: tuple) -> tuple[tuple, None]:
        state, terms = subdivision(carry[0], inputs)
        return (state, optax.tree.add_scale(carry[1], 1 / len(xs), terms)), None

    if len(xs) == 1:
        state, (value, grads) = subdivision(run.state, jax.tree.map(lambda array: array[0], (xs, truths, keys)))
    else:
        zeros = optax.tree.zeros_like((jnp.float32(0), run.params))
        (state, (value, grads)), _ = jax.lax.scan(accumulate, (run.state, zeros), (xs, truths, keys))
    return value, grads, state


def _averaged(net: Network, iteration: Array, params: Params, average: Params) -> tuple[Params, Params]:
    """AlexeyAB's EMA: it starts halfway, and replaces the weights 1,000 iterations before the end."""
    start, end = net.settings.max_batches // 2, net.settings.max_batches - _EMA_SETTLING
    average = optax.incremental_update(params, average, jnp.where(iteration <= start, 1, 1 - net.settings.ema_alpha))
    return optax.tree.where(iteration == end, average, params), average


def _flipped(net: Network, before: Params, after: Params) -> dict[str, Array]:
    binary = [(node.name, name) for node in net.nodes for name, slot in node.slots.items() if slot.binary]
    changes = [(before[layer][name] > 0) != (after[layer][name] > 0) for layer, name in binary]
    return {"flipped": sum(c.sum(dtype=jnp.float32) for c in changes) / sum(c.size for c in changes)} if changes else {}


def _iterate(net: Network, run: Run, x: Array, truth: Array, key: Array) -> tuple[Run, dict[str, Array]]:
    value, grads, state = _gradient(net, run, x, truth, key)
    with jax.numpy_dtype_promotion("standard"):  # optax's Adam raises a float to an integer power
        updates, opt_state = (run.tx or optimizer(net)).update(grads, run.opt_state, run.params)
    params: Any = optax.apply_updates(run.params, updates)
    iteration, average = optax.safe_increment(run.iteration), run.average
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


_step = jax.jit(_iterate, donate_argnums=1)
