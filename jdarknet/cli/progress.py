"""Progress: a bar on a terminal, Darknet's lines in a pipe."""

import collections
import contextlib
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jdarknet.network.graph import Network


def _bar() -> Any:
    from rich import progress

    text = progress.TextColumn("{task.description}", markup=False)
    return progress.Progress(
        progress.BarColumn(20), progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), text
    )


def tracked[T](items: Iterable[T], total: int) -> Iterator[T]:
    if not sys.stdout.isatty():
        yield from items
        return
    with _bar() as bar:
        yield from bar.track(items, total, description="images")


@contextlib.contextmanager
def training_report(net: Network, device: str, score_name: str) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields the function that shows an iteration's metrics."""
    settings, seconds = net.settings, collections.deque[float](maxlen=100)

    def show_score(row: dict[str, Any]) -> None:
        if "score" in row and score_name.startswith("mAP"):
            print(
                f" mean average precision ({score_name}) = {row['score']:f}, or {100 * row['score']:.2f} %", flush=True
            )
        elif "score" in row:
            print(f" {score_name} = {row['score']:f}", flush=True)

    def line(row: dict[str, Any]) -> None:
        seconds.append(row["seconds"])
        hours = statistics.median(seconds) * (settings.max_batches - row["iteration"]) / 3600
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
    with _bar() as bar:
        task = bar.add_task(f"compiling for {device}", total=settings.max_batches)

        def advance(row: dict[str, Any]) -> None:
            if not bar.tasks[0].completed:  # neither compiling nor an earlier run tells the pace
                bar.reset(task, completed=row["iteration"])
            bar.update(
                task, completed=row["iteration"], description=f"left on {device}, loss {row['average_loss']:.4g}"
            )
            show_score(row)

        yield advance
