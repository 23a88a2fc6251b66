"""The tables and the chart that end a sweep."""

import csv
import io
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from jdarknet.formats.files import write_text
from jdarknet.tasks.task import Task
from jdarknet.training.chart import draw_chart

DIVERGED = "diverged"
Rows = list[list[str]]


class Outcome(NamedTuple):
    name: str
    setting: str
    is_twin: bool
    has_diverged: bool
    history: list[dict[str, Any]]
    test: float | None

    @property
    def scores(self) -> list[float]:
        return [] if self.has_diverged else [row["score"] for row in self.history if "score" in row]


def _figures(*values: float | None) -> list[str]:
    return ["" if value is None else f"{value:.4f}" for value in values]


def _runs(outcomes: list[Outcome], task: Task) -> Rows:
    rows, best = [["run", "loss", task.score_name, "best", "test"]], max if task.higher_is_better else min
    for each in outcomes:
        if each.scores:
            loss = each.history[-1]["average_loss"]
            rows.append([each.name, *_figures(loss, each.scores[-1], best(each.scores), each.test)])
        else:
            rows.append([each.name, DIVERGED if each.has_diverged else "metrics lost", "", "", ""])
    return rows


def _mean_and_deviation(values: list[float]) -> list[str]:
    return _figures(statistics.mean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None)


def _best_scores(outcomes: list[Outcome], task: Task) -> list[float]:
    best = max if task.higher_is_better else min
    return [best(each.scores) for each in outcomes if each.scores]


def _settings(outcomes: list[Outcome], task: Task) -> Rows:
    """The choice goes by validation alone, among the settings that had no failed run."""
    best = max if task.higher_is_better else min
    groups: dict[str, list[Outcome]] = {}
    for each in outcomes:
        groups.setdefault(each.setting, []).append(each)
    validated = {name: _best_scores(group, task) for name, group in groups.items()}
    barred = {each.setting for each in outcomes if each.is_twin or not each.scores}
    candidates = [name for name in groups if name not in barred]
    chosen = best(candidates, key=lambda name: statistics.mean(validated[name]), default=None)
    rows = [["setting", "runs", "validation", "deviation", "test", "test deviation", "chosen"]]
    for name, group in groups.items():
        tested = [each.test for each in group if each.test is not None]
        figures = *_mean_and_deviation(validated[name]), *_mean_and_deviation(tested)
        rows.append([name, str(len(validated[name])), *figures, "yes" if name == chosen else ""])
    return rows


def _show_and_write(rows: Rows, has_test: bool, path: Path) -> None:
    columns = [column for column in zip(*rows) if has_test or not column[0].startswith("test")]
    header, *body = zip(*columns)
    table, text = Table(*header, box=None), io.StringIO()
    for row in body:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)
    csv.writer(text, lineterminator="\n").writerows([header, *body])
    write_text(path, text.getvalue())


def report(outcomes: list[Outcome], task: Task, folder: Path) -> None:
    has_test = any(each.test is not None for each in outcomes)
    _show_and_write(_runs(outcomes, task), has_test, folder / "results.csv")
    print()
    _show_and_write(_settings(outcomes, task), has_test, folder / "summary.csv")
    draw_chart({each.name: each.history for each in outcomes}, task.score_name, folder / "chart.png")
    print(f"Saved {folder / 'results.csv'}, {folder / 'summary.csv'} and {folder / 'chart.png'}")
