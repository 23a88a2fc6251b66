"""The `train` commands, and `check`."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from pathlib import Path

import jax

from jdarknet.cli import devices
from jdarknet.cli.outputs import Outputs
from jdarknet.cli.progress import training_report
from jdarknet.data.images import read_image
from jdarknet.data.pictures import write_picture
from jdarknet.formats.datafile import DataFile, read_data
from jdarknet.formats.errors import DarknetError
from jdarknet.network.cfg import load_cfg
from jdarknet.network.graph import Network
from jdarknet.tasks import drawing, jobs
from jdarknet.training.loop import Interrupted, Job, train
from jdarknet.training.record import Backup
from jdarknet.training.start import Request, Start, begin, prepare

_CHART = Path("chart.png")


def request_of(arguments: argparse.Namespace) -> Request:
    weights, weights_cfg = (Path(name) if name else None for name in (arguments.weights, arguments.weights_cfg))
    chosen = devices.for_training(arguments)
    return Request(
        Path(arguments.cfg),
        weights,
        dict(arguments.set),
        arguments.dialect,
        weights_cfg,
        arguments.clear,
        arguments.srand,
        chosen,
    )


def run(request: Request, make_job: Callable[[Network], Job], folder: Path, chart: Path | None) -> int:
    """Trains, and returns the exit status."""
    backup = Backup(folder, request.cfg.stem)
    net, request = prepare(request, backup)
    job = make_job(net)
    with backup.held() if jax.process_index() == 0 else contextlib.nullcontext():
        return _follow(begin(net, request), request, job, backup, chart)


def _follow(start: Start, request: Request, job: Job, backup: Backup, chart: Path | None) -> int:
    net = start.net
    device = devices.describe(request.devices)
    print(f"{start.description}; {net.dialect} dialect, seed {start.notes.seed}, on {device}", flush=True)
    try:
        with training_report(
            net, int(start.run.iteration), device, job.evaluation.name if job.evaluation else ""
        ) as report:
            train(start, job, backup, report if jax.process_index() == 0 else lambda row: None, print, chart)
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.number
    return 0


def _train(arguments: argparse.Namespace, make_job: Callable[[Network], Job], folder: Path) -> int:
    for flag in "mjpeg_port", "json_port":
        if getattr(arguments, flag):
            print(f"notice: -{flag} serves nothing here; follow the run in chart.png", file=sys.stderr)

    def checked_job(net: Network) -> Job:
        job = make_job(net)
        _claim(_CHART, arguments, job)
        return job

    return run(request_of(arguments), checked_job, Path(arguments.backup or folder), _CHART)


def _claim(path: Path, arguments: argparse.Namespace, job: Job) -> Path:
    outputs = Outputs(arguments)
    if path.exists():  # else it is no input, and a large set takes a while to compare
        outputs.protect(job.inputs)
    return outputs.claim(path)


def _image_job(
    kind: Callable[[Network, DataFile, jobs.Options], Job],
    arguments: argparse.Namespace,
    net: Network,
    data: DataFile,
    evaluate: bool,
) -> Job:
    job = kind(net, data, jobs.Options(evaluate, arguments.mAP_epochs, arguments.cache_mb << 20))
    if arguments.show_imgs:
        x, truth = job.batches(arguments.srand or 0)(1, range(16))
        x, truth = (x[0], truth[0]) if net.is_recurrent else (x, truth)
        images = [read_image(image) for image in x]
        if net.detection_heads:
            names, size = data.names("names", "labels"), x.shape[1:3]
            images = [
                drawing.draw(i, drawing.from_truth(rows, size), names, scores=False) for i, rows in zip(images, truth)
            ]
        write_picture(_claim(Path("augmented.jpg"), arguments, job), drawing.sheet(images))
        print("Saved augmented.jpg")
    return job


def detector(arguments: argparse.Namespace) -> int:
    data = read_data(arguments.data)
    return _train(
        arguments, lambda net: _image_job(jobs.detector_job, arguments, net, data, arguments.map), data.folder("backup")
    )


def classifier(arguments: argparse.Namespace) -> int:
    data = read_data(arguments.data)
    # Accuracy is always measured at the end; -topk measures it on the way too.
    evaluate = arguments.topk or "valid" in data.options
    arguments.mAP_epochs = arguments.mAP_epochs if arguments.topk else 1 << 31
    return _train(
        arguments, lambda net: _image_job(jobs.classifier_job, arguments, net, data, evaluate), data.folder("backup")
    )


def rnn(arguments: argparse.Namespace) -> int:
    if not arguments.file:
        raise DarknetError("name the text to learn with -file")
    return _train(arguments, lambda net: jobs.text_job(net, Path(arguments.file), arguments.holdout), Path("backup"))


def check(arguments: argparse.Namespace) -> None:
    data, net = read_data(arguments.data), load_cfg(arguments.cfg, dict(arguments.set), arguments.dialect)
    _image_job(jobs.detector_job if net.detection_heads else jobs.classifier_job, arguments, net, data, evaluate=True)
    print(f"No problems with {arguments.data} and {arguments.cfg}")
