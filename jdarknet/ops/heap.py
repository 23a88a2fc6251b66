"""Keeping XLA's scratch memory on a CPU.

XLA allocates it anew for every call. glibc would hand it back to the system each time, and the page faults of the next
call would cost as much as the arithmetic of a training step.
"""

import ctypes
import functools
import mmap
import platform
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h


class _Heap:
    def __init__(self) -> None:
        self._libc, self._settled = ctypes.CDLL(None), 0
        for option, value in (_TRIM_THRESHOLD, -1), (_MMAP_MAX, 0), (_ARENA_MAX, 1):
            self._libc.mallopt(option, value)

    def tend(self) -> None:
        resident = int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
        if not self._settled:
            self._settled = resident
        elif resident > 1.1 * self._settled:
            self._libc.malloc_trim(0)
            self._settled = 0


@functools.cache
def keep_freed_memory() -> _Heap | None:
    """Changes the allocator for the whole process. Other C libraries than glibc are left alone."""
    return _Heap() if platform.libc_ver()[0] == "glibc" else None


def release_strays() -> None:
    """To be called between steps. A small allocation can spoil the scratch block's place, which then lies idle."""
    if heap := keep_freed_memory():
        heap.tend()
