"""Setting JAX up for a command: devices, hosts and the compilation cache."""

import argparse
import contextlib
import logging
import os
import sys
from pathlib import Path

import jax
import platformdirs

from jdarknet.formats.errors import DarknetError

_NVIDIA_CARDS = Path("/proc/driver/nvidia/gpus")


def configure(arguments: argparse.Namespace) -> None:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # what it fails at is reported in our own words
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    logging.getLogger("jax._src.xla_bridge").setLevel(logging.ERROR)  # it has its own words for an unused card
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        _keep_programs_in(platformdirs.user_cache_path("jdarknet"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    cpu_only = arguments.nogpu or arguments.i == -1
    if cpu_only:
        jax.config.update("jax_platforms", "cpu")
    if arguments.coordinator == "auto":
        try:
            jax.distributed.initialize()
        except ValueError:
            raise DarknetError("-coordinator auto found no cluster; give HOST:PORT, -hosts and -host") from None
    elif arguments.coordinator or arguments.hosts or arguments.host is not None:
        if not arguments.coordinator or arguments.host not in range(arguments.hosts or 0):
            raise DarknetError("a cluster needs -coordinator HOST:PORT, -hosts N, and -host from 0 to N-1")
        jax.distributed.initialize(arguments.coordinator, arguments.hosts, arguments.host)
    if jax.default_backend() != "cpu":
        if arguments.i:
            jax.config.update("jax_default_device", _numbered([arguments.i])[0])
    elif not cpu_only and _NVIDIA_CARDS.is_dir():
        print('hint: an NVIDIA card is unused; install jdarknet with its "cuda13" or "cuda12" extra', file=sys.stderr)


def _keep_programs_in(folder: Path) -> None:
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", 2 << 30)
    # JAX stamps an entry once it is whole. One cut short by a kill or a full disk would make every later write fail.
    with contextlib.suppress(OSError):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink()


def _numbered(numbers: list[int]) -> list[jax.Device]:
    local = jax.local_devices()
    if max(numbers) >= len(local) or len(set(numbers)) < len(numbers):
        have = f"{len(local)} {local[0].platform.upper()} device(s), counted from 0"
        raise DarknetError(f"cannot use device(s) {','.join(map(str, numbers))}: this machine has {have}")
    return [local[number] for number in numbers]


def for_training(arguments: argparse.Namespace) -> list[jax.Device] | None:
    """Those of -gpus on every host; without it all of a cluster's, or else None for the default one."""
    if jax.process_count() == 1:
        return _numbered(arguments.gpus) if arguments.gpus else None
    if arguments.gpus:
        _numbered(arguments.gpus)
    hosts = [jax.local_devices(host) for host in range(jax.process_count())]
    return [local[number] for local in hosts for number in arguments.gpus or range(len(local))]


def describe(devices: list[jax.Device] | None) -> str:
    devices = devices or jax.local_devices()[:1]
    kind = "CPU" if devices[0].platform == "cpu" else devices[0].device_kind
    return kind if len(devices) == 1 else f"{len(devices)} × {kind}"
