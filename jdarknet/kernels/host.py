"""What kernels need to know of the processor."""

import functools
import math
import os
import platform
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

LINE = 16  # floats in a cache line


class Host(NamedTuple):
    """A processor to generate code for. The core count is no part of it, so that results cannot depend on that."""

    triple: str
    cpu: str
    features: str
    lanes: int  # floats in a vector
    registers: int  # for vectors
    cache: int  # floats in a core's second-level cache

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@functools.cache
def this_host() -> Host | None:
    """None for a processor or a system that gets XLA's plain operations.

    The variable JDARKNET_LANES=8 keeps a processor with AVX-512 to AVX2.
    """
    if platform.system() not in ("Linux", "Darwin"):
        return None
    features = llvm.get_host_cpu_features()
    if platform.machine() in ("aarch64", "arm64"):
        lanes, registers = 4, 32
    elif features.get("avx512vl") and os.environ.get("JDARKNET_LANES") != "8":
        lanes, registers = 16, 32
    elif features.get("avx2") and features.get("fma"):
        lanes, registers = 8, 16
        features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
    else:
        return None
    return Host(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), lanes, registers, _cache())


def _cache() -> int:
    size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
    kilobytes = int(size.read_text().strip().removesuffix("K")) if size.exists() else 1024
    return min(max(kilobytes, 256), 2048) * 256  # a larger one is shared between cores


def cores() -> int:
    """How many threads can run at once: the processors that the process may use, or its container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_quotas(Path("/"))])


def _quotas(root: Path) -> list[int]:
    """The limits, in whole processors, of the control groups that the process is in, under either version."""
    membership, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    lines = membership.read_text().splitlines() if membership.exists() else []
    quotas = []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for folder in (mount / controllers / part for part in (group, *group.parents)):
            files = [folder / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
            words = [word for file in files if file.exists() for word in file.read_text().split()]
            if words and words[0].isdigit():
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return quotas
