"""Keeping XLA's scratch memory on a CPU.

XLA allocates it anew for every call, and glibc hands a large block back to the system each time.
"""

import ctypes
import functools
import platform
import time

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h
_ALIGNING = 112  # the bytes that glibc adds to an aligned request
_WORTH_TENDING = 32 << 20  # smaller blocks wander among the gaps, at little cost
_is_keeping = False
_place = 0  # the scratch block's address


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.argtypes, libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
    libc.free.argtypes = [ctypes.c_void_p]
    return libc


def keep_freed_memory() -> None:
    """Makes `malloc` keep what is freed, for the whole process, which spares each training step its page faults.

    Call it before JAX first computes: only the main arena can keep a large block, and a thread's arena is fixed when
    it first allocates. The process then stays at its peak size. With another C library than glibc it does nothing.

    Example:
        >>> jd.keep_freed_memory()
    """
    global _is_keeping
    if platform.libc_ver()[0] == "glibc":
        _is_keeping = True
        for setting, value in (_ARENA_MAX, 1), (_TRIM_THRESHOLD, -1), (_MMAP_MAX, 0):
            _libc().mallopt(setting, value)


def make_room(size: int) -> None:
    """To be called between steps, with the size of the next one's scratch block, so that there are never two.

    XLA frees the last block a moment after it hands over the results. If the place stays taken or spoilt, the next
    block will go elsewhere, and the idle memory goes back to the system first.
    """
    global _place
    if not _is_keeping or size < _WORTH_TENDING:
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
