"""Keeping machine code from one process to the next, in a folder that the process's owner names."""

import contextlib
import hashlib
import shutil
from pathlib import Path

import llvmlite

from jdarknet.kernels.bridge.compiler import machine_code
from jdarknet.kernels.host import Host

_MOST_ENTRIES = 20_000  # of about 10 kB
_folder: Path | None = None


def keep_in(folder: Path) -> None:
    """A full folder is emptied. One that cannot be written to is no fault: kernels are then compiled each time."""
    global _folder
    _folder = folder
    with contextlib.suppress(OSError):
        if sum(1 for _ in folder.iterdir()) > _MOST_ENTRIES:
            shutil.rmtree(folder)


def cached_code(source: str, host: Host) -> bytes:
    """An entry starts with the digest of its code, so one that is cut short or damaged is never run."""
    if _folder is None:
        return machine_code(source, host)
    entry = _folder / hashlib.sha256(f"{llvmlite.__version__} {host} {source}".encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = entry.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    code = machine_code(source, host)
    with contextlib.suppress(OSError):
        _folder.mkdir(parents=True, exist_ok=True)
        entry.write_bytes(hashlib.sha256(code).digest() + code)
    return code
