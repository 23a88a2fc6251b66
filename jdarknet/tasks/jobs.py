"""Training jobs for each kind of network, checked before the first step."""

import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from jdarknet.data.classification_set import read_classification_set
from jdarknet.data.classifier_batches import ClassifierBatches
from jdarknet.data.detection_set import DetectionSet, read_detection_set
from jdarknet.data.detector_batches import DetectorBatches, training_sizes
from jdarknet.data.images import CACHE_BYTES
from jdarknet.data.text_batches import TextBatches
from jdarknet.formats.datafile import DataFile
from jdarknet.formats.errors import DarknetError, raise_all, warn
from jdarknet.layers.base import Loss
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.tasks import classify, metrics, text
from jdarknet.tasks.detect import class_count, detector, last_head
from jdarknet.training.keeper import SAVE_EVERY, Evaluation
from jdarknet.training.loop import Job

T = TypeVar("T")


class Options(NamedTuple):
    evaluate: bool = False
    epochs: int = 4  # between evaluations
    cache_bytes: int = CACHE_BYTES


def _attempt(problems: list[str], action: Callable[[], T]) -> T | None:
    try:
        return action()
    except DarknetError as error:
        problems.append(str(error))
        return None


def network_problems(net: Network) -> list[str]:
    """What stops a network that runs from being trained."""
    settings, problems = net.settings, []
    if not any(isinstance(layer, Loss) for layer in net.layers):
        problems.append(
            net.layers[-1].fault("the network has no loss: end it with [softmax], [cost] or a detection head")
        )
    if settings.max_batches == 0:
        problems.append(settings.fault("max_batches is 0, so there is nothing to train", "max_batches"))
    if settings.channels not in (0, 1, 3, 4):
        problems.append(settings.fault("images have 1, 3 or 4 channels", "channels"))
    if settings.subdivisions > settings.batch:
        problems.append(settings.fault(f"subdivisions exceeds batch={settings.batch}", "subdivisions"))
    if settings.time_steps > 1 and not net.is_recurrent:
        problems.append(settings.fault("time_steps needs a recurrent layer", "time_steps"))
    single = [
        node for node in net.nodes if math.prod(node.shape[:-1]) == 1 and any("rolling_mean" in n for n in node.slots)
    ]
    if settings.mini_batch == 1 and single:
        problems.append(
            settings.fault(f"{single[0].name} would normalise a single value; raise batch/subdivisions", "batch")
        )
    if not net.detection_heads:
        problems += [
            settings.fault(f"{k} is for detectors only", k) for k in ("track", "contrastive") if getattr(settings, k)
        ]
    if settings.contrastive and settings.mini_batch % 2:
        problems.append(settings.fault("contrastive=1 makes pairs, so batch/subdivisions must be even", "batch"))
    if net.class_tree and (settings.mosaic or settings.mixup or settings.cutmix or settings.label_smooth_eps):
        problems.append(settings.fault("a softmax tree cannot be trained on mixed or smoothed labels"))
    return net.training_faults() + [str(problem) for problem in problems]


def _every(net: Network, images: int, options: Options) -> int:
    return max(options.epochs * images // net.settings.images_per_iteration, SAVE_EVERY)


def _splits(data: DataFile, options: Options) -> list[str]:
    return list(dict.fromkeys(["train", data.validation_key()])) if options.evaluate else ["train"]


def detector_job(net: Network, data: DataFile, options: Options) -> Job:
    head, problems = last_head(net), network_problems(net)
    names = _attempt(problems, lambda: data.names("names", "labels"))
    classes = class_count(net, mapped=True)
    if names is None:
        names = [str(index) for index in range(classes)]
    elif len(names) != classes:
        problems.append(str(head.fault(f"classes={classes}, but {data.path} has {len(names)} names", "classes")))
    for size in training_sizes(net):
        try:
            net.nodes_for((*size, net.settings.channels))
        except DarknetError as error:
            problems.append(f"{error}\n    random= trains at {size[1]}x{size[0]} too; set resize_step in [net]")
            break

    def read(split: str) -> DetectionSet | None:
        return _attempt(
            problems,
            lambda: read_detection_set(data.file(split), data.bases, names, problems, split=split, decode=True),
        )

    sets = [read(split) for split in _splits(data, options)]
    for sample in sets[0].samples if sets[0] and head.max else ():
        if len(sample.boxes) > (head.max or 0):
            problems.append(
                str(head.fault(f"max={head.max} is fewer than the {len(sample.boxes)} boxes of {sample.path}", "max"))
            )
    raise_all(problems)
    train, valid = sets[0], sets[-1]
    assert train and valid
    samples = [sample for sample in train.samples if len(sample.boxes) or not len(sample.crowds)]
    if crowded := len(train.samples) - len(samples):
        warn(f"{train.source}: {crowded} image(s) have only crowd boxes, and are left out, as they are no background")
    if not samples:
        raise DarknetError(f"{train.source}: leaves no image to train on")
    present = np.unique(np.concatenate([sample.boxes[:, 0] for sample in train.samples])).astype(int)
    if absent := [names[index] for index in np.setdiff1d(range(classes), present)]:
        warn(f"{train.source}: {len(absent)} class(es) have no box to learn from: {', '.join(absent[:10])}")

    def score(params: Params, state: State) -> float:
        detect = detector(net, params, state, metrics.MAP_THRESH, class_map=head.map)
        return metrics.evaluate(detect.each([sample.path for sample in valid.samples]), valid.samples, classes).mean

    return Job(
        lambda seed: DetectorBatches(net, samples, seed, options.cache_bytes),
        Evaluation("mAP@0.50", score, _every(net, len(samples), options), valid.checksum) if options.evaluate else None,
        train.checksum,
        [*data.files(), *(sample.path for sample in train.samples + valid.samples)],
    )


def classifier_job(net: Network, data: DataFile, options: Options) -> Job:
    labels, problems = classify.class_labels(net, data, "labels", "names"), network_problems(net)
    if len(net.settings.input_shape) != 3:
        problems.append(str(net.settings.fault("a classifier of images needs width, height and channels")))
    sets = [
        read_classification_set(data.file(split), data.bases, labels, problems, split=split, decode=True)
        for split in _splits(data, options)
    ]
    raise_all(problems)

    def score(params: Params, state: State) -> float:
        return float(np.mean([rank == 0 for rank in classify.ranks(net, params, state, sets[-1])]))

    evaluation = Evaluation("top-1 accuracy", score, _every(net, len(sets[0].images), options), sets[-1].checksum)
    return Job(
        lambda seed: ClassifierBatches(net, sets[0], seed, options.cache_bytes),
        evaluation if options.evaluate else None,
        sets[0].checksum,
        [*data.files(), *(image for each in sets for image in each.images if isinstance(image, Path))],
    )


def text_job(net: Network, path: Path, holdout: float) -> Job:
    """The last `holdout` of the text is kept out of training, and scored."""
    raise_all(network_problems(net))
    tokens = text.read_text(net, path)
    train, valid = np.split(tokens, [len(tokens) - int(holdout * len(tokens))])
    if holdout and (len(train) <= net.settings.time_steps or len(valid) < 2):
        raise DarknetError(f"{path}: {len(tokens)} bytes are too few to hold {holdout:g} of them out")

    def score(params: Params, state: State) -> float:
        return text.bits_per_character(net, params, state, valid)

    every = max(net.settings.max_batches // 5, SAVE_EVERY)
    evaluation = Evaluation("bits a character", score, every, zlib.crc32(valid.data), higher_is_better=False)
    return Job(
        lambda seed: TextBatches(net, train, seed), evaluation if holdout else None, zlib.crc32(train.data), [path]
    )
