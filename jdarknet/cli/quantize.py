"""`quantize`."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jdarknet.cli import outputs
from jdarknet.cli.inputs import load_model, named_images
from jdarknet.cli.outputs import Outputs
from jdarknet.cli.speed import seconds_of
from jdarknet.data.classification_set import ClassificationSet, read_classification_set
from jdarknet.data.detection_set import read_detection_set
from jdarknet.formats.datafile import DataFile, read_data
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.formats.exports import format_of
from jdarknet.layers.int8 import Quantizable
from jdarknet.network.editing import Model
from jdarknet.network.graph import Network
from jdarknet.network.packing import save_packed
from jdarknet.network.predictor import predictor
from jdarknet.quantizing import quantize as quantizing
from jdarknet.quantizing.agreement import agreement
from jdarknet.tasks.task import evaluate, open_dataset, readout_of, task_of

_ROUNDS, _RUNS = 12, 2


class _Images(NamedTuple):
    calibration: Sequence[Any]
    score_name: str
    scores: Callable[[Model, Model], Sequence[float]]  # before and after


def _halves(count: int, source: Path) -> tuple[np.ndarray, np.ndarray]:
    if count < 2:
        raise DarknetError(f"{source}: has one image, and half of them are needed to calibrate and half to measure")
    print(f"notice: calibrating on half of the {count} images, and measuring on the rest", file=sys.stderr)
    return np.arange(0, count, 2), np.arange(1, count, 2)


def _unlabelled(folder: Path) -> _Images:
    paths = [image.path for image in named_images(str(folder), folder)]
    calibration, unseen = ([paths[index] for index in half] for half in _halves(len(paths), folder))
    return _Images(calibration, "agreement", lambda before, after: (1, agreement(before, after, unseen)))


def _training_images(net: Network, data: DataFile, names: list[str]) -> Any:
    """Without the check of every image that training makes, since only a few are read."""
    problems: list[str] = []
    arguments = data.file("train"), data.bases, names, problems
    split = (
        read_detection_set(*arguments, labelled=False) if net.detection_heads else read_classification_set(*arguments)
    )
    raise_all(problems)
    return split


def _labelled(net: Network, source: Path) -> _Images:
    data, opened = read_data(source), open_dataset(net, source, splits=["valid"])
    valid: Any = opened.valid
    if data.text("train", ""):
        train = _training_images(net, data, opened.names)
    else:
        train, valid = map(valid.take, _halves(valid.size, source))
    images = train.images if isinstance(train, ClassificationSet) else train.files

    def scores(before: Model, after: Model) -> list[float]:
        return [evaluate(*model, valid).score for model in (before, after)]

    return _Images(images, task_of(net).score_name, scores)


def _milliseconds(models: Sequence[Model]) -> list[float]:
    """The least for one image. They take turns, so that a busy machine slows both alike."""
    shapes, predictors = [(1, *models[0][0].settings.input_shape)], [predictor(*model) for model in models]
    rounds = [[min(seconds_of(each, shapes, _RUNS)) for each in predictors] for _ in range(_ROUNDS)]
    return [1000 * min(times) for times in zip(*rounds)]


def _print_layers(net: Network) -> None:
    layers = {index: layer for index, layer in enumerate(net.layers) if isinstance(layer, Quantizable)}
    whole, weights = (sum(getattr(layer, key) for layer in layers.values()) for key in ("int8", "int8_weights"))
    floats = [index for index, layer in layers.items() if layer == layer.in_floats()]
    rest = f"; in floats: {', '.join(map(str, floats))}" if floats else ""
    print(f"Of {len(layers)} layers, {whole} are int8, and {weights} more have int8 weights{rest}")


def quantize(arguments: argparse.Namespace) -> None:
    if format_of(arguments.out):
        raise DarknetError(f"{arguments.out}: OUT is a packed file, such as net.packed; `export` can then convert it")
    path, source = Outputs(arguments).claim(arguments.out, outputs.PACKED), Path(arguments.data)
    before = load_model(arguments)
    readout_of(before[0])
    images = _unlabelled(source) if source.is_dir() else _labelled(before[0], source)
    after = quantizing.quantize(*before, images.calibration, arguments.harm)
    save_packed(*after, path)
    _print_layers(after[0])
    print(f"Saved {path}\n\n{'':6}{'bytes':>14}{'ms':>9}{images.score_name:>16}", flush=True)
    sizes = [file.stat().st_size for file in (Path(arguments.weights), path)]
    rows = zip(("before", "after"), sizes, _milliseconds([before, after]), images.scores(before, after))
    for name, size, milliseconds, score in rows:
        print(f"{name:6}{size:14,}{milliseconds:9.2f}{score:16.4f}")
