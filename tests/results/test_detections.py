import json

import numpy as np
import pytest
from PIL import Image

import jdarknet as jd

FOUND = jd.Detections(
    np.float32([[10, 20, 40, 20], [-10, 0, 30, 60], [150, 80, 100, 10]]),
    np.float32([0.9, 0.5, 0.25]),
    np.array([1, 0, 1]),
    (100, 200),
    ('a "cat"', "dog"),
)


def test_box_forms():
    first = FOUND[:1]
    assert first.xyxy.tolist() == [[10, 20, 50, 40]]
    assert first.xywh.tolist() == [[30, 30, 40, 20]]
    np.testing.assert_allclose(first.relative, [[0.15, 0.3, 0.2, 0.2]])
    np.testing.assert_allclose(first.relative_xyxy, [[0.05, 0.2, 0.25, 0.4]])
    assert FOUND.clipped().xyxy.tolist() == [[10, 20, 50, 40], [0, 0, 20, 60], [150, 80, 200, 90]]


def test_it_is_a_sequence_of_rows():
    assert len(FOUND) == 3
    assert FOUND[-1] == FOUND[np.int64(2)] == list(FOUND)[2] == ("dog", 1, 0.25, (150, 80, 250, 90))
    assert FOUND[FOUND.scores > 0.4].names == FOUND[[0, 1]].names == FOUND[:2].names == ["dog", 'a "cat"']
    assert "dog 0.90 at [10, 20, 50, 40]" in repr(FOUND)
    with pytest.raises(IndexError):
        FOUND[3]


def test_nothing_found_is_false_and_has_every_form():
    nothing = FOUND[[]]
    assert not nothing
    assert nothing.xyxy.shape == nothing.relative.shape == (0, 4)
    assert (nothing.names, nothing.to_json()) == ([], "[]")
    assert not nothing.draw(np.zeros((100, 200, 3), np.uint8)).any()


def test_json():
    assert json.loads(FOUND.to_json())[1] == {"name": 'a "cat"', "class_id": 0, "score": 0.5, "xyxy": [-10, 0, 20, 60]}


def test_a_picture_of_any_kind_of_image():
    rgb = np.tile(np.uint8([10, 20, 30]), (100, 200, 1))
    expected = FOUND.draw(rgb)
    assert expected[39, 30].tolist() != expected[99, 0].tolist() == rgb[39, 30].tolist() == [10, 20, 30]
    for picture in (
        FOUND.picture(rgb / 255),
        FOUND.picture(Image.fromarray(rgb)),
        FOUND.picture(rgb[..., ::-1], bgr=True),
    ):
        np.testing.assert_array_equal(picture, expected)
    with pytest.raises(ValueError, match="give the image"):
        FOUND.picture()
    with pytest.raises(ValueError, match=r"\(100, 200\), not \(50, 200\)"):
        FOUND.draw(rgb[:50])
