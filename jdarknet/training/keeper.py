"""What happens between iterations: evaluating, saving and charting."""

import contextlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jdarknet.formats.datafile import Saving
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.files import copy_file
from jdarknet.network.variables import Params, State
from jdarknet.network.weights import save_weights
from jdarknet.ops.target import on_cpu
from jdarknet.training import checkpoint
from jdarknet.training.chart import draw_chart
from jdarknet.training.record import Backup, read_metrics
from jdarknet.training.start import Start
from jdarknet.training.step import Run

SAVE_EVERY = 100
_CHART_SECONDS = 30.0
_PATIENCE = 100  # an accelerator works this many times as long as a save took before it waits for another
_LONGEST_UNSAVED = 300.0  # seconds, or until the hundredth iteration after that


class Evaluation(NamedTuple):
    name: str
    score: Callable[[Params, State], float]
    every: int
    checksum: int  # of the validation data
    higher_is_better: bool = True


class Diverged(DarknetError):
    """The loss or the weights stopped being finite."""


class Keeper(contextlib.AbstractContextManager):
    """Only the first host writes. Nothing on disk changes until one iteration has succeeded."""

    def __init__(
        self,
        start: Start,
        backup: Backup,
        evaluation: Evaluation | None,
        charts: Sequence[Path],
        saving: Saving,
        say: Callable[[str], None],
    ) -> None:
        self._net, self._backup, self._evaluation, self._say = start.net, backup, evaluation, say
        self._charts = [backup.record / "chart.png", *charts]
        self._saving = saving
        self._continues = start.resumed is not None and backup.is_last(start.resumed)
        self._writes, self._begun = jax.process_index() == 0, False
        self._saved = int(start.run.iteration) if self._continues else None
        self._next_chart, self._next_save = time.monotonic() + _CHART_SECONDS, 0.0

    def after(self, run: Run, notes: checkpoint.Notes, row: dict[str, Any]) -> checkpoint.Notes:
        """Does what is due after the iteration that `row` describes, and adds any score to it."""
        if not self._writes:
            return notes
        settings, iteration, evaluation = self._net.settings, row["iteration"], self._evaluation
        last = iteration == settings.max_batches
        scoring = evaluation and (last or (iteration % evaluation.every == 0 and iteration >= settings.burn_in))
        saving = last or self._is_due(iteration) or self._saved is None or self._is_numbered(iteration)
        began = time.monotonic()
        if scoring or saving:
            run = self._on_host(run)
        if not self._begun:
            notes = self._begin(notes, iteration - 1)
        if evaluation and scoring:
            row["score"] = float(evaluation.score(run.params, run.state))
            if (merit := row["score"] if evaluation.higher_is_better else -row["score"]) > notes.best:
                notes = notes._replace(best=merit)
                self._save("best", run.params, run.state)
        self._backup.log(row)
        if saving:
            self._save_all(run, notes, iteration)
            self._next_save = time.monotonic() + min(_PATIENCE * (time.monotonic() - began), _LONGEST_UNSAVED)
        if time.monotonic() > self._next_chart:
            self._draw()
        return notes

    def save(self, run: Run, notes: checkpoint.Notes) -> None:
        """Unless this iteration is saved already."""
        if self._writes and self._saved != int(run.iteration):
            self._save_all(self._on_host(run), notes, int(run.iteration))

    def _on_host(self, run: Run) -> Run:
        run = checkpoint.on_host(run)
        if not all(np.isfinite(array).all() for array in jax.tree.leaves((run.params, run.state))):
            raise self.diverged(int(run.iteration))
        return run

    def _begin(self, notes: checkpoint.Notes, done: int) -> checkpoint.Notes:
        if not self._continues:
            notes = notes._replace(best=-np.inf)
            if folder := self._backup.set_aside():
                self._say(f"Moved the files of an earlier run to {folder}")
        if self._evaluation:
            if self._continues and notes.validation_data not in (-1, self._evaluation.checksum):
                notes = self._with_no_best(notes, done)
            notes = notes._replace(validation_data=self._evaluation.checksum)
        self._backup.begin(self._net, notes.seed, done, self._continues)
        self._begun = True
        return notes

    def _with_no_best(self, notes: checkpoint.Notes, done: int) -> checkpoint.Notes:
        """Scores on other data cannot be compared."""
        best, kept = self._backup.weights("best"), self._backup.record / f"best_until_{done}.weights"
        if best.exists():
            copy_file(best, kept)
            warn(
                "the validation data differ, or the overlap that counts as a hit, so the best score starts afresh; "
                f"the best weights so far are in {kept}"
            )
        return notes._replace(best=-np.inf)

    def _save(self, suffix: object, params: Params, state: State) -> None:
        save_weights(self._net, params, state, self._backup.weights(suffix))
        self._say(f"Saving weights to {self._backup.weights(suffix)}")

    def _is_due(self, iteration: int) -> bool:
        if self._saving.last:
            return iteration % self._saving.last == 0
        return iteration % SAVE_EVERY == 0 and (on_cpu() or time.monotonic() > self._next_save)

    def _is_numbered(self, iteration: int) -> bool:
        usual = 10_000 if self._net.settings.max_batches >= 10_000 else 1000
        return iteration % (self._saving.numbered or usual) == 0

    def _save_all(self, run: Run, notes: checkpoint.Notes, iteration: int) -> None:
        """The checkpoint goes last, so that a resumed run never lacks a file from before it."""
        total = self._net.settings.max_batches
        if self._is_numbered(iteration):
            self._save(iteration, run.params, run.state)
        if run.average is not None and iteration >= total // 2:
            self._save("ema", run.average, run.state)
        if iteration == total:
            self._save("final", run.params, run.state)
        checkpoint.save(self._net, run, notes, self._backup.weights("last"))
        self._saved = iteration

    def _draw(self) -> None:
        began = time.monotonic()
        name = self._evaluation.name if self._evaluation else ""
        try:
            draw_chart({self._backup.stem: read_metrics(self._backup.metrics)}, name, *self._charts)
        except DarknetError as error:  # no reason to stop training
            warn(str(error))
        self._next_chart = time.monotonic() + max(_CHART_SECONDS, 100 * (time.monotonic() - began))

    def diverged(self, iteration: int) -> Diverged:
        settings = self._net.settings
        return Diverged(
            f"training diverged at iteration {iteration}: the loss or the weights are not finite. Likely causes: "
            f"learning_rate={settings.learning_rate:g} is too high, burn_in={settings.burn_in} is too short, "
            "batch/subdivisions is too small, a [yolo] lacks max_delta, or the anchors do not fit the boxes"
        )

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._begun:
            self._draw()
        if isinstance(error, DarknetError) and self._saved is not None:
            kept = f"The last good weights, of iteration {self._saved}, are kept in {self._backup.weights('last')}"
            raise type(error)(f"{error}\n{kept}") from None
