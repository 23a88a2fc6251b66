"""The cache of compiled programs. JAX writes an entry in place, and never replaces one that a crash cut short."""

import contextlib
import glob
import os
import re
from pathlib import Path

import jax
import platformdirs

from jdarknet.kernels.bridge.cache import keep_in

UNREADABLE = r"Error reading persistent compilation cache entry for '(.*?)'"  # JAX's warning


def configure() -> None:
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if (named := os.environ.get("JAX_COMPILATION_CACHE_DIR")) is not None:
        if named and "://" not in named:  # JAX also takes a bucket's address
            keep_in(Path(named, "kernels").absolute())
        return
    folder = platformdirs.user_cache_path("jdarknet")
    keep_in(folder / "kernels")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", 2 << 30)
    # JAX stamps an entry once it is whole. One without a stamp would make every later write fail.
    with contextlib.suppress(OSError):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink()


def repaired(warning: str) -> bool:
    """If the warning is of an unreadable entry, removes those of its function, so that JAX now writes it anew."""
    if not (match := re.match(UNREADABLE, warning)):
        return False
    folder = Path(jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
    try:
        entries = list(folder.glob(f"{glob.escape(match[1])}-*-cache"))
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)
