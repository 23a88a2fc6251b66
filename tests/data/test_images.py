import numpy as np
import pytest
from PIL import Image

import jdarknet as jd
from jdarknet.data.images import ImageCache, read_image
from jdarknet.data.resizing import fit, resize

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
RGB = np.dstack([GREY, GREY // 2, 255 - GREY])
PALETTED = Image.fromarray(GREY // 10)
PALETTED.putpalette(RGB.tobytes())


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(GREY), np.dstack([GREY] * 3)),
        (Image.fromarray(np.dstack([RGB, GREY])), RGB),
        (PALETTED, RGB),
        (Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
    ],
    ids=["grey", "rgba", "palette", "16-bit"],
)
def test_modes(tmp_path, image, expected):
    image.save(tmp_path / "é a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "é a.png"), expected)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_exif_rotation_for_every_channel_count(tmp_path, channels):
    exif, upright = Image.Exif(), np.dstack([RGB, GREY])
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    expected = (RGB @ [0.299, 0.587, 0.114])[..., None] if channels == 1 else upright[..., :channels]
    np.testing.assert_allclose(read_image(tmp_path / "a.png", channels), expected, atol=0.6)


def test_a_cut_jpeg_is_refused(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(jd.DarknetError, match="cannot be read"):
        read_image(path)


def test_resize_aligns_the_corners():
    np.testing.assert_allclose(
        resize(np.float32([[[0], [1]], [[2], [3]]]), (3, 5))[..., 0], np.add.outer([0, 1, 2], np.arange(5) / 4)
    )


def test_letterbox_and_crop():
    boxed = fit(RGB, (6, 6), "letterbox")
    np.testing.assert_allclose(
        boxed.pixels, np.pad(RGB / 255, [(1, 1), (0, 0), (0, 0)], constant_values=0.5), atol=1e-6
    )
    np.testing.assert_allclose(fit(RGB, (4, 4), "crop").pixels, RGB[:, 1:5] / 255, atol=1e-6)


def test_cache_stops_at_its_cap(tmp_path):
    cache, paths = ImageCache(3, capacity=RGB.nbytes + 10), [tmp_path / "a.png", tmp_path / "b.png"]
    for path in paths:
        Image.fromarray(RGB).save(path)
    assert [cache[path] is cache[path] for path in paths] == [True, False]
