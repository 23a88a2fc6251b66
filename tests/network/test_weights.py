"""Weights files that are damaged, or for something else."""

import struct
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest

import jdarknet as jd

pytestmark = pytest.mark.usefixtures("project")
MODEL = "det.data det.cfg det.weights"


def spoil(place, value):
    """The file has 4 biases, 4 scales, 4 means, 4 variances and 108 weights; then 16 biases and 64 weights."""
    data = Path("det.weights").read_bytes()
    floats = np.frombuffer(data, "<f4", offset=20).copy()
    floats[place] = value
    Path("det.weights").write_bytes(data[:20] + floats.tobytes())


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (13, -0.5, "from 000_convolutional on, have negative variances"),
        (13, np.nan, "not finite"),
        (200, np.inf, "from 001_convolutional on, hold numbers that are not finite"),
        (slice(0, None), 0, "are all zero"),
    ],
)
def test_commands_refuse_damage_and_python_is_warned(jdarknet, place, value, message):
    spoil(place, value)
    for command in "test", "map", "train":
        assert message in jdarknet(f"detector {command} {MODEL}", status=1)
    with pytest.warns(jd.DarknetWarning, match=message):
        jd.load("det.cfg", "det.weights")


def test_the_whole_layers_of_a_damaged_file_can_be_kept(jdarknet):
    spoil(200, np.nan)
    jdarknet("partial det.cfg det.weights a.conv 1")
    assert Path("a.conv").read_bytes() == Path("det.weights").read_bytes()[: 20 + 4 * 124]
    assert "not finite" in jdarknet("partial det.cfg det.weights b.conv 2", status=1)


def test_zeros_in_the_last_layer_alone_give_a_warning(cfg, tmp_path):
    net = cfg("[net] inputs=100 [connected] output=4")
    jd.save_weights(net, *jd.init(net, jax.random.key(0)), path := tmp_path / "a.weights")
    path.write_bytes(path.read_bytes()[:-1200] + bytes(1200))
    with pytest.warns(jd.DarknetWarning, match="its last 300 numbers are zero"):
        jd.load(tmp_path / "net.cfg", path)


@pytest.mark.parametrize("command", ["detector test", "detector train"])
def test_a_huge_wrong_file_is_refused_unread(jdarknet, command):
    with Path("det.weights").open("rb+") as file:
        file.truncate(3 << 30)
    tracemalloc.start()
    output = jdarknet(f"{command} {MODEL}", status=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "has 3,221,225,472 bytes" in output
    assert peak < 200 << 20


def test_a_32_bit_header_is_told_from_a_file_that_lacks_four_bytes(jdarknet):
    spoil(0, 0.25)
    data = Path("det.weights").read_bytes()
    Path("narrow").write_bytes(struct.pack("<4i", 0, 2, 0, 64) + data[20 : 20 + 4 * 124])
    params, state, filled = jd.load_backbone(jd.load_cfg("det.cfg"), "narrow", jax.random.key(0))
    assert (filled, jd.images_seen(state), params["000_convolutional"]["biases"][0]) == ([0], 64, 0.25)
    Path("det.weights").write_bytes(data[:-4])
    assert "cut short" in jdarknet(f"detector test {MODEL}", status=1)
