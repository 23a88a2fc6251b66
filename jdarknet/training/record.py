"""What a run leaves in its backup folder."""

import contextlib
import glob
import importlib.metadata
import itertools
import json
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import psutil

from jdarknet.formats.errors import DarknetError, warn, warn_of
from jdarknet.formats.files import write_text, writing
from jdarknet.network.cfg import cfg_text
from jdarknet.network.graph import Network
from jdarknet.ops.target import default_device

_PACKAGES = ("jdarknet", "jax", "jaxlib", "optax", "pillow", "numpy")


@contextlib.contextmanager
def locked(path: Path, if_taken: str, argument: str) -> Iterator[None]:
    """The system lets go of the lock when a process dies, however it does."""
    lock = filelock.FileLock(path, blocking=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise DarknetError(f"{if_taken}; wait for it, or choose another folder with {argument}") from None
    except OSError as error:
        raise DarknetError(f"cannot write in {path.parent}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


class Backup(NamedTuple):
    """The files of the run named `stem`. Runs of other cfgs may share the folder."""

    folder: Path
    stem: str

    def weights(self, suffix: object) -> Path:
        return self.folder / f"{self.stem}_{suffix}.weights"

    def is_last(self, weights: Path) -> bool:
        return weights.resolve() == self.weights("last").resolve()

    @property
    def record(self) -> Path:
        return self.folder / f"{self.stem}_run"

    @property
    def metrics(self) -> Path:
        return self.record / "metrics.jsonl"

    @property
    def report(self) -> Path:
        return self.record / "report"

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Makes the folder, and keeps every other run of this name out of it."""
        with locked(
            self.folder / f".{self.stem}.lock", f"another run is training {self.stem} in {self.folder}", "`backup`"
        ):
            for leftover in self.folder.glob(f".{glob.escape(self.stem)}_*.partial.weights"):  # from a killed save
                if not psutil.pid_exists(int(leftover.name.split(".")[-3])):
                    leftover.unlink()
            yield

    def set_aside(self) -> Path | None:
        """Moves an earlier run's files into a folder of their own, which is returned."""
        ours = re.escape(self.stem) + r"_((last|best|final|ema|\d+)\.weights|last\.checkpoint|run)"
        files = [path for path in self.folder.iterdir() if re.fullmatch(ours, path.name)]
        if not any(path.suffix == ".weights" for path in files):
            return None
        candidates = (self.folder / f"{self.stem}_earlier{n}" for n in itertools.count(1))
        folder = next(path for path in candidates if not path.exists())
        folder.mkdir()
        for path in files:
            path.rename(folder / path.name)
        return folder

    def begin(self, net: Network, seed: int, done: int, resumed: bool) -> None:
        """Describes the run. A resumed one keeps its metrics up to the iteration that it resumes from."""
        cfg, text = self.record / "net.cfg", cfg_text(net)
        if resumed and cfg.exists() and (before := cfg.read_text("utf-8", "replace")) != text:
            changes = sorted(set(before.split()) ^ set(text.split()))
            warn(f"the cfg differs from the one that this run had so far: {', '.join(changes[:12])}")
            write_text(self.record / f"net_until_{done}.cfg", before)
        write_text(cfg, text)
        versions = {"python": platform.python_version()} | {
            name: importlib.metadata.version(name) for name in _PACKAGES
        }
        device = default_device().device_kind
        description = {"dialect": net.dialect, "seed": seed, "device": device, "versions": versions}
        write_text(self.record / "run.json", json.dumps(description, indent=1) + "\n")
        kept = [row for row in read_metrics(self.metrics) if row["iteration"] <= done] if resumed else []
        write_text(self.metrics, "".join(json.dumps(row) + "\n" for row in kept))

    def log(self, row: dict[str, Any]) -> None:
        with writing(self.metrics), self.metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """One row an iteration. A crash may cut the last line short, and a power cut may leave NULs in place of lines."""
    rows, damaged = [], []
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            row = json.loads(line.rpartition(b"\0")[2])
            if not all(isinstance(row[name], int | float) for name in ("iteration", "loss", "average_loss")):
                raise TypeError
            rows.append(row)
        except ValueError, TypeError, KeyError:
            row = None
        if row is None or b"\0" in line:
            damaged.append(f"line {number}")
    warn_of(path, damaged, "damaged line(s) have lost the metrics of some iterations")
    return rows
