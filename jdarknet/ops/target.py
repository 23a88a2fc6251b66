"""The platform that programs are meant for."""

import contextlib
import functools
import os
from pathlib import Path

import jax
import psutil

_target = jax.make_user_context(None)
_first_process = functools.cache(os.getpid)


def lowering_for(name: str) -> contextlib.AbstractContextManager:
    """Traces XLA's plain operations in place of jdarknet's primitives, unless the name is "cpu".

    A GPU and `jax.export` get those anyway. This is for comparing the two, and for tools that read a jaxpr.

    Args:
        name: "cpu", or any other, such as "plain".

    Returns:
        A context manager.

    Example:
        >>> with jd.ops.lowering_for("plain"):
        ...     outputs, _ = jd.apply(net, params, state, x)
    """
    return _target(name)


def may_use_kernels() -> bool:
    return _target.value in (None, "cpu")


def default_device() -> jax.Device:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]


def require_own_process() -> None:
    """A forked child lacks the threads that its parent's JAX started, and would wait for them for ever."""
    if os.getpid() != _first_process():
        raise RuntimeError(
            "this process was forked after a network was loaded, and JAX cannot run in it. Load the model after "
            'the fork, or use multiprocessing\'s "spawn" or "forkserver"'
        )


def on_cpu() -> bool:
    """Whether arrays go to a CPU by default. This is for the host's own choices; no formula asks."""
    return default_device().platform == "cpu"


@functools.cache
def host_memory() -> int:
    """The machine's memory, or its container's share of it."""
    cgroup = Path("/sys/fs/cgroup/memory.max")
    limit = cgroup.read_text().strip() if cgroup.exists() else ""
    return min(psutil.virtual_memory().total, int(limit) if limit.isdigit() else 1 << 62)


def device_memory(device: jax.Device) -> int:
    return (device.memory_stats() or {}).get("bytes_limit") or host_memory()
