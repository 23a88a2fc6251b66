"""`sweep`: one run for each combination of overrides and seeds."""

import argparse
import itertools
import json
import re
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

import jax

from jdarknet.cli import devices, outputs, training
from jdarknet.cli.outputs import Outputs
from jdarknet.cli.sweep_report import DIVERGED, Outcome, report
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import read_start, write_text
from jdarknet.network.cfg import cfg_text
from jdarknet.network.graph import Network
from jdarknet.network.weights import read_weights
from jdarknet.tasks.datasets import Dataset
from jdarknet.tasks.task import TEXT, evaluate, task_of
from jdarknet.training.distillation import float_twin
from jdarknet.training.keeper import Diverged
from jdarknet.training.record import Backup, locked, read_metrics


class Trial(NamedTuple):
    setting: str  # what it has in common with its other seeds
    seed: int
    net: Network
    is_twin: bool = False  # it is there to teach others

    @property
    def name(self) -> str:
        return f"{self.setting} seed={self.seed}".strip()


def _trials(arguments: argparse.Namespace) -> list[Trial]:
    """Values are separated by slashes, as a value may hold commas. Without -teacher, float twins come first."""
    axes = [[(target, value.strip()) for value in values.split("/")] for target, values in arguments.grid]
    nets = {}
    for choices in itertools.product(*axes):
        setting = " ".join(f"{target}={value}" for target, value in choices)
        nets[setting] = training.network_to_train(arguments, dict([*arguments.set, *choices]))
    twins: dict[Network, str] = {}
    for net in nets.values():
        if net.settings.distill and not arguments.teacher:
            twins.setdefault(float_twin(net), f"float twin {len(twins) + 1}" if twins else "float twin")
    seeds = list(dict.fromkeys(arguments.seeds or [arguments.srand or 0]))
    teachers = [Trial(setting, seed, net, is_twin=True) for net, setting in twins.items() for seed in seeds]
    return teachers + [Trial(setting, seed, net) for setting, net in nets.items() for seed in seeds]


class _Sweep(NamedTuple):
    arguments: argparse.Namespace
    trials: list[Trial]
    data: Dataset
    folder: Path

    def backup(self, trial: Trial) -> Backup:
        return Backup(self.folder / re.sub(r"[^\w.=,+-]", "_", trial.name), Path(self.arguments.cfg).stem)

    def has_diverged(self, trial: Trial) -> bool:
        return (self.backup(trial).folder / DIVERGED).exists()

    def describe(self, trial: Trial) -> list[object]:
        """All that a run's result depends on, but for its seed."""
        arguments, net = self.arguments, trial.net
        assert self.data.train
        assert self.data.valid
        usable_bytes = 4 * net.floats + 20
        weights = arguments.weights and zlib.crc32(read_start(arguments.weights, usable_bytes))
        contents = [self.data.train.checksum, self.data.valid.checksum, weights]
        if net.settings.distill and arguments.teacher:
            contents.append(zlib.crc32(Path(arguments.teacher).read_bytes()))
        return [arguments.data, arguments.weights, arguments.clear, net.dialect, cfg_text(net), contents]

    def teacher(self, student: Trial) -> Path | None:
        if self.arguments.teacher or not student.net.settings.distill:
            return self.arguments.teacher
        wanted = float_twin(student.net), student.seed
        twin = next(trial for trial in self.trials if trial.is_twin and (trial.net, trial.seed) == wanted)
        if self.has_diverged(twin):
            raise Diverged(f"its teacher, {twin.name}, diverged")
        return self.backup(twin).weights("final")

    def complete(self, trial: Trial) -> int:
        """Runs or resumes one trial. Returns the exit status."""
        arguments, backup, last = self.arguments, self.backup(trial), self.backup(trial).weights("last")
        if backup.weights("final").exists() or self.has_diverged(trial):
            return 0
        try:
            return training.follow(
                trial.net,
                self.data,
                backup,
                **({"weights": last} if last.exists() else training.starting_point(arguments)),
                seed=trial.seed,
                loss=training.teachers_loss(
                    trial.net, self.teacher(trial), arguments.teacher and arguments.teacher_cfg
                ),
                devices=devices.for_training(arguments),
                score_every=training.score_interval(arguments.mAP_epochs, trial.net, self.data),
                cache_bytes=arguments.cache_mb and arguments.cache_mb << 20,
            )
        except Diverged as error:
            print(f"notice: {error}", file=sys.stderr)
            write_text(backup.folder / DIVERGED, f"{error}\n")
            return 0
        finally:
            jax.clear_caches()

    def outcome(self, trial: Trial) -> Outcome:
        """The test set sees only the weights that validation chose."""
        backup, test = self.backup(trial), None
        if self.data.test and backup.weights("best").exists() and not self.has_diverged(trial):
            test = evaluate(trial.net, *read_weights(trial.net, backup.weights("best")), self.data.test).score
        history = read_metrics(backup.metrics)
        return Outcome(trial.name, trial.setting, trial.is_twin, self.has_diverged(trial), history, test)


def _require_same(backup: Backup, wanted: list[object]) -> None:
    path = backup.folder / "request.json"
    if path.exists() and (backup.metrics.exists() or (backup.folder / DIVERGED).exists()):
        try:
            stored = json.loads(path.read_bytes())
        except ValueError:
            raise DarknetError(f"{path}: damaged; remove it to go on") from None
        if stored != wanted[: len(stored)]:
            is_data = stored[:-1] == wanted[:-1]
            other = "other data or weights than those files now hold" if is_data else "another cfg, data or weights"
            raise DarknetError(f"{path.parent} holds a run with {other}; choose a new folder with -out")


def _data(arguments: argparse.Namespace, nets: list[Network]) -> Dataset:
    if task_of(nets[0]) is TEXT:
        return training.checked_data(nets, arguments.data, None, arguments.holdout or 0.1)
    return training.checked_data(
        nets, arguments.data, None if arguments.holdout else ["train", "valid"], arguments.holdout
    )


def sweep(arguments: argparse.Namespace) -> int:
    folder, trials = Path(arguments.out or "sweep"), _trials(arguments)
    devices.for_training(arguments)  # a wrong one is refused before anything is written
    whole = _Sweep(arguments, trials, _data(arguments, [trial.net for trial in trials]), folder)
    claims = Outputs(arguments)
    claims.protect(whole.data.files)
    claims.claim(folder / "results.csv", outputs.SWEEP_TABLE)
    claims.claim(folder / "summary.csv", outputs.SWEEP_SUMMARY)
    claims.claim(folder / "chart.png")
    with locked(folder / ".sweep.lock", f"another sweep is running in {folder}", "-out"):
        descriptions = [(whole.backup(trial), whole.describe(trial)) for trial in trials]
        for backup, description in descriptions:
            _require_same(backup, description)
        for backup, description in descriptions:
            write_text(backup.folder / "request.json", json.dumps(description) + "\n")
        for number, trial in enumerate(trials, 1):
            print(f"Run {number} of {len(trials)}: {trial.name}", flush=True)
            if status := whole.complete(trial):
                print("To go on with the sweep, just run its command again", file=sys.stderr)
                return status
        report([whole.outcome(trial) for trial in trials], task_of(trials[0].net), folder)
    return 0
