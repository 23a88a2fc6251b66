"""The platform that lowerings are chosen for, and how programs are compiled for it."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import jax

from jdarknet.heap import keep_freed_memory

# In JAX 0.10 the first would drop optimization barriers before fusing, and the second crash on those in a tiny loop.
_BARRIER_PASSES = "cse_barrier_expander,small-while-loop-hoisting"
OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": _BARRIER_PASSES,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# This lets XLA fuse a matrix product with its neighbours, which JAX 0.10 gets wrong for a broadcast scalar. It is only
# for programs whose every product comes from `lowerings.library`; a training step can hold anybody's code.
FUSING_OPTIONS = OPTIONS | {
    "xla_cpu_experimental_ynn_fusion_type": ",".join(
        f"LIBRARY_FUSION_TYPE_{kind}" for kind in ("DOT", "INDIVIDUAL_CONVOLUTION", "REDUCE")
    )
}
# For a program that runs on every core at once, where sharing out its loops would only cost time.
ONE_CORE_OPTIONS = FUSING_OPTIONS | {"xla_disable_hlo_passes": f"{_BARRIER_PASSES},cpu-parallel-task-assigner"}
_target = jax.make_user_context(None)
fusing = jax.make_user_context(False)  # whether the program being traced will be compiled with FUSING_OPTIONS


def lowering_for(name: str) -> contextlib.AbstractContextManager:
    """Chooses lowerings for another platform than JAX's default one, as when exporting.

    Every lowering is correct everywhere. "cpu" has its own; any other name gives XLA's plain operations.

    Example:
        with jd.ops.lowering_for("cuda"):
            exported = jax.export.export(jax.jit(f), platforms=["cuda"])(x)
    """
    return _target(name)


def on_cpu() -> bool:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (_target.value or getattr(device, "platform", device) or jax.default_backend()) == "cpu"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def how_many_fit(size: int, room: int) -> int:
    """The largest power of two, at least 1, of things of `size` that fit in `room`."""
    return 1 << max(room // size, 1).bit_length() - 1


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


class tuned_jit:
    """`jax.jit` with the compiler options that suit these networks, which JAX allows on an outermost jit only."""

    def __init__(self, function: Callable, compiler_options: dict[str, Any] = OPTIONS, **options: Any) -> None:
        self._tuned = jax.jit(function, compiler_options=compiler_options, **options)
        self._plain = jax.jit(function, **options)

    def _choose(self, args: tuple) -> Any:
        if not on_cpu() or is_traced(args):
            return self._plain
        keep_freed_memory()
        return self._tuned

    def __call__(self, *args: Any) -> Any:
        return self._choose(args)(*args)

    def lower(self, *args: Any) -> jax.stages.Lowered:
        return self._choose(args).lower(*args)
