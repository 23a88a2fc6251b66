"""Checkpoints: all of a run, kept beside its `_last.weights` so that it can resume exactly.

`NAME_last.checkpoint/SEEN/` is an orbax checkpoint of named arrays. It is finished before the weights file is
replaced, and older ones go only afterwards, so the weights file has its checkpoint at every moment.
"""

import collections
import contextlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from absl import logging as absl_logging

from jdarknet.formats.errors import DarknetError, warn
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State, images_seen
from jdarknet.network.weights import save_weights
from jdarknet.training.step import Run

VERSION = 2


class Notes(NamedTuple):
    """What the loop knows besides the run. With the iteration, the seed is the position in the data."""

    seed: int
    batch: int
    best: float = -np.inf
    average_loss: float = np.nan
    training_data: int = -1  # checksums; -1 for one that is not known
    validation_data: int = -1


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    me = jax.process_index()  # every host holds the whole run, so each reads alone and one writes
    options = ocp.options.MultiprocessingOptions(
        primary_host=me, active_processes={me}, barrier_sync_key_prefix=f"host{me}"
    )
    # To finish an OCDBT store, orbax globs its path, and so writes an unreadable one wherever that holds a `[`.
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=False, multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Orbax logs what it raises, and that it found no OCDBT store. Its logger also sets up a bare root logger."""
    placeholder, absl = logging.NullHandler(), absl_logging.get_absl_logger()
    logging.root.addHandler(placeholder)
    absl.addFilter(_is_news)
    try:
        yield
    finally:
        absl.removeFilter(_is_news)
        logging.root.removeHandler(placeholder)


def _is_news(record: logging.LogRecord) -> bool:
    return record.levelno != logging.ERROR and "Skipping merge of OCDBT" not in str(record.msg)


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """Tensorstore takes a backslash in a name for a separator, so it is shown a link in place of such a path."""
    if "\\" not in folder.as_posix():
        yield folder
        return
    with tempfile.TemporaryDirectory() as temporary:
        link = Path(temporary, "link")
        link.symlink_to(folder.parent)
        yield link / folder.name


def _names(run: Run) -> list[str]:
    """A name for each leaf. Optimiser arrays go by their field, whatever their place in the chain.

    Each names a folder, so it must suit every file system.
    """
    counts: collections.Counter[str] = collections.Counter()
    names = []
    for path, _ in jax.tree.leaves_with_path(run):
        fields = tuple(key for key in path if not isinstance(key, jax.tree_util.SequenceKey))
        name = re.sub(r"[^\w.-]", "_", jax.tree_util.keystr(fields, simple=True, separator="-"))
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name}-{counts[name]}")
    return names


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def on_host(run: Run) -> Run:
    """Copies, as the next step reuses the buffers. An optimiser's PRNG keys become their bits."""
    bits = jax.tree.map(lambda array: jax.random.key_data(array) if _is_key(array) else array, run)
    return jax.tree.map(np.array, jax.device_get(bits))


def _like(template: Any, array: Any) -> Any:
    """Undoes `on_host`."""
    if not _is_key(template):
        return np.asarray(array)
    return jax.random.wrap_key_data(array, impl=jax.random.key_impl(jnp.zeros((), template.dtype)))


def folder_of(weights: Path) -> Path:
    return weights.absolute().with_suffix(".checkpoint")


def save(net: Network, run: Run, notes: Notes, weights: Path) -> None:
    """Writes a run whose arrays are on the host."""
    folder = folder_of(weights) / str(images_seen(run.state))
    arrays = dict(zip(_names(run), jax.tree.leaves(run)))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _quietly(), _plainly_named(folder) as alias:
            _checkpointer().save(alias, {"version": VERSION, "notes": notes._asdict(), "run": arrays}, force=True)
    except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
        for partial in folder.parent.glob(f"{folder.name}.*"):
            shutil.rmtree(partial, ignore_errors=True)
        code = re.search(r"os_error_code='(\d+)'", str(error))
        cause = os.strerror(int(code[1])) if code else str(error).splitlines()[0][:300]
        raise DarknetError(f"cannot write {folder}: {cause}") from None
    save_weights(net, run.params, run.state, weights)
    for other in set(folder.parent.iterdir()) - {folder}:
        shutil.rmtree(other, ignore_errors=True)


def _read(folder: Path) -> dict[str, Any]:
    part = folder / "ocdbt.process_0"
    if not part.is_dir() or (folder / "manifest.ocdbt").exists():
        return _checkpointer().restore(folder)
    with tempfile.TemporaryDirectory() as finished:  # format 1 under a `[`: its one part is a whole store
        for source in folder, part:
            shutil.copytree(source, finished, ignore=shutil.ignore_patterns(part.name), dirs_exist_ok=True)
        return _checkpointer().restore(Path(finished))


def restore(net: Network, template: Run, weights: Path, params: Params, state: State) -> tuple[Run, Notes] | None:
    """The run that wrote `weights`, whose arrays are `params` and `state`, if its checkpoint is there and fits."""
    folder = folder_of(weights) / str(images_seen(state))
    if not folder.is_dir():
        return None
    try:
        with _quietly(), _plainly_named(folder) as alias:
            saved = _read(alias)
        version, arrays = saved["version"], saved["run"]
    except Exception as error:  # orbax and tensorstore have no common error
        cause = str(error).splitlines()[0][:200]
        raise DarknetError(f"{folder}: damaged ({cause}); remove it to go on from the weights alone") from None
    if version > VERSION:
        raise DarknetError(f"{folder}: checkpoint format {version} needs a newer jdarknet; this one reads {VERSION}")
    if version == 1:
        arrays = {name.replace(":", "-"): array for name, array in arrays.items()}
    notes, names = Notes(**saved["notes"]), _names(template)
    expected = dict(zip(names, jax.tree.leaves(template)))
    if arrays.keys() == expected.keys():
        arrays = {name: _like(expected[name], array) for name, array in arrays.items()}
    shapes = [{name: np.shape(array) for name, array in each.items()} for each in (arrays, expected)]
    if shapes[0] != shapes[1] or notes.batch != net.settings.images_per_iteration:
        warn(f"{folder} is for another batch size, optimiser or ema_alpha, so it is not used")
        return None
    run = jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in names])
    if not jax.tree.all(jax.tree.map(np.array_equal, run.params, params)):
        warn(f"{folder} was not written with {weights}, so it is not used")
        return None
    return run, notes
