"""Keeping XLA's scratch memory on a CPU.

XLA allocates it anew for every call. glibc would hand it back to the system each time, and the page faults of the next
call would cost as much as the arithmetic of a training step.
"""

import ctypes
import functools
import platform
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h
_GLIBC = platform.libc_ver()[0] == "glibc"  # other C libraries are left alone
_ALIGNING = 112  # the bytes that glibc adds to an aligned request
_WORTH_TENDING = 32 << 20  # smaller blocks wander among the gaps, at little cost
_ITEMS_BETWEEN_TRIMS = 256
_place = 0  # the scratch block's address


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.argtypes, libc.malloc.restype, libc.free.argtypes = (
        [ctypes.c_size_t],
        ctypes.c_void_p,
        [ctypes.c_void_p],
    )
    return libc


def share_one_arena() -> None:
    """Only the main arena can keep a large block, and a thread's arena is fixed before XLA's first call."""
    if _GLIBC:
        _libc().mallopt(_ARENA_MAX, 1)


@functools.cache
def keep_freed_memory() -> None:
    """Changes the allocator for the whole process."""
    if _GLIBC:
        _libc().mallopt(_TRIM_THRESHOLD, -1)
        _libc().mallopt(_MMAP_MAX, 0)


def tended(items: Iterable[T]) -> Iterator[T]:
    """For a long job. Small blocks settle in a freed scratch block, and the next goes beside it.

    This hands the gaps back to the system now and then.
    """
    for count, item in enumerate(items, 1):
        yield item
        if _GLIBC and count % _ITEMS_BETWEEN_TRIMS == 0:
            _libc().malloc_trim(0)


def make_room(size: int) -> None:
    """To be called between steps, with the size of the next one's scratch block, so that there are never two.

    XLA frees the last block a moment after it hands over the results. If the place stays taken or spoilt, the next
    block will go elsewhere, and the idle memory goes back to the system first.
    """
    global _place
    if not _GLIBC or size < _WORTH_TENDING:
        return
    for _ in range(20):
        place = _libc().malloc(size + _ALIGNING) or 0
        _libc().free(place)
        if abs(place - _place) <= size // 16:
            break
        time.sleep(5e-4)
    else:
        _libc().malloc_trim(0)
    _place = place
