"""`detector map`, `detector valid` and `detector calc_anchors`."""

import argparse
import collections
import itertools
import re
from collections.abc import Iterable

import numpy as np

from jdarknet.cli.detector import require_names
from jdarknet.cli.inputs import load_model
from jdarknet.cli.progress import tracked
from jdarknet.data.detection_set import DetectionSet, read_detection_set
from jdarknet.formats.datafile import DataFile, read_data
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.formats.files import write_text
from jdarknet.formats.tree import ClassMap
from jdarknet.tasks import metrics, results
from jdarknet.tasks.anchors import find_anchors
from jdarknet.tasks.detect import Detections, detector, last_head


def _read(data: DataFile, names: list[str], split: str, labelled: bool = True) -> DetectionSet:
    problems: list[str] = []
    images = read_detection_set(data.file(split), data.path.parent, names, problems, labelled=labelled)
    raise_all(problems)
    return images


def _detect_all(
    arguments: argparse.Namespace, data: DataFile, thresh: float, nms: float, labelled: bool
) -> tuple[list[str], DetectionSet, Iterable[Detections]]:
    net, params, state = load_model(arguments)
    names = data.names("names", "labels")
    class_map = ClassMap.read(data.file("map")) if "map" in data.options else last_head(net).map
    if class_map and len(names) == last_head(net).classes:
        names = [names[index] for index in class_map.classes]
    elif not class_map or len(names) != len(class_map.classes):
        require_names(net, names, data.path)
    images = _read(data, names, data.validation_key(), labelled=labelled)
    detect = detector(net, params, state, thresh, nms, arguments.letter_box, class_map=class_map)
    return names, images, tracked(detect.each([sample.path for sample in images.samples]), len(images.samples))


def mean_average_precision(arguments: argparse.Namespace) -> None:
    names, images, stream = _detect_all(arguments, read_data(arguments.data), metrics.MAP_THRESH, 0.45, labelled=True)
    arriving, kept = itertools.tee(stream)  # matched while the rest are being detected
    result = metrics.evaluate(
        arriving, images.samples, len(names), arguments.iou_thresh, arguments.thresh, arguments.points
    )
    found = list(kept)
    print(f" detections_count = {sum(len(d.scores) for d in found)}, unique_truth_count = {result.truths.sum()}")
    for index, (name, ap, tp, fp) in enumerate(zip(names, *result[:3])):
        print(f"class_id = {index}, name = {name}, ap = {100 * ap:.2f}%   \t (TP = {tp}, FP = {fp})")
    tp, fp, truths = (int(counts.sum()) for counts in result[1:4])
    precision, recall, f1 = tp / max(tp + fp, 1), tp / max(truths, 1), 2 * tp / max(tp + fp + truths, 1)
    prefix = f" for conf_thresh = {arguments.thresh:.2f},"
    print(f"\n{prefix} precision = {precision:.2f}, recall = {recall:.2f}, F1-score = {f1:.2f}")
    print(f"{prefix} TP = {tp}, FP = {fp}, FN = {truths - tp}, average IoU = {100 * result.overlap:.2f} %\n")
    print(f" mean average precision (mAP@{arguments.iou_thresh:.2f}) = {result.mean:f}, or {100 * result.mean:.2f} %")
    print(f" COCO AP50:95 = {metrics.coco_average_precision(found, images, len(names)):f}")


def valid(arguments: argparse.Namespace) -> None:
    data = read_data(arguments.data)
    kind, folder = data.text("eval", "voc"), data.folder("results")
    if kind not in ("coco", "voc"):
        raise DarknetError(f"{data.options['eval'].where}: eval={kind} is not supported; use coco or voc")
    names, images, stream = _detect_all(arguments, data, 0.001, 0.6, labelled=False)
    if kind == "coco":
        path = folder / f"{(arguments.out or 'coco_results').removesuffix('.json')}.json"
        categories = images.category_ids or results.default_category_ids(len(names))
        with results.json_array(path) as append:
            for found, sample in zip(stream, images.samples):
                for row in results.coco_rows(found, sample.id, categories):
                    append(row)
        print(f"Saved {path}")
        return
    prefix, lines = arguments.out or "comp4_det_test_", collections.defaultdict(list)
    for found, sample in zip(stream, images.samples):
        for index, line in results.voc_lines(found, sample.path.stem):
            lines[_file_name(names[index])].append(line)
    for name in dict.fromkeys(map(_file_name, names)):
        write_text(folder / f"{prefix}{name}.txt", "".join(lines[name]))
    print(f"Saved {folder / prefix}*.txt")


def _file_name(name: str) -> str:
    return re.sub(r'[/\\:*?"<>|]', "_", name)


def calc_anchors(arguments: argparse.Namespace) -> None:
    if not (arguments.width and arguments.height):
        raise DarknetError("give the network's input size with -width and -height")
    data = read_data(arguments.data)
    names = data.names("names", "labels")
    boxes = np.concatenate([sample.boxes for sample in _read(data, names, "train").samples])
    sizes = boxes[:, 3:] * (arguments.width, arguments.height)
    anchors, overlap = find_anchors(sizes, arguments.num_of_clusters, arguments.srand or 0)
    text = ", ".join(f"{width:3.0f},{height:3.0f}" for width, height in np.maximum(anchors, 1))
    counters = ", ".join(map(str, np.bincount(boxes[:, 0].astype(int), minlength=len(names))))
    write_text("anchors.txt", text + "\n")
    write_text("counters_per_class.txt", f"counters_per_class = {counters}\n")
    print(f"counters_per_class = {counters}\n avg IoU = {100 * overlap:.2f} %")
    print(f"Saving anchors to the file: anchors.txt\nanchors = {text}")
