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
_GLIBC = platform.libc_ver()[0] == "glibc"  # other C libraries are left alone


def share_one_arena() -> None:
    """Only the main arena can keep a large block, and a thread's arena is fixed before XLA's first call."""
    if _GLIBC:
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)


class _Heap:
    def __init__(self) -> None:
        self._libc, self._settled = ctypes.CDLL(None), 0
        self._libc.mallopt(_TRIM_THRESHOLD, -1)
        self._libc.mallopt(_MMAP_MAX, 0)

    def tend(self) -> None:
        resident = int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
        if not self._settled:
            self._settled = resident
        elif resident > 1.1 * self._settled:
            self._libc.malloc_trim(0)
            self._settled = 0


@functools.cache
def keep_freed_memory() -> _Heap | None:
    """Changes the allocator for the whole process."""
    return _Heap() if _GLIBC else None


def release_strays() -> None:
    """To be called between steps. A small allocation can spoil the scratch block's place, which then lies idle."""
    if heap := keep_freed_memory():
        heap.tend()
