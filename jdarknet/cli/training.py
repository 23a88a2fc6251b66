"""The `train` commands, and `check`."""

import argparse
import contextlib
import functools
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jdarknet.cli import devices, serving
from jdarknet.cli.charts import LiveChart, chart_files
from jdarknet.cli.outputs import Outputs
from jdarknet.cli.progress import training_report
from jdarknet.cli.reports import announce
from jdarknet.cli.signals import Signals
from jdarknet.data.images import read_image
from jdarknet.data.pictures import write_picture
from jdarknet.formats.datafile import read_data
from jdarknet.formats.errors import DarknetError, collecting, raise_all
from jdarknet.network.functions import LossFunction
from jdarknet.network.graph import Network
from jdarknet.network.loading import load_cfg, load_on_host
from jdarknet.network.weights import read_weights
from jdarknet.reporting.report import report
from jdarknet.results.detections import Detections
from jdarknet.results.drawing import sheet
from jdarknet.tasks.classify import class_count
from jdarknet.tasks.datasets import Dataset
from jdarknet.tasks.detect import last_head
from jdarknet.tasks.task import TEXT, batches, open_dataset, scoring_at, task_of
from jdarknet.tasks.text import require_text_model
from jdarknet.training.distillation import distillation, float_twin
from jdarknet.training.keeper import SAVE_EVERY
from jdarknet.training.loop import Progress, iterations_in, on_any_host, train
from jdarknet.training.problems import training_problems
from jdarknet.training.record import Backup
from jdarknet.training.start import describe


@functools.cache
def _report_failures_once() -> None:
    """Orbax closes its event loop after an error, and each array under way would print a traceback."""
    logging.getLogger("asyncio").addFilter(lambda record: record.levelno != logging.ERROR)
    previous = sys.unraisablehook
    sys.unraisablehook = lambda event: None if str(event.exc_value) == "Event loop is closed" else previous(event)


def follow(
    net: Network,
    data: Dataset,
    backup: Backup,
    weights: Path | None = None,
    *,
    iou_thresh: float = 0.5,
    viewers: serving.Stream | None = None,
    **options: Any,
) -> int:
    """Calls `train`, shows its progress, and lets a signal stop it. Returns the exit status."""
    _report_failures_once()
    device, is_first_host = describe(options.get("devices")), jax.process_index() == 0
    score_name = scoring_at(task_of(net), iou_thresh).score_name
    charting = [LiveChart(viewers, backup, score_name, net.settings.max_batches)] if viewers else []
    with Signals() as signals, training_report(net, device, score_name) as show:

        def log(line: str) -> None:
            with signals.printing():  # a closed output stops the run as a signal does, and must not cut a save short
                print(line, flush=True)

        def callback(progress: Progress) -> bool:
            signals.arm()
            with signals.printing():
                if is_first_host:
                    show(progress.metrics)
            return bool(signals.number)

        options |= {"callbacks": [callback, *charting], "log": log, "iou_thresh": iou_thresh}
        run = train(net, data, weights, backup=backup.folder, name=backup.stem, **options)
    if int(run.iteration) == net.settings.max_batches:
        if is_first_host and data.valid and task_of(net) is not TEXT:
            figures = report(
                net, *read_weights(net, backup.weights("final")), data, backup.report, iou_thresh=iou_thresh
            )
            announce(figures, backup.report)
        return 0
    with contextlib.suppress(OSError):
        print(f"Stopped and saved. To go on, train from {backup.weights('last')}, without -clear", file=sys.stderr)
    return 128 + on_any_host(signals.number)


def network_to_train(arguments: argparse.Namespace, overrides: dict[str, str]) -> Network:
    files = {"weights": arguments.weights, "weights_cfg": arguments.weights_cfg}
    return load_cfg(arguments.cfg, overrides, arguments.dialect, **files)


def starting_point(arguments: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `train` that say where a run begins."""
    if not arguments.weights:
        return {}
    source = arguments.weights_cfg and load_cfg(
        arguments.weights_cfg, None, arguments.dialect, weights=arguments.weights
    )
    return {"weights": Path(arguments.weights), "source": source, "clear": arguments.clear}


def score_interval(epochs: int, net: Network, data: Dataset) -> int:
    """A text has no epochs, and is scored five times."""
    if task_of(net) is TEXT:
        return max(net.settings.max_batches // 5, SAVE_EVERY)
    return iterations_in(epochs, net, data)


def checked_data(nets: list[Network], source: str, splits: list[str] | None, holdout: float) -> Dataset:
    """Lists the problems of the networks together with those of the data."""
    problems = [problem for net in nets for problem in training_problems(net)]
    with collecting(problems):
        data = open_dataset(nets[0], source, splits=splits, holdout=holdout)
    raise_all(problems)
    return data


def teachers_loss(net: Network, weights: Path | str | None, cfg: str | None) -> LossFunction | None:
    """Without a cfg, the teacher is the network's float twin."""
    if not (net.settings.distill and weights):
        return None
    if cfg:
        return distillation(*load_on_host(cfg, weights))
    return distillation(float_twin(net), *read_weights(float_twin(net), weights))


def _train(
    arguments: argparse.Namespace, require_kind: Callable[[Network], object], source: str, folder: Path, scored: bool
) -> int:
    chosen, backup = devices.for_training(arguments), Backup(Path(arguments.backup or folder), Path(arguments.cfg).stem)
    if arguments.weights and backup.is_last(Path(arguments.weights)) and not arguments.clear:
        arguments.weights_cfg = None  # left over from the run's first command
    net = network_to_train(arguments, dict(arguments.set))
    require_kind(net)
    if arguments.teacher and not net.settings.distill:
        raise DarknetError("-teacher needs its share of the loss, such as -set net.distill=0.9")
    data = checked_data([net], source, ["train", "valid"] if scored else ["train"], arguments.holdout)
    charts = _claim(chart_files(arguments, backup.stem), arguments, data)
    _show_images(arguments, net, data)
    port = arguments.mjpeg_port if jax.process_index() == 0 else 0
    with serving.serving(serving.MJPEG, port, arguments.bind) as viewers:
        return follow(
            net,
            data,
            backup,
            **starting_point(arguments),
            iou_thresh=arguments.iou_thresh,
            viewers=viewers,
            seed=arguments.srand,
            loss=teachers_loss(net, arguments.teacher, arguments.teacher_cfg),
            devices=chosen,
            score_every=score_interval(arguments.mAP_epochs, net, data),
            chart=charts,
            cache_bytes=arguments.cache_mb and arguments.cache_mb << 20,
        )


def _claim(paths: list[Path], arguments: argparse.Namespace, data: Dataset) -> list[Path]:
    outputs = Outputs(arguments)
    if any(path.exists() for path in paths):  # else none is an input, and a large set takes a while to compare
        outputs.protect(data.files)
    return [outputs.claim(path) for path in paths]


def _show_images(arguments: argparse.Namespace, net: Network, data: Dataset) -> None:
    if not arguments.show_imgs:
        return
    assert data.train
    sixteen = net.with_settings(batch=16, subdivisions=1)
    x, truth = jax.device_get(next(batches(sixteen, data.train, seed=arguments.srand or 0, cache_bytes=0)))
    if net.is_recurrent:
        x, truth = x[0], truth[0]
    images = [read_image(image) for image in x]
    if net.detection_heads:
        labels = [Detections.of_labels(rows, x.shape[1:3], data.names) for rows in truth]
        images = [boxes.draw(image, scores=False) for image, boxes in zip(images, labels)]
    (path,) = _claim([Path("augmented.jpg")], arguments, data)
    write_picture(path, sheet(images))
    print("Saved augmented.jpg")


def detector(arguments: argparse.Namespace) -> int:
    return _train(arguments, last_head, arguments.data, read_data(arguments.data).folder("backup"), arguments.map)


def classifier(arguments: argparse.Namespace) -> int:
    data = read_data(arguments.data)
    if not arguments.topk:  # accuracy is then measured only at the end
        arguments.mAP_epochs = 1 << 31
    scored = arguments.topk or "valid" in data.options
    return _train(arguments, class_count, arguments.data, data.folder("backup"), scored)


def rnn(arguments: argparse.Namespace) -> int:
    if not arguments.file:
        raise DarknetError("name the text to learn with -file")
    return _train(arguments, require_text_model, arguments.file, Path("backup"), scored=True)


def check(arguments: argparse.Namespace) -> None:
    read_data(arguments.data)  # first, as it tells if the two files were swapped
    net = load_cfg(arguments.cfg, dict(arguments.set), arguments.dialect)
    if not net.detection_heads:
        class_count(net)
    _show_images(arguments, net, checked_data([net], arguments.data, ["train", "valid"], holdout=0))
    print(f"No problems with {arguments.data} and {arguments.cfg}")
