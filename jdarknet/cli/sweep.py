"""`sweep`: one run for each combination of overrides and seeds."""

import argparse
import csv
import io
import itertools
import json
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

import jax
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jdarknet.cli import outputs
from jdarknet.cli.outputs import Outputs
from jdarknet.cli.training import request_of, run
from jdarknet.formats.datafile import read_data
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.formats.files import read_start, write_text
from jdarknet.network.cfg import cfg_text
from jdarknet.network.graph import Network
from jdarknet.tasks import jobs
from jdarknet.training.chart import draw_chart
from jdarknet.training.keeper import Diverged
from jdarknet.training.loop import Job
from jdarknet.training.record import Backup, locked, read_metrics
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


def _describe(arguments: argparse.Namespace, net: Network, job: Job) -> list[object]:
    """All that a run's result depends on, but for its seed."""
    assert job.evaluation
    weights = arguments.weights and zlib.crc32(
        read_start(arguments.weights, 4 * net.floats + 20)
    )  # all that it can use
    contents = [job.checksum, job.evaluation.checksum, weights]
    return [arguments.data, arguments.weights, arguments.clear, net.dialect, cfg_text(net), contents]


def _require_same(backup: Backup, wanted: list[object]) -> None:
    path = backup.folder / "request.json"
    if path.exists() and (backup.metrics.exists() or (backup.folder / "diverged").exists()):
        try:
            stored = json.loads(path.read_bytes())
        except ValueError:
            raise DarknetError(f"{path}: damaged; remove it to go on") from None
        if stored != wanted[: len(stored)]:
            is_data = stored[:-1] == wanted[:-1]
            other = "other data or weights than those files now hold" if is_data else "another cfg, data or weights"
            raise DarknetError(f"{path.parent} holds a run with {other}; choose a new folder with -out")


def sweep(arguments: argparse.Namespace) -> int:
    folder, requests = Path(arguments.out or "sweep"), _requests(arguments)
    stem = Path(arguments.cfg).stem
    backups = {name: Backup(folder / re.sub(r"[^\w.=,+-]", "_", name), stem) for name in requests}
    nets = {name: prepare(request, backups[name])[0] for name, request in requests.items()}
    raise_all([problem for net in nets.values() for problem in jobs.network_problems(net)])  # before the first run
    job = _job(arguments, next(iter(nets.values())))
    claims = Outputs(arguments)
    claims.protect(job.inputs)
    claims.claim(folder / "results.csv", outputs.SWEEP_TABLE)
    claims.claim(folder / "chart.png")
    with locked(folder / ".sweep.lock", f"another sweep is running in {folder}", "-out"):
        descriptions = {name: _describe(arguments, net, job) for name, net in nets.items()}
        for name, description in descriptions.items():
            _require_same(backups[name], description)
        for name, description in descriptions.items():
            write_text(backups[name].folder / "request.json", json.dumps(description) + "\n")
        return _run_all(arguments, requests, backups, job, folder)


def _run_all(
    arguments: argparse.Namespace, requests: dict[str, Request], backups: dict[str, Backup], job: Job, folder: Path
) -> int:
    for number, (name, request) in enumerate(requests.items(), 1):
        print(f"Run {number} of {len(requests)}: {name}", flush=True)
        if status := _complete(arguments, request, backups[name]):
            print("To go on with the sweep, just run its command again", file=sys.stderr)
            return status
    evaluation = job.evaluation
    assert evaluation
    _report(backups, evaluation.name, max if evaluation.higher_is_better else min, folder)
    return 0


def _report(backups: dict[str, Backup], score_name: str, best: Callable[[list[float]], float], folder: Path) -> None:
    histories = {name: read_metrics(backup.metrics) for name, backup in backups.items()}
    rows = [["run", "loss", score_name, "best"]]
    for name, history in histories.items():
        if (backups[name].folder / "diverged").exists():
            rows.append([name, "diverged", "", ""])
        elif not (scores := [row["score"] for row in history if "score" in row]):
            rows.append([name, "metrics lost", "", ""])
        else:
            rows.append([name, *(f"{value:.4f}" for value in (history[-1]["average_loss"], scores[-1], best(scores)))])
    table, text = Table(*rows[0], box=None), io.StringIO()
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)
    csv.writer(text, lineterminator="\n").writerows(rows)
    write_text(folder / "results.csv", text.getvalue())
    draw_chart(histories, score_name, folder / "chart.png")
    print(f"Saved {folder / 'results.csv'} and {folder / 'chart.png'}")
