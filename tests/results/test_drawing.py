import numpy as np
import pytest

import jdarknet as jd
from jdarknet.results import captions


def test_a_box_is_drawn_on_its_edges():
    found = jd.Detections(np.float32([[10, 40, 70, 30]]), np.ones(1), np.zeros(1, int), (100, 120))
    drawn = found.draw(np.zeros((100, 120, 3), np.uint8)).any(2)
    expected = np.zeros((100, 120), bool)
    expected[40:70, 10:80], expected[41:69, 11:79] = True, False
    assert np.array_equal(drawn[40:], expected[40:])
    assert drawn[30:40, 10:20].any()


def test_names_in_other_scripts_keep_their_letters():
    names = "кот-а", "пёс-б", "γάτα", "café", "cafe", "-"
    assert len({captions.caption(name, 0, "", 20).tobytes() for name in names}) == len(names)


def test_a_name_that_no_font_has_gives_way_to_its_number():
    with pytest.warns(jd.DarknetWarning, match="drawn as `class 7`"):
        ink = captions.caption("\U0010fff0-1", 7, "", 20)
    np.testing.assert_array_equal(ink, captions.caption("class 7", 7, "", 20))
