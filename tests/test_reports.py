"""Inputs with the traits of public bug reports, as shared/inputs.py builds them, and what each must give."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import jdarknet as jd
from jdarknet.data.detection_folder import open_set
from jdarknet.results import captions

pytestmark = pytest.mark.filterwarnings("ignore::jdarknet.DarknetWarning")
DETECT, CHECK = "detect m.cfg m.weights", "check ds-training/ds.data ds-training/ds.cfg"
CLEAN = "Classes: RBC, WBC, Platelets\n8 images to train on, and 2 to validate"


@pytest.fixture(scope="module")
def inputs(shared):
    return runpy.run_path(str(shared / "inputs.py"))


@pytest.fixture(autouse=True)
def _built(request, inputs, tmp_path):
    """Each test is named after its input."""
    inputs["CASES"].get(request.node.originalname.removeprefix("test_"), lambda folder: None)(tmp_path)


def test_every_input_has_a_test(inputs):
    assert {f"test_{name}" for name in inputs["CASES"]} <= globals().keys()


def numbers(samples):
    return sorted(int(re.search(r"\d+$", sample.path.stem)[0]) for sample in samples)


def assert_true_boxes(inputs, count=10, atol=2e-6):
    opened, photos = open_set(Path("ds")), inputs["photos"](count)
    for sample in opened.train + opened.valid:
        by_name = [rows for path, rows in photos if path.name == sample.path.name]
        rows = np.array(by_name[0] if by_name else photos[numbers([sample])[0]][1])
        assert [opened.names[int(k)] for k in sample.boxes[:, 0]] == [inputs["NAMES"][int(k)] for k in rows[:, 0]]
        np.testing.assert_allclose(sample.boxes[:, 1:], rows[:, 1:], atol=atol)
    return opened


def found(jdarknet, image):
    return re.findall(r"^.*%\t.*$", jdarknet(f"{DETECT} -ext_output", image), re.M)


def test_capitalised_folders(jdarknet, inputs):
    assert CLEAN in jdarknet("new ds")
    assert_true_boxes(inputs)


def test_colab_escaped_space(jdarknet):
    jdarknet("detector train obj.data net.cfg")
    assert Path("drive/My Drive/yolo/backup/net_final.weights").is_file()
    assert not Path("drive/My").exists()


def test_crowd_masks(jdarknet):
    assert f"{181 - 39} crowd box(es) are left out" in jdarknet("new ds")
    assert "6 image(s) have only crowd boxes, and are left out" in jdarknet(CHECK)


def test_cvat_project_splits(jdarknet, inputs):
    assert "10 images to train on, and 5 to validate" in jdarknet("new ds")
    opened = assert_true_boxes(inputs, 20)
    assert (numbers(opened.train), numbers(opened.valid)) == (list(range(10)), list(range(10, 15)))


def test_cvat_yolo(jdarknet, inputs):
    assert CLEAN in jdarknet("new ds")
    assert "No problems" in jdarknet("check ds/obj.data net.cfg")
    assert_true_boxes(inputs)


def test_data_yaml_names(jdarknet, inputs):
    assert CLEAN in jdarknet("new ds")
    assert CLEAN in jdarknet("new ds -names ds/data.yaml -out o2")
    assert numbers(assert_true_boxes(inputs).valid) == [8, 9]


def test_duplicate_stems(jdarknet):
    assert "ds/p0.jpg and ds/p0.png share the labels in ds/p0.txt" in jdarknet("new ds", status=1)


def test_exif_size_mismatch(jdarknet, inputs):
    assert "warning" not in jdarknet("new ds") + jdarknet(CHECK)
    assert_true_boxes(inputs, atol=1.6 / 480)  # the XML has whole pixels, counted from 0


def test_exif_txt_unreported(jdarknet):
    assert "10 image(s) have an EXIF rotation and are read upright" in jdarknet("new ds")
    assert "8 image(s) have an EXIF rotation" in jdarknet(CHECK)


def test_jpeg_no_end(jdarknet, inputs):
    assert len(clean := found(jdarknet, inputs["street"]())) == 7
    assert found(jdarknet, "a.jpg") == clean


def test_mac_names_twin(jdarknet):
    assert CLEAN in (output := jdarknet("new ds"))
    assert "warning" not in output


def test_non_latin_caption(jdarknet):
    """With a font that has the letters they are drawn; without one, the class number is, with a warning."""
    output, drawn = jdarknet(f"{DETECT} a.jpg"), captions.caption("限速50", 0, "", 20)
    is_number = np.array_equal(drawn, captions.caption("class 0", 0, "", 20))
    assert is_number == ("drawn as `class 0`" in output)
    assert "限速50: 98%" in output
    assert drawn.shape[1] > captions.caption("50", 0, "", 20).shape[1] + 30


def test_polygon_rows(jdarknet):
    assert CLEAN in jdarknet("new ds")
    opened = open_set(Path("ds"))
    (sample,) = (sample for sample in opened.train + opened.valid if sample.path.stem == "p3")
    np.testing.assert_allclose(sample.boxes[-1], [1, 0.315, 0.33, 0.27, 0.3], atol=1e-6)


def test_roboflow_coco(jdarknet, inputs):
    assert CLEAN in jdarknet("new ds")
    assert jdarknet("check obj.data net.cfg") == "No problems with obj.data and net.cfg\n"
    assert [sample.path.parent.name for sample in assert_true_boxes(inputs).valid] == ["valid"] * 2


def test_sixteen_bit(jdarknet):
    clean = found(jdarknet, "grey8.png")
    assert [line.split(":")[0] for line in clean] == ["person"] * 5
    for name in "full16.png", "twelve.png", "raw14.tiff":
        assert found(jdarknet, name) == clean
    assert "are scaled to fill it" in jdarknet("new ds")


def test_utf16_stdin(jdarknet):
    assert "standard input:1: not UTF-8" in jdarknet(DETECT, stdin=Path("paths.txt").read_bytes(), status=1)


def test_valid_copy_of_train(jdarknet):
    assert CLEAN in (output := jdarknet("new ds"))
    assert "has the same images as its training split" in output


def test_video_stops_early(jdarknet):
    assert "1 damaged frame(s)" in jdarknet("detector demo m.data m.cfg m.weights clip.avi -json_file_output r.json")
    assert len(json.loads(Path("r.json").read_text())) == 39


def test_voc_imagesets(jdarknet, inputs):
    assert "6 images to train on, and 4 to validate" in jdarknet("new ds")
    assert numbers(assert_true_boxes(inputs, atol=1.6 / 480).valid) == [6, 7, 8, 9]


def test_weights_32bit(jdarknet, shared):
    ours = found(jdarknet, "a.jpg")
    assert jd.images_seen(jd.load("m.cfg", "m.weights")[2]) == 6400
    Path("m.weights").write_bytes((shared / "models/yolo-fastest-1.1/yolo-fastest-1.1.weights").read_bytes())
    assert len(ours) == 7
    assert ours == found(jdarknet, "a.jpg")


def test_weights_zero_tail(jdarknet):
    assert "are all zero, as in a damaged download" in jdarknet(f"{DETECT} a.jpg", status=1)
    with pytest.warns(jd.DarknetWarning, match="are all zero"):
        jd.load("m.cfg", "m.weights")


def test_coco_categories_in_capitals_and_another_order(jdarknet, inputs, shared, tmp_path):
    inputs["model"](tmp_path)
    coco = shared / "datasets/coco50"
    document = json.loads((coco / "instances_val2017.json").read_text())
    ids = {each["id"]: id_ for id_, each in enumerate(sorted(document["categories"], key=lambda each: each["name"]))}
    document["categories"] = [{"id": ids[each["id"]], "name": each["name"].title()} for each in document["categories"]]
    for entry in document["annotations"]:
        entry["category_id"] = ids[entry["category_id"]]
    Path("a.json").write_text(json.dumps(document))
    Path("images").symlink_to(coco / "images")
    Path("m.data").write_text("names = coco.names\nvalid = a.json\n")
    output = jdarknet("detector map m.data m.cfg m.weights")
    assert float(output.split("(mAP@0.50) = ")[1][:8]) == pytest.approx(0.183047, abs=0.001)
