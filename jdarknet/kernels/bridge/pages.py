"""What a kernel asks of the system before it touches XLA's memory. No setting of `malloc` changes."""

import ctypes
import mmap
import platform

from jdarknet.kernels.bridge import compiler
from jdarknet.kernels.bridge.threads import Shared
from jdarknet.kernels.language.scalars import Pointer, Value, symbol, when

DECLARATIONS = """
declare i32 @madvise(i64, i64, i32)
declare i32 @malloc_trim(i64)
@jdarknet_has_compiled = external global i64
"""
_HUGE_PAGE = 2 << 20
_IS_GLIBC = platform.libc_ver()[0] == "glibc"

has_compiled = ctypes.c_int64(0)  # since a kernel last ran
compiler.define("jdarknet_has_compiled", ctypes.addressof(has_compiled))


def release_after_compiling() -> None:
    """XLA's compiler frees about 1 MB for each of its loops, which glibc would keep beside the program's memory."""
    if _IS_GLIBC:
        flag = Shared(symbol("jdarknet_has_compiled"))
        with when(flag.read().equals(1)), when(flag.exchange(1, 0)):
            Value.of("i32", "call i32 @malloc_trim(i64 0)")


def ask_for_huge_pages(array: Pointer, size: int) -> None:
    """XLA allocates its memory anew for each call, and faults on small pages can take longer than the arithmetic."""
    if hasattr(mmap, "MADV_HUGEPAGE") and size >= _HUGE_PAGE // 8:
        first, last = (address // _HUGE_PAGE * _HUGE_PAGE for address in (array.address(), array.address() + size))
        Value.of("i32", f"call i32 @madvise({first}, {last - first + _HUGE_PAGE}, i32 {mmap.MADV_HUGEPAGE})")
