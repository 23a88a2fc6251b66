"""Exported files as detectors and classifiers, so that they are measured by the code that measures weights."""

import functools

import jax
import numpy as np

from jdarknet.augment.resizing import Fit
from jdarknet.exporting.export import results_of
from jdarknet.exporting.runtimes import Run, one_by_one, open_program
from jdarknet.formats import exports
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.files import PathLike
from jdarknet.formats.tree import ClassMap
from jdarknet.layers.base import Shape
from jdarknet.network.graph import Network
from jdarknet.ops.arrays import Array
from jdarknet.tasks import detect
from jdarknet.tasks.candidates import Selection
from jdarknet.tasks.pipeline import Pipeline


def _result_shapes(net: Network) -> list[Shape]:
    """For one image, without NMS."""

    def one(shape: Shape) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((1, *shape), np.float32)

    heads = tuple(one(net.nodes[index].shape) for index in net.heads)
    results = jax.eval_shape(functools.partial(results_of, net, 0.0), heads, one(net.settings.input_shape))
    return [each.shape for each in results]


def _opened(net: Network, path: PathLike, runtime: str | None) -> tuple[Run, bool]:
    """A function of NHWC images, once it is known to fit the network, and whether it includes NMS."""
    kind, files = exports.format_of(path), exports.files_of(path)
    if missing := [file for file in files if not file.is_file()]:
        raise DarknetError(f"{missing[0]}: no such file")
    name = runtime or str(kind)
    planes, run = open_program(name, files, f"{path}: is damaged, or {name} cannot run it")
    height, width, channels = net.settings.input_shape
    if planes != (channels, height, width):
        size = " x ".join(map(str, planes[::-1]))
        raise DarknetError(f"{path}: takes images of {size}, but the cfg has {width} x {height} x {channels}")
    results = run(np.full((1, *planes), 0.5, np.float32))
    actual, expected = [each.shape for each in results], _result_shapes(net)
    has_nms = len(expected) == 2 and len(actual) == 3 and actual[0] == (*actual[1], 4) == (*actual[2], 4)
    if not has_nms and actual != expected:
        raise DarknetError(f"{path}: its outputs have the shapes {actual}, but the cfg's have {expected}")
    if any(np.isnan(each).any() for each in results):
        raise DarknetError(f"{path}: is damaged; its outputs are not numbers")
    return lambda x: one_by_one(run)(x.transpose(0, 3, 1, 2)), has_nms


def _by_class(path: PathLike, count: int, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """What NMS left, as a score for every class."""
    if (highest := classes[scores > 0].max(initial=0)) >= count:
        raise DarknetError(f"{path}: finds class {highest}, but the cfg has classes={count}")
    return np.where(classes[..., None] == np.arange(count), scores[..., None], 0)


def detector(
    net: Network,
    path: PathLike,
    runtime: str | None,
    thresh: float,
    nms: float,
    letter_box: bool,
    class_map: ClassMap | None,
) -> detect.Detector:
    """As `jd.detector`. The boxes of a file that includes NMS are not suppressed again."""
    count = detect.class_count(net)
    run, has_nms = _opened(net, path, runtime)
    if has_nms:
        warn(f"{path}: includes NMS, and finds nothing below the -thresh of its export; mAP counts from {thresh}")

    def select(x: Array, _: np.float32) -> Selection:
        boxes, scores, *classes = run(np.asarray(x))
        scores = _by_class(path, count, scores, *classes) if has_nms else scores
        return Selection(boxes, detect.mapped_scores(scores, class_map), None)

    return detect.Detector(net, select, letter_box, class_map).using(thresh=thresh, nms=1.0 if has_nms else nms)


def classifier(net: Network, path: PathLike, runtime: str | None, fit: Fit) -> Pipeline[np.ndarray]:
    """As `jd.classifier`."""
    run, _ = _opened(net, path, runtime)
    return Pipeline(net, lambda x: run(np.asarray(x))[0], fit)
