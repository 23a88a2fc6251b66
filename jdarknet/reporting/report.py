"""Writing a report."""

import json
from pathlib import Path
from typing import Any

from jdarknet.data.classification_set import ClassificationSet
from jdarknet.data.detection_set import DetectionSet
from jdarknet.data.pictures import write_picture
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, write_text
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.reporting import charts, classification, detection
from jdarknet.reporting.findings import Findings
from jdarknet.tasks import classify, metrics
from jdarknet.tasks.datasets import Dataset
from jdarknet.tasks.task import task_of

DOCUMENT, PICTURES = "report.json", ("curves.png", "confusion.png", "worst.jpg", "doubtful.jpg")


def write_report(findings: Findings, folder: Path) -> dict[str, Any]:
    document = findings.document()
    write_text(folder / DOCUMENT, json.dumps(document, indent=2) + "\n")
    charts.draw_curves(findings, folder / "curves.png")
    charts.draw_confusion(findings, folder / "confusion.png")
    for name, sheet in findings.sheets.items():
        write_picture(folder / name, sheet)
    return document


def report(
    net: Network, params: Params, state: State, data: Dataset, folder: PathLike, *, iou_thresh: float = 0.5
) -> dict[str, Any]:
    """Shows where a detector or a classifier fails on the validation split.

    Args:
        net: the network.
        params: from `load` or a run.
        state: likewise.
        data: from `open_dataset`.
        folder: gets report.json, curves.png, confusion.png, worst.jpg and, for a detector, doubtful.jpg.
        iou_thresh: the overlap that counts as a detector's hit.

    Returns:
        What report.json holds: the scores, a suggested threshold, each class's figures, and the worst images.

    Example:
        >>> data = jd.open_dataset(net, "jdarknet-demo/shapes.data", splits=["valid"])
        >>> figures = jd.report(net, params, state, data, "report")
        >>> [each["name"] for each in figures["classes"]], figures["map"] > 0.9
        (['disc', 'square', 'triangle'], True)
    """
    task_of(net).require(net, data.valid)
    match data.valid:
        case DetectionSet() as images:
            found = metrics.detections(net, params, state, images)
            _, findings = detection.examine(found, images.samples, data.names, iou_thresh)
        case ClassificationSet() as images:
            findings = classification.examine(classify.probabilities(net, params, state, images), images, data.names)
        case _:
            raise DarknetError("a report is of a detector or a classifier, and this is a text model")
    return write_report(findings, Path(folder))
