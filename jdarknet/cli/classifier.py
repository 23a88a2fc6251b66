"""`classifier predict` and `classifier valid`."""

import argparse
import collections
import sys
from collections.abc import Iterable, Iterator

import numpy as np

from jdarknet.cli.inputs import load_model, named_images, process
from jdarknet.cli.outputs import Outputs
from jdarknet.cli.progress import tracked
from jdarknet.cli.reports import announce, claim_report
from jdarknet.data.classification_set import ClassificationSet, read_classification_set
from jdarknet.formats.datafile import read_data
from jdarknet.formats.errors import raise_all
from jdarknet.reporting.classification import examine
from jdarknet.reporting.report import write_report
from jdarknet.tasks.classify import class_labels, classifier, probabilities, rank_of


def predict(arguments: argparse.Namespace) -> int:
    data = read_data(arguments.data)
    net, params, state = load_model(arguments)
    names, top = class_labels(net, data, "names", "labels"), arguments.t or data.count("top") or 1
    failures: list[str] = []
    images = named_images(arguments.image, data.path.parent)
    for _, scores, timing in process(classifier(net, params, state), images, failures):
        print(timing)
        for index in np.argsort(-scores, kind="stable")[:top]:
            print(f"{names[index]}: {scores[index]:f}")
    return 1 if failures else 0


def valid(arguments: argparse.Namespace) -> None:
    data = read_data(arguments.data)
    data.refuse("leaves")
    folder = arguments.report and claim_report(Outputs(arguments), arguments.report)
    net, params, state = load_model(arguments)
    labels, top = class_labels(net, data, "labels", "names"), arguments.t or data.count("top") or 1
    problems: list[str] = []
    split = data.validation_key()
    images = read_classification_set(data.file(split), data.bases, labels, problems, split=split)
    raise_all(problems)
    stream = _printing_accuracy(probabilities(net, params, state, images), images, top)
    if folder:
        announce(write_report(examine(stream, images, labels), folder), folder)
    else:
        collections.deque(stream, maxlen=0)


def _printing_accuracy(stream: Iterable[np.ndarray], images: ClassificationSet, top: int) -> Iterator[np.ndarray]:
    first = within = 0
    for index, scores in enumerate(tracked(stream, images.size)):
        rank = rank_of(scores, images.classes[index])
        first, within = first + (rank == 0), within + (rank < top)
        if not sys.stdout.isatty() or index == images.size - 1:
            print(f"{index}: top 1: {first / (index + 1):f}, top {top}: {within / (index + 1):f}")
        yield scores
