"""The platform that lowerings are chosen for, and how programs are compiled for it."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import jax

from jdarknet.heap import keep_freed_memory

_target = jax.make_user_context(None)
fusing = jax.make_user_context(False)  # whether the program being traced will be compiled with `fuse`


def _compiler_options(fuse: bool = False, one_core: bool = False) -> dict[str, Any]:
    """XLA's options for a CPU.

    Args:
        fuse: let it fuse a matrix product with its neighbours. JAX 0.10 gets that wrong for a broadcast scalar, so it
            is for programs whose products all come from `lowerings.library`, and never for one with a user's code.
        one_core: every core will run the program at once, so sharing out its loops would only cost time.
    """
    # Left on, the first drops optimization barriers before fusion, and the second crashes on those in a tiny loop.
    disabled = ["cse_barrier_expander", "small-while-loop-hoisting", *["cpu-parallel-task-assigner"] * one_core]
    library = ",".join(f"LIBRARY_FUSION_TYPE_{kind}" for kind in ("DOT", "INDIVIDUAL_CONVOLUTION", "REDUCE"))
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_disable_hlo_passes": ",".join(disabled),
        **({"xla_cpu_experimental_ynn_fusion_type": library} if fuse else {}),
    }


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

    def __init__(self, function: Callable, fuse: bool = False, one_core: bool = False, **options: Any) -> None:
        self._tuned = jax.jit(function, compiler_options=_compiler_options(fuse, one_core), **options)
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
