"""`sweep`: one run for each combination of overrides and seeds."""

import argparse
import csv
import io
import itertools
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

import jax
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jdarknet.cli.training import request_of, run
from jdarknet.formats.datafile import read_data
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import write_text
from jdarknet.network.cfg import cfg_text
from jdarknet.network.graph import Network
from jdarknet.tasks import jobs
from jdarknet.training.chart import draw_chart
from jdarknet.training.keeper import Diverged
from jdarknet.training.loop import Job
from jdarknet.training.record import Backup, read_metrics
from jdarknet.training.start import Request, prepare


def _job(arguments: argparse.Namespace, net: Network) -> Job:
    if net.is_recurrent and not net.detection_heads:
        return jobs.text_job(net, Path(arguments.data), arguments.holdout or 0.1)
    options = jobs.Options(True, arguments.mAP_epochs, arguments.cache_mb << 20)
    return (jobs.detector_job if net.detection_heads else jobs.classifier_job)(net, read_data(arguments.data), options)


def _requests(arguments: argparse.Namespace) -> dict[str, Request]:
    """By name. Values are separated by slashes, as a value may hold commas."""
    base, requests = request_of(arguments), {}
    axes = [[(target, value.strip()) for value in values.split("/")] for target, values in arguments.grid]
    for choices, seed in itertools.product(itertools.product(*axes), arguments.seeds or [arguments.srand or 0]):
        name = " ".join([*(f"{target}={value}" for target, value in choices), f"seed={seed}"])
        requests[name] = base._replace(overrides=dict([*arguments.set, *choices]), seed=seed)
    return requests


def _complete(arguments: argparse.Namespace, request: Request, backup: Backup) -> int:
    """Runs or resumes one run. Returns the exit status."""
    if backup.weights("final").exists() or (backup.folder / "diverged").exists():
        return 0
    if backup.weights("last").exists():
        request = request._replace(weights=backup.weights("last"), weights_cfg=None, clear=False)
    try:
        return run(request, lambda net: _job(arguments, net), backup.folder, None)
    except Diverged as error:
        print(f"notice: {error}", file=sys.stderr)
        write_text(backup.folder / "diverged", f"{error}\n")
        return 0
    finally:
        jax.clear_caches()


def sweep(arguments: argparse.Namespace) -> int:
    folder, requests = Path(arguments.out or "sweep"), _requests(arguments)
    backups = {name: Backup(folder / re.sub(r"[^\w.=,+-]", "_", name), Path(arguments.cfg).stem) for name in requests}
    for name, request in requests.items():  # a fault in any of them shows before the first run
        net, path = prepare(request, backups[name])[0], backups[name].folder / "request.json"
        wanted = json.dumps([arguments.data, arguments.weights, arguments.clear, net.dialect, cfg_text(net)]) + "\n"
        if backups[name].metrics.exists() and path.exists() and path.read_text() != wanted:
            raise DarknetError(
                f"{path.parent} holds a run with another cfg, data or weights; choose a new folder with -out"
            )
        write_text(path, wanted)
    for number, (name, request) in enumerate(requests.items(), 1):
        print(f"Run {number} of {len(requests)}: {name}", flush=True)
        if status := _complete(arguments, request, backups[name]):
            print("To go on with the sweep, just run its command again", file=sys.stderr)
            return status
    evaluation = _job(arguments, net).evaluation
    assert evaluation
    _report(backups, evaluation.name, max if evaluation.higher_is_better else min, folder)
    return 0


def _report(backups: dict[str, Backup], score_name: str, best: Callable[[list[float]], float], folder: Path) -> None:
    histories = {name: read_metrics(backup.metrics) for name, backup in backups.items()}
    rows = [["run", "loss", score_name, "best"]]
    for name, history in histories.items():
        if (backups[name].folder / "diverged").exists():
            rows.append([name, "diverged", "", ""])
        else:
            scores = [row["score"] for row in history if "score" in row]
            rows.append([name, *(f"{value:.4f}" for value in (history[-1]["average_loss"], scores[-1], best(scores)))])
    table, text = Table(*rows[0], box=None), io.StringIO()
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)
    csv.writer(text, lineterminator="\n").writerows(rows)
    write_text(folder / "results.csv", text.getvalue())
    draw_chart(histories, score_name, folder / "chart.png")
    print(f"Saved {folder / 'results.csv'} and {folder / 'chart.png'}")
