"""The platform that lowerings are chosen for, and how programs are compiled for it."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import jax

from jdarknet.heap import keep_freed_memory

OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cse_barrier_expander",  # JAX 0.10 would drop optimization barriers before it fuses
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_target = jax.make_user_context(None)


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


class tuned_jit:
    """`jax.jit` with the compiler options that suit these networks, which JAX allows on an outermost jit only."""

    def __init__(self, function: Callable, **options: Any) -> None:
        self._tuned = jax.jit(function, compiler_options=OPTIONS, **options)
        self._plain = jax.jit(function, **options)

    def _choose(self, args: tuple) -> Any:
        if not on_cpu() or any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(args)):
            return self._plain
        keep_freed_memory()
        return self._tuned

    def __call__(self, *args: Any) -> Any:
        return self._choose(args)(*args)

    def lower(self, *args: Any) -> jax.stages.Lowered:
        return self._choose(args).lower(*args)
