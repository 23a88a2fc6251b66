"""Whatever the bytes, a reader gives a result or a DarknetError."""

import contextlib
import gzip
import json
import random
import re
from pathlib import Path

import pytest

import jdarknet as jd
from jdarknet.formats.annotations import read_coco, read_cvat
from jdarknet.formats.datafile import read_data
from jdarknet.formats.idx import read_idx
from jdarknet.formats.labels import read_darknet_labels, read_voc_labels
from jdarknet.formats.tree import Tree
from jdarknet.formats.ultralytics import read_data_yaml
from jdarknet.network.loading import load_on_host

REFERENCE = Path(__file__).parents[1] / "reference"
CFGS = [path.read_bytes() for path in sorted(REFERENCE.glob("*/*/net.cfg"))]
VOC = (
    b"<a><size><width>9</width><height>8</height></size><object><name>x</name><bndbox><xmin>1</xmin>"
    b"<ymin>2</ymin><xmax>4</xmax><ymax>5</ymax></bndbox></object></a>"
)
CVAT = (
    b'<annotations><image name="a" width="9" height="8"><box label="x" xtl="1" ytl="2" xbr="4" ybr="5" rotation="9"/>'
    b'<polygon label="x" points="1,2;3,4;5,1"/><ellipse label="x" cx="4" cy="4" rx="2" ry="1"/></image></annotations>'
)
COCO = {"images": [{"id": 1, "file_name": "a", "width": 9, "height": 8}], "categories": [{"id": 2, "name": "x"}]}
COCO["annotations"] = [{"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4]}]
WORDS = [
    b"0",
    b"-1",
    b"1",
    b"2",
    b"7",
    b"-9",
    b"255",
    b"1e9",
    b"1e999",
    b"9" * 30,
    b"nan",
    b"",
    b"0.5",
    b"1,2",
    b"null",
    b"[]",
    b"\xff",
]
READERS = {
    "cfg": (jd.load_cfg, CFGS),
    "data": (lambda path: read_data(path).names("names"), [b"classes = 2\nnames = file\n"]),
    "labels": (lambda path: read_darknet_labels(path, []), [b"0 .5 .5 .2 .2\n1 .1 .2 .3 .4 .5 .6\n"]),
    "voc": (read_voc_labels, [VOC]),
    "cvat": (read_cvat, [CVAT]),
    "yaml": (read_data_yaml, [b"train: [a, b]\nval: c\nnc: 2\nkpt_shape: [17, 3]\nnames:\n  0: x\n  1: y\n"]),
    "coco": (read_coco, [json.dumps(COCO).encode()]),
    "tree": (Tree.read, [b"a -1\nb 0\nc 0\n"]),
    "idx": (read_idx, [b"\0\0\x08\x02\0\0\0\x02\0\0\0\x02abcd", gzip.compress(b"\0\0\x08\x01\0\0\0\x01a")]),
    "weights": (
        lambda path: load_on_host(REFERENCE / "train/act_relu/net.cfg", path),
        [(REFERENCE / "train/act_relu/net.weights").read_bytes()],
    ),
}


def mutated(data, rng):
    for _ in range(rng.randint(0, 3)):
        at, numbers = rng.randint(0, len(data)), list(re.finditer(rb"-?[0-9.]+", data))
        if numbers and rng.random() < 0.6:
            number = rng.choice(numbers)
            data = data[: number.start()] + rng.choice(WORDS) + data[number.end() :]
        else:
            data = rng.choice(
                [
                    data[:at],
                    data[:at] + rng.randbytes(3) + data[at + 3 :],
                    data[:at] + data[rng.randint(0, len(data)) :],
                ]
            )
    return data


@pytest.mark.filterwarnings("ignore::jdarknet.DarknetWarning")
@pytest.mark.parametrize("name", READERS)
def test_reader(name, tmp_path):
    (read, samples), rng, path, results = READERS[name], random.Random(0), tmp_path / "file", 0
    for _ in range(rounds := 3000 if name == "cfg" else 500):
        path.write_bytes(mutated(rng.choice(samples), rng))
        with contextlib.suppress(jd.DarknetError):
            read(path)
            results += 1
    assert 0 < results < rounds
