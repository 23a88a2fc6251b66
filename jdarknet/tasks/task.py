"""The three kinds of network, each as one record, and the functions that serve any of them."""

import functools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jdarknet.augment.resizing import Fit
from jdarknet.data.image_batches import ClassifierBatches, DetectorBatches
from jdarknet.data.input_sizes import size_problems
from jdarknet.data.sampling import Batch, Batches
from jdarknet.data.text_batches import text_batches
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike
from jdarknet.formats.splits import SPLITS
from jdarknet.network.graph import Network
from jdarknet.network.predictor import Forward
from jdarknet.network.variables import Params, State
from jdarknet.tasks import classify, datasets, detect, metrics, text
from jdarknet.tasks.datasets import Dataset, Split

Scores = metrics.DetectionScores | classify.Accuracy | text.TextScores


class Readout(NamedTuple):
    """How the outputs of a network of images become its results."""

    names: tuple[str, ...]
    wrap: Callable[[Network, Forward, float], Forward]  # given the lowest score that matters
    class_count: Callable[[Network], int]
    fit: Callable[[Network], Fit]  # how an image is brought to the network's size


class Task(NamedTuple):
    name: str
    split: type
    read: Callable[[Network, Path, Collection[str] | None, float], Dataset]
    batches: Callable[[Network, Any, int, int | None], Batches]  # from a split, the seed and the bytes to cache
    require_classes: Callable[[Network, Any], None]
    evaluate: Callable[..., Scores]
    score_name: str
    higher_is_better: bool
    problems: Callable[[Network], list[str]]  # with the cfg, for these batches
    readout: Readout | None

    def require(self, net: Network, examples: Split | None) -> None:
        if examples is None:
            raise DarknetError("the data set has no such split; name it in the .data file, or use `holdout`")
        if not isinstance(examples, self.split):
            raise TypeError(f"a {self.name} takes a split from its `open_dataset`, not a {type(examples).__name__}")
        self.require_classes(net, examples)


def _require_classes(classes: Iterable[np.ndarray], count: int) -> None:
    highest = max((int(each.max(initial=0)) for each in classes), default=0)
    if highest >= count:
        raise DarknetError(f"the data have class {highest}, and the network {count} class(es); open them for this one")


def _require_detectors_classes(net: Network, images: datasets.DetectionSet) -> None:
    _require_classes((sample.boxes[:, 0] for sample in images.samples), detect.class_count(net, mapped=True))


def _keys_for_detectors(net: Network) -> list[str]:
    used = [key for key in ("track", "contrastive") if getattr(net.settings, key)]
    return [str(net.settings.fault(f"{key} is for detectors only", key)) for key in used]


DETECTOR = Task(
    name="detector",
    split=datasets.DetectionSet,
    read=datasets.read_detection,
    batches=lambda net, images, seed, cache_bytes: DetectorBatches(net, images.samples, seed, cache_bytes),
    require_classes=_require_detectors_classes,
    evaluate=metrics.score_detector,
    score_name="mAP@0.50",
    higher_is_better=True,
    problems=size_problems,
    readout=Readout(("boxes", "scores"), detect.decoder, detect.class_count, detect.default_fit),
)
CLASSIFIER = Task(
    name="classifier",
    split=datasets.ClassificationSet,
    read=datasets.read_classification,
    batches=ClassifierBatches,
    require_classes=lambda net, images: _require_classes([images.classes], classify.class_count(net)),
    evaluate=classify.score_classifier,
    score_name="top-1 accuracy",
    higher_is_better=True,
    problems=_keys_for_detectors,
    readout=Readout(
        ("scores",), lambda net, forward, _: classify.scorer(net, forward), classify.class_count, classify.default_fit
    ),
)
TEXT = Task(
    name="text model",
    split=datasets.TextSet,
    read=datasets.read_text,
    batches=lambda net, split, seed, _: text_batches(net, split.tokens, seed),
    require_classes=lambda net, split: _require_classes([split.tokens], net.settings.inputs),
    evaluate=text.score_text,
    score_name="bits a character",
    higher_is_better=False,
    problems=_keys_for_detectors,
    readout=None,
)


def task_of(net: Network) -> Task:
    if net.detection_heads:
        return DETECTOR
    return TEXT if net.is_recurrent else CLASSIFIER


def readout_of(net: Network) -> Readout:
    readout = task_of(net).readout
    if readout is None or net.is_recurrent or len(net.settings.input_shape) != 3:
        raise DarknetError("only classifiers and detectors of single images can be exported or quantized")
    return readout


def scoring_at(task: Task, iou_thresh: float) -> Task:
    """A detector's task, with another overlap for a hit. The others have none."""
    if not 0 <= iou_thresh <= 1:
        raise ValueError(f"`iou_thresh` is from 0 to 1, not {iou_thresh}")
    if task is not DETECTOR or iou_thresh == 0.5:
        return task
    evaluate = functools.partial(task.evaluate, iou_thresh=iou_thresh)
    return task._replace(evaluate=evaluate, score_name=f"mAP@{iou_thresh:.2f}")


def open_dataset(
    net: Network, source: PathLike, *, splits: Collection[str] | None = None, holdout: float = 0.0
) -> Dataset:
    """Opens a data set for a network, and checks every image and label against it.

    Args:
        net: a detector, a classifier or a text model.
        source: a .data file, a data.yaml, or a folder as `jdarknet new` takes it. For a text model it is the text.
        splits: those of "train", "valid" and "test" to open; by default all that the source names.
        holdout: the share of the training data that becomes the validation split. The source's own validation
            images are then the test split, unless it names one.

    Returns:
        The class names and the splits.

    Raises:
        DarknetError: with every problem that was found.

    Example:
        >>> data = jd.open_dataset(net, "jdarknet-demo/shapes", holdout=0.25)
        >>> data.train.size, data.valid.size, data.test.size
        (240, 80, 80)
    """
    if not set(splits or ()) <= set(SPLITS):
        raise ValueError(f"`splits` is a list of {', '.join(SPLITS)}, not {splits!r}")
    if not 0 <= holdout < 1:
        raise ValueError(f"`holdout` is a share from 0 to below 1, not {holdout}")
    return task_of(net).read(net, Path(source), splits, holdout)


def batches(
    net: Network, examples: Split, *, seed: int = 0, start: int = 0, cache_bytes: int | None = None
) -> Iterator[Batch]:
    """Darknet's augmented batches, as the cfg describes them, made on the default device while threads decode ahead.

    Args:
        net: the network.
        examples: a split from `open_dataset`.
        seed: a batch depends on this and its iteration alone.
        start: the iterations already done.
        cache_bytes: the device's memory for decoded images; by default a sixteenth of it.

    Returns:
        (x, truth) for each iteration up to `max_batches`, or without end if that is 0. Images are uint8.

    Example:
        >>> data = jd.open_dataset(net, "jdarknet-demo/shapes.data")
        >>> x, truth = next(jd.batches(net, data.train))
        >>> x.shape, truth.shape[2]
        ((8, 128, 128, 3), 5)
    """
    task, settings = task_of(net), net.settings
    task.require(net, examples)
    iterations = range(start + 1, settings.max_batches + 1 if settings.max_batches else sys.maxsize)
    return task.batches(net, examples, seed, cache_bytes)(iterations, None)


def evaluate(net: Network, params: Params, state: State, examples: Split, **options: Any) -> Scores:
    """Scores a network as `detector map` and `classifier valid` do.

    Args:
        net: the network.
        params: from `load` or a run.
        state: likewise.
        examples: a split from `open_dataset`.
        **options: for a detector `iou_thresh=0.5`, `thresh=0.25` for its counts, and `points=0`, the recalls to sample.

    Returns:
        A record whose `score` is the mAP, the top-1 accuracy, or the bits a character. A detector's also has `coco`
        (AP50:95) and, for each class, `average_precision`, `true_positives`, `false_positives` and `truths`. A
        classifier's has `top(k)`, and each image's `ranks`.

    Example:
        >>> data = jd.open_dataset(net, "jdarknet-demo/shapes.data", splits=["valid"])
        >>> jd.evaluate(net, params, state, data.valid).score > 0.9
        True
    """
    task = task_of(net)
    task.require(net, examples)
    return task.evaluate(net, params, state, examples, **options)
