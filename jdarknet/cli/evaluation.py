"""`detector map`, `detector valid`, `detector recall` and `detector calc_anchors`."""

import argparse
import functools
import json
import re
import sys
from collections.abc import Callable, Iterable

import numpy as np

from jdarknet.cli import outputs
from jdarknet.cli.detector import require_names
from jdarknet.cli.inputs import load_model, load_network, names_an_export
from jdarknet.cli.outputs import Outputs, UniqueNames
from jdarknet.cli.progress import tracked
from jdarknet.cli.reports import announce, claim_report
from jdarknet.data.detection_set import DetectionSet, read_detection_set
from jdarknet.exporting import pipelines
from jdarknet.formats.datafile import DataFile, read_data
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.formats.files import write_text
from jdarknet.formats.paths import distinct_names
from jdarknet.formats.tree import ClassMap
from jdarknet.network.graph import Network
from jdarknet.projects.anchors import find_anchors
from jdarknet.reporting.detection import examine
from jdarknet.reporting.report import write_report
from jdarknet.results import files
from jdarknet.results.detections import Detections
from jdarknet.tasks import metrics, proposals
from jdarknet.tasks.detect import Detector, detector, last_head

type _Model = tuple[Network, Callable[..., Detector]]  # which takes the options of `detector`


def _read(data: DataFile, names: list[str], split: str, labelled: bool = True) -> DetectionSet:
    problems: list[str] = []
    images = read_detection_set(data.file(split), data.bases, names, problems, split=split, labelled=labelled)
    raise_all(problems)
    return images


def _from_weights(arguments: argparse.Namespace) -> _Model:
    net, params, state = load_model(arguments)
    return net, functools.partial(detector, net, params, state)


def _from_export(arguments: argparse.Namespace) -> _Model:
    net = load_network(arguments)
    return net, functools.partial(pipelines.detector, net, arguments.weights, arguments.runtime)


def _detect_all(
    arguments: argparse.Namespace, model: _Model, data: DataFile, thresh: float, nms: float, labelled: bool
) -> tuple[list[str], DetectionSet, Iterable[Detections]]:
    net, prepare = model
    names = data.names("names", "labels")
    class_map = ClassMap.read(data.file("map")) if "map" in data.options else last_head(net).map
    if class_map and len(names) == last_head(net).classes:
        names = [names[index] for index in class_map.classes]
    elif not class_map or len(names) != len(class_map.classes):
        require_names(net, names, data.path)
    images = _read(data, names, data.validation_key(), labelled=labelled)
    detect = prepare(thresh, nms, arguments.letter_box, class_map=class_map)
    stream = detect.each([sample.path for sample in images.samples])
    return names, images, tracked(stream, len(images.samples))


def mean_average_precision(arguments: argparse.Namespace) -> None:
    data = read_data(arguments.data)
    data.refuse("difficult")
    folder = arguments.report and claim_report(Outputs(arguments), arguments.report)
    model = _from_export(arguments) if names_an_export(arguments) else _from_weights(arguments)
    names, images, stream = _detect_all(arguments, model, data, metrics.MAP_THRESH, 0.45, labelled=True)
    options = arguments.iou_thresh, arguments.thresh, arguments.points
    if not folder:
        _print_scores(arguments, names, metrics.evaluate(stream, images.samples, len(names), *options, coco=True))
        return
    result, findings = examine(stream, images.samples, names, *options)
    _print_scores(arguments, names, result)
    announce(write_report(findings, folder), folder)


def _print_scores(arguments: argparse.Namespace, names: list[str], result: metrics.DetectionScores) -> None:
    print(f" detections_count = {result.detections}, unique_truth_count = {result.truths.sum()}")
    for index, (name, ap, tp, fp) in enumerate(zip(names, *result[:3])):
        print(f"class_id = {index}, name = {name}, ap = {100 * ap:.2f}%   \t (TP = {tp}, FP = {fp})")
    tp, fp, truths = (int(counts.sum()) for counts in result[1:4])
    precision, recall, f1 = tp / max(tp + fp, 1), tp / max(truths, 1), 2 * tp / max(tp + fp + truths, 1)
    prefix = f" for conf_thresh = {arguments.thresh:.2f},"
    print(f"\n{prefix} precision = {precision:.2f}, recall = {recall:.2f}, F1-score = {f1:.2f}")
    print(f"{prefix} TP = {tp}, FP = {fp}, FN = {truths - tp}, average IoU = {100 * result.overlap:.2f} %\n")
    print(f" mean average precision (mAP@{arguments.iou_thresh:.2f}) = {result.score:f}, or {100 * result.score:.2f} %")
    print(f" COCO AP50:95 = {result.coco:f}")


def valid(arguments: argparse.Namespace) -> None:
    data = read_data(arguments.data)
    kind, folder = data.text("eval", "voc"), data.folder("results")
    if kind not in ("coco", "voc"):
        raise DarknetError(f"{data.options['eval'].where}: eval={kind} is not supported; use coco or voc")
    names, images, stream = _detect_all(arguments, _from_weights(arguments), data, 0.001, 0.6, labelled=False)
    claims = Outputs(arguments)
    if kind == "coco":
        name = f"{(arguments.out or 'coco_results').removesuffix('.json')}.json"
        path = claims.claim(folder / name, outputs.DETECTIONS)
        categories = images.category_ids or files.default_category_ids(len(names))
        with files.json_array(path) as append:
            for found, sample in zip(stream, images.samples):
                for row in files.coco_rows(found, sample.id, categories):
                    append(json.dumps(row))
        print(f"Saved {path}")
        return
    prefix, unique = arguments.out or "comp4_det_test_", UniqueNames()
    paths = [claims.claim(unique(folder / f"{prefix}{_file_name(name)}.txt"), outputs.VOC_RESULTS) for name in names]
    ids = distinct_names([sample.path for sample in images.samples])
    files.write_by_class(paths, (line for found, id_ in zip(stream, ids) for line in files.voc_lines(found, id_)))
    print(f"Saved {folder / prefix}*.txt")


def _file_name(name: str) -> str:
    return re.sub(r'[/\\:*?"<>|]', "_", name)


def recall(arguments: argparse.Namespace) -> None:
    """As in Darknet, the lines go to standard error."""
    data = read_data(arguments.data)
    propose = proposals.proposer(*load_model(arguments), proposals.RECALL_THRESH)
    samples = _read(data, data.names("names", "labels"), data.validation_key()).samples
    stream = propose.each([sample.path for sample in samples])
    for index, total in enumerate(proposals.running_recall(stream, samples)):
        percent = 100 / max(total.truths, 1)
        print(
            f"{index:5} {total.found:5} {total.truths:5}\tRPs/Img: {total.proposals / (index + 1):.2f}"
            f"\tIOU: {total.overlap * percent:.2f}%\tRecall:{total.found * percent:.2f}%",
            file=sys.stderr,
        )


def calc_anchors(arguments: argparse.Namespace) -> None:
    if not (arguments.width and arguments.height):
        raise DarknetError("give the network's input size with -width and -height")
    data, claims = read_data(arguments.data), Outputs(arguments)
    anchors_file, counters_file = claims.claim("anchors.txt"), claims.claim("counters_per_class.txt")
    names = data.names("names", "labels")
    boxes = np.concatenate([sample.boxes for sample in _read(data, names, "train").samples])
    sizes = boxes[:, 3:] * (arguments.width, arguments.height)
    anchors, overlap = find_anchors(sizes, arguments.num_of_clusters, arguments.srand or 0)
    text = ", ".join(f"{width:3.0f},{height:3.0f}" for width, height in np.maximum(anchors, 1))
    counters = ", ".join(map(str, np.bincount(boxes[:, 0].astype(int), minlength=len(names))))
    write_text(anchors_file, text + "\n")
    write_text(counters_file, f"counters_per_class = {counters}\n")
    print(f"counters_per_class = {counters}\n avg IoU = {100 * overlap:.2f} %")
    print(f"Saving anchors to the file: anchors.txt\nanchors = {text}")
