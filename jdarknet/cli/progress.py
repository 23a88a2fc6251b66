"""Progress: a bar on a terminal, Darknet's lines in a pipe."""

import collections
import contextlib
import datetime
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jdarknet.network.graph import Network


def _bar(*, timed: bool) -> Any:
    from rich import progress

    clock, text = [progress.TimeRemainingColumn()] * timed, progress.TextColumn("{task.description}", markup=False)
    return progress.Progress(progress.BarColumn(20), progress.MofNCompleteColumn(), *clock, text)


class _Pace:
    """The median of recent iterations, which compiling does not move. The first is all compilation, and is left out."""

    def __init__(self, last: int) -> None:
        self._last, self._begun, self._seconds = last, False, collections.deque[float](maxlen=100)

    def seconds_left(self, row: dict[str, Any]) -> float | None:
        if not self._begun:
            self._begun = True
            return None
        self._seconds.append(row["seconds"])
        return statistics.median_low(self._seconds) * (self._last - row["iteration"])


def tracked[T](items: Iterable[T], total: int) -> Iterator[T]:
    if not sys.stdout.isatty():
        yield from items
        return
    with _bar(timed=True) as bar:
        yield from bar.track(items, total, description="images")


@contextlib.contextmanager
def training_report(net: Network, device: str, score_name: str) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields the function that shows an iteration's metrics."""
    settings, pace = net.settings, _Pace(net.settings.max_batches)

    def show_score(row: dict[str, Any]) -> None:
        if "score" in row and score_name.startswith("mAP"):
            print(
                f" mean average precision ({score_name}) = {row['score']:f}, or {100 * row['score']:.2f} %", flush=True
            )
        elif "score" in row:
            print(f" {score_name} = {row['score']:f}", flush=True)

    def line(row: dict[str, Any]) -> None:
        left = pace.seconds_left(row)
        hours = -1 if left is None else left / 3600  # Darknet's first line has -1 too
        images = row["iteration"] * settings.images_per_iteration
        print(
            f" {row['iteration']}: {row['loss']:f}, {row['average_loss']:f} avg loss, {row['rate']:f} rate, "
            f"{row['seconds']:f} seconds, {images} images, {hours:f} hours left",
            flush=True,
        )
        show_score(row)

    if not sys.stdout.isatty():
        yield line
        return
    with _bar(timed=False) as bar:
        task = bar.add_task(f"compiling for {device}", total=settings.max_batches)

        def advance(row: dict[str, Any]) -> None:
            left = pace.seconds_left(row)
            clock = "" if left is None else f"{datetime.timedelta(seconds=round(left))} left "
            description = f"{clock}on {device}, loss {row['average_loss']:.4g}"
            bar.update(task, completed=row["iteration"], description=description)
            show_score(row)

        yield advance
