"""`classify`, `classifier predict`, and `classifier valid` with its variants."""

import argparse
import collections
import functools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from jdarknet.cli.inputs import load_model, load_network, named_images, names_an_export, process
from jdarknet.cli.naming import unnamed_classes
from jdarknet.cli.outputs import Outputs
from jdarknet.cli.progress import tracked
from jdarknet.cli.reports import announce, claim_report
from jdarknet.data.classification_set import ClassificationSet, read_classification_set
from jdarknet.exporting import pipelines
from jdarknet.formats.datafile import DataFile, read_data, read_names
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.reporting.classification import examine
from jdarknet.reporting.report import write_report
from jdarknet.tasks import views
from jdarknet.tasks.classify import VALIDATION_FIT, class_count, class_labels, classifier, probabilities, rank_of

type _Model = tuple[Network, Callable[[ClassificationSet], Iterable[np.ndarray]]]  # which scores each image
_PART = 1000  # images for each line of `validcrop`


def top_count(arguments: argparse.Namespace, data: DataFile) -> int:
    return arguments.t or data.count("top") or 1


def best_classes(scores: np.ndarray, count: int) -> list[int]:
    return np.argsort(-scores, kind="stable")[:count].tolist()


def classify(arguments: argparse.Namespace) -> int:
    net, params, state = load_model(arguments)
    count = class_count(net)
    if not arguments.names:
        names = unnamed_classes(arguments, count, Path("cfg/imagenet1k.data"))
    elif len(names := read_names(arguments.names)) < count:
        raise DarknetError(f"{arguments.names}: has {len(names)} classes, but the network has {count} outputs")
    return _predict(arguments, net, params, state, names, arguments.t or 5, Path())


def predict(arguments: argparse.Namespace) -> int:
    data, (net, params, state) = read_data(arguments.data), load_model(arguments)
    names = class_labels(net, data, "names", "labels")
    return _predict(arguments, net, params, state, names, top_count(arguments, data), data.path.parent)


def _predict(
    arguments: argparse.Namespace, net: Network, params: Params, state: State, names: list[str], top: int, folder: Path
) -> int:
    failures: list[str] = []
    heading = f"{net.settings.width} {net.settings.height}\n" if arguments.image is None else None
    images = named_images(arguments.image, folder)
    for _, scores, timing in process(classifier(net, params, state), images, failures, heading):
        print(timing)
        for kind in best_classes(scores, top):
            print(f"{names[kind]}: {scores[kind]:f}")
    return 1 if failures else 0


def _from_weights(scoring: Callable[..., Iterable[np.ndarray]], arguments: argparse.Namespace) -> _Model:
    net, params, state = load_model(arguments)
    return net, functools.partial(scoring, net, params, state)


def _from_weights_or_export(arguments: argparse.Namespace) -> _Model:
    if not names_an_export(arguments):
        return _from_weights(probabilities, arguments)
    net = load_network(arguments)
    classify = pipelines.classifier(net, arguments.weights, arguments.runtime, VALIDATION_FIT)
    return net, lambda examples: classify.each(list(examples.images))


def _validate(
    load: Callable[[argparse.Namespace], _Model], arguments: argparse.Namespace, in_parts: bool = False
) -> None:
    data = read_data(arguments.data)
    data.refuse("leaves")
    folder = arguments.report and claim_report(Outputs(arguments), arguments.report)
    net, scoring = load(arguments)
    labels = class_labels(net, data, "labels", "names")
    problems: list[str] = []
    split = data.validation_key()
    images = read_classification_set(data.file(split), data.bases, labels, problems, split=split)
    raise_all(problems)
    printing = _printing_parts if in_parts else _printing_accuracy
    stream = printing(scoring(images), images, min(top_count(arguments, data), len(labels)))
    if folder:
        announce(write_report(examine(stream, images, labels), folder), folder)
    else:
        collections.deque(stream, maxlen=0)


def _with_accuracy(
    stream: Iterable[np.ndarray], images: ClassificationSet, top: int
) -> Iterator[tuple[int, np.ndarray, str]]:
    """Each image's index and scores, and the accuracy up to it."""
    first = within = 0
    for index, scores in enumerate(tracked(stream, images.size)):
        rank = rank_of(scores, images.classes[index])
        first, within = first + (rank == 0), within + (rank < top)
        yield index, scores, f"top 1: {first / (index + 1):f}, top {top}: {within / (index + 1):f}"


def _printing_accuracy(stream: Iterable[np.ndarray], images: ClassificationSet, top: int) -> Iterator[np.ndarray]:
    for index, scores, accuracy in _with_accuracy(stream, images, top):
        if not sys.stdout.isatty() or index == images.size - 1:
            print(f"{index}: {accuracy}")
        yield scores


def _printing_parts(stream: Iterable[np.ndarray], images: ClassificationSet, top: int) -> Iterator[np.ndarray]:
    parts = max(images.size // _PART, 1)
    part, start, began = 1, 0, time.perf_counter()
    for index, scores, accuracy in _with_accuracy(stream, images, top):
        if (end := index + 1) == part * images.size // parts:
            print(f"{part}: {accuracy}, {time.perf_counter() - began:f} seconds, {end - start} images")
            part, start, began = part + 1, end, time.perf_counter()
        yield scores


def _over(view: Callable[..., Iterable[np.ndarray]], in_parts: bool = False) -> Callable[[argparse.Namespace], None]:
    return functools.partial(_validate, functools.partial(_from_weights, view), in_parts=in_parts)


valid = functools.partial(_validate, _from_weights_or_export)
valid10 = _over(views.ten_crops)
validmulti = _over(views.several_sizes)
validfull = _over(views.whole)
validcrop = _over(views.stretched, in_parts=True)
