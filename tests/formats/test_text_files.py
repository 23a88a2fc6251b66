"""Files as people save and type them."""

import pytest

import jdarknet as jd
from jdarknet.formats.datafile import read_data, read_names
from jdarknet.formats.labels import read_darknet_labels
from tests.projects import DETECTOR, lines

CLEAN = lines(DETECTOR)
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "trailing blanks": lambda text: text.replace("\n", " \t\n"),
    "no final newline": lambda text: text.rstrip("\n"),
}
TYPED = {
    "comments": lambda text: text.replace("\n", " # größer\n"),
    "tight comments": lambda text: text.replace("\n", "#note\n"),
    "spaces and tabs": lambda text: text.replace("=", "\t= ").replace(",", " , "),
    "exponent": lambda text: text.replace("0.001", "1e-3"),
    "leading point": lambda text: text.replace("0.001", ".001"),
    "trailing comma": lambda text: text.replace("12,12", "12,12,"),
}


def written(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("name", SAVED | TYPED)
def test_cfg_variants(tmp_path, name):
    changed = (SAVED | TYPED)[name](CLEAN)
    assert changed != CLEAN
    assert jd.load_cfg(written(tmp_path / "a.cfg", changed)) == jd.load_cfg(written(tmp_path / "b.cfg", CLEAN))


@pytest.mark.parametrize("name", SAVED)
def test_other_text_files(tmp_path, name):
    path, change = tmp_path / "file", SAVED[name]
    assert read_names(written(path, change("hot dog\ncafé\n"))) == ["hot dog", "café"]
    (box,) = read_darknet_labels(written(path, change("1\t.5 .5  2e-1 0.2\n")), []).boxes
    assert (box.kind, box.place) == (1, (0.5, 0.5, 0.2, 0.2))
    data = read_data(written(path, change("classes= 2# two\nbackup = run#1/a  # here\n")))
    assert (data.count("classes"), data.text("backup", "")) == (2, "run#1/a")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_normalize", "batch_normalise", r":15: .*did you mean batch_normalize"),
        ("[yolo]", "[yollo]", r":20: unknown section .*\[yolo\]"),
        ("leaky", "sigmoid", r":16: unknown activation .*logistic"),
        ("0.001", "0,001", r":7: .*with a point"),
        ("[net]", "<!DOCTYPE html>", r":1: .*HTML"),
        ("[net]", "classes = 3", r":1: .*\.data file"),
        ("classes=3", "classes=5", r":18: .*use filters=20"),
        ("pad=1", "pad=1\nnumload=1", r":15: numload=1: .*not supported"),
        ("size=3", "size=0", r":12: size must be at least 1"),
        ("size=3", "size=2.5", r":12: .*whole number"),
        ("size=3", "size", r":12: expected key=value"),
        ("num=2", "num=3", r":21: anchors has 4 numbers"),
        ("[yolo]", "[route]\nlayers=2\n[yolo]", r":21: layer 2 refers to layer 2"),
        ("filters=4", "filters=2000000000", r":10: .*limit"),
        ("width=32", "width=2000000000", r":1: .*limit"),
        ("leaky", "le\0aky", r":16: not UTF-8"),
    ],
)
def test_faults_name_the_line_and_cause(tmp_path, old, new, message):
    with pytest.raises(jd.DarknetError, match=rf"a\.cfg{message}"):
        jd.load_cfg(written(tmp_path / "a.cfg", CLEAN.replace(old, new)))


def test_a_size_that_breaks_a_route_names_one_that_works(cfg):
    with pytest.raises(jd.DarknetError, match=r"net.cfg:10: .*width=416 and height=96 would work"):
        cfg("[net] width=420 height=96 channels=1 [empty] [maxpool] stride=32 [upsample] stride=32 [route] layers=0,-1")


@pytest.mark.parametrize("line", ["max_epochs=300", "batch=9"])
def test_idle_and_repeated_keys_warn_once(tmp_path, line):
    with pytest.warns(jd.DarknetWarning, match=r"a\.cfg:3: ") as warnings:
        net = jd.load_cfg(written(tmp_path / "a.cfg", CLEAN.replace("batch=4\n", f"batch=4\n{line}\n")))
    assert len(warnings) == 1
    assert net.settings.batch == 4


def test_data_file_faults(tmp_path):
    with pytest.raises(jd.DarknetError, match=":1: this is a cfg"):
        read_data(written(tmp_path / "a.data", CLEAN))
    with pytest.raises(jd.DarknetError, match=r":1: .*did you mean valid"):
        read_data(written(tmp_path / "a.data", "vallid = a.txt"))


def test_size_limits(tmp_path):
    with pytest.raises(jd.DarknetError, match="larger than the limit"):
        jd.load_cfg(written(tmp_path / "a.cfg", CLEAN + "#" * 2**20))
    with pytest.raises(jd.DarknetError, match="5,000 layers"):
        jd.load_cfg(written(tmp_path / "a.cfg", CLEAN + "[empty]\n" * 5000))
