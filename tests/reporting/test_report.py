import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jdarknet as jd
from jdarknet.data.classification_set import ClassificationSet
from jdarknet.data.detection_set import Sample
from jdarknet.reporting import classification, detection
from jdarknet.reporting.report import write_report
from jdarknet.reporting.sheets import GREEN, RED, YELLOW

NAMES = ["cat", "$dog_", "限速", "never"]


def square(place):
    return [20 * place + 2, 40, 16, 16]


def label(kind, place):
    return [kind, 0.2 * place + 0.1, 0.48, 0.16, 0.16]


@pytest.fixture
def examined(tmp_path):
    """The first image has a hit, its double, a confusion, a miss and a false alarm. The second has a hit, and noise."""
    Image.new("RGB", (100, 100)).save(tmp_path / "a.png")
    Image.new("RGB", (100, 100)).save(tmp_path / "b.png")
    samples = [
        Sample(tmp_path / "a.png", np.float32([label(0, 0), label(0, 1), label(1, 2)]), 1),
        Sample(tmp_path / "b.png", np.float32([label(1, 0)]), 2),
    ]
    rows = [(0, 0, 0.9), (2, 4, 0.85), (0, 0, 0.8), (1, 1, 0.7)], [(1, 0, 0.605), (1, 3, 0.205), (1, 4, 0.01)]
    found = []
    for each in rows:
        classes, places, scores = zip(*each)
        found.append(
            jd.Detections(np.float32(list(map(square, places))), np.float32(scores), np.array(classes), (100, 100))
        )
    return detection.examine(found, samples, NAMES)[1]


@pytest.mark.filterwarnings("ignore:no installed font")
def test_a_detectors_figures(examined, tmp_path):
    document = write_report(examined, tmp_path / "report")
    assert json.loads((tmp_path / "report/report.json").read_text()) == document
    assert document["suggested_thresh"] == 0.41  # F1 is 4/9 from 0.21 to 0.60, and at most 2/5 elsewhere
    assert (document["precision"], document["recall"], document["f1"]) == (0.4, 0.5, 0.444444)
    assert {(each["true"], each["predicted"]): each["count"] for each in document["confusion"]} == {
        ("cat", "cat"): 1,
        ("$dog_", "$dog_"): 1,
        ("cat", "$dog_"): 1,
        ("$dog_", None): 1,
        (None, "cat"): 1,
        (None, "限速"): 1,
    }
    assert [each["average_precision"] for each in document["classes"]] == [0.5, 0.25, 0, 0]
    assert document["worst"] == [{"image": str(tmp_path / "a.png"), "missed": 2, "false": 3}]
    assert examined.curves.precisions[1].tolist() == [0.5] * 51 + [0] * 50
    assert examined.curves.above.predictions[1, [0, 1, 20, 21, 60, 61, 70]].tolist() == [4, 3, 3, 2, 2, 1, 0]


@pytest.mark.filterwarnings("ignore:no installed font")
def test_the_sheet_shows_each_outcome_in_its_place(examined):
    row = examined.sheets["worst.jpg"][25 + 320, 3:643]  # below the legend, across the boxes
    colours = [{tuple(pixel) for pixel in part} & {GREEN, RED, YELLOW} for part in np.split(row, 5)]
    assert colours[1:] == [{RED}, {YELLOW}, set(), {RED}]


def test_a_classifiers_figures(tmp_path):
    scores = np.float32([[0.9, 0.1], [0.3, 0.7], [0.2, 0.8], [0.4, 0.6], [0.95, 0.05]])
    examples = ClassificationSet(np.zeros((5, 8, 8), np.uint8), np.array([0, 0, 1, 1, 1]))
    document = write_report(classification.examine(scores, examples, ["a", "b"]), tmp_path)
    assert document["accuracy"] == 0.6
    assert [(each["precision"], each["recall"]) for each in document["classes"]] == [(0.5, 0.5), (0.666667, 0.666667)]
    assert [(each["image"], each["predicted"]) for each in document["worst"]] == [("image 4", "a"), ("image 1", "b")]
    assert document["classes"][0]["average_precision"] == 0.5  # hits at the second and the fourth place


def test_a_report_of_nothing(tmp_path):
    nothing = jd.Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), (9, 9))
    _, findings = detection.examine([nothing], [Sample(tmp_path / "a.png", np.zeros((0, 5)), 1)], ["a"])
    assert write_report(findings, tmp_path)["worst"] == []


def test_the_command_prints_the_same_and_replaces_only_its_own(project, jdarknet):
    command = "detector map det.data det.cfg det.weights"
    printed = jdarknet(command)
    assert jdarknet(f"{command} -report r").startswith(printed)
    document = json.loads(Path("r/report.json").read_text())
    assert f"(mAP@0.50) = {document['map']:f}" in printed
    again = jdarknet(f"{command} -report r -thresh {document['suggested_thresh']}")
    assert f"TP = {document['hits']}, FP = {document['predictions'] - document['hits']}," in again
    for name in "worst.jpg", "report.json":
        Path("r", name).rename("kept")
        Path("r", name).write_text("{}")
        assert f"would overwrite r/{name}" in jdarknet(f"{command} -report r", status=1)
        Path("kept").replace(Path("r", name))
