import cv2
import numpy as np
import pytest
from PIL import Image

import jdarknet as jd
from jdarknet.data.images import SUFFIXES, ImageCache, read_header, read_image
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


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif"])
def test_the_header_and_the_pixels_are_turned_alike(tmp_path, suffix):
    upright, exif = np.kron(GREY, np.ones((8, 8), np.uint8)), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert read_header(path) == ((48, 32), 6)
    np.testing.assert_allclose(read_image(path, 1)[4::8, 4::8, 0], GREY, atol=4)


@pytest.mark.parametrize("suffix", sorted(SUFFIXES))
def test_every_suffix_can_be_read(tmp_path, suffix):
    aliases = {".jfif": ".jpg", ".mpo": ".jpg", ".apng": ".png", ".pxm": ".pgm"}
    is_float, white = suffix in (".pfm", ".hdr", ".pic"), np.full((64, 48, 3), 255, np.uint8)
    image = white[..., 0] if suffix in (".pbm", ".pgm", ".pxm") else np.float32(white / 255) if is_float else white
    (path := tmp_path / f"a{suffix}").write_bytes(cv2.imencode(aliases.get(suffix, suffix), image)[1])
    if suffix == ".gif":  # OpenCV's encoder has no white
        Image.fromarray(white).save(path)
    assert read_header(path).size == (48, 64)
    np.testing.assert_allclose(read_image(path), white, atol=2)


def test_an_orientation_in_xmp_alone_turns_nothing(tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "a.jpg", xmp=b'<rdf:Description tiff:Orientation="6"/>')
    assert read_header(path) == ((6, 4), 1)
    assert read_image(path).shape == RGB.shape


def test_a_dark_image_that_was_widened_from_8_bits_stays_dark(tmp_path):
    cv2.imwrite(str(path := tmp_path / "a.tiff"), (RGB // 16).astype(np.uint16)[..., ::-1] * 257)
    np.testing.assert_array_equal(read_image(path), RGB // 16)


LEVELS = np.tile(np.arange(256, dtype=np.uint8), (64, 1))


@pytest.mark.parametrize(
    "deep",
    [
        *(LEVELS.astype(np.uint16) << shift for shift in (0, 2, 4, 6)),
        LEVELS.astype(np.uint16) * 2 + 7200,
        LEVELS.astype(np.uint16) * 8 + 29_000,
        LEVELS.astype(np.int16) * 3 - 500,
        LEVELS.astype(np.float32) / 4 + 273,
    ],
    ids=["8", "10", "12", "14", "raw counts", "centikelvin", "signed", "kelvin"],
)
def test_deep_images_keep_their_contrast(tmp_path, deep):
    cv2.imwrite(str(path := tmp_path / "a.tiff"), deep)
    with pytest.warns(jd.DarknetWarning, match="scaled to fill it"):
        np.testing.assert_array_equal(read_image(path, 1)[..., 0], LEVELS)


@pytest.mark.filterwarnings("ignore::jdarknet.DarknetWarning")
@pytest.mark.parametrize(("gain", "offset"), [(2, 7200), (16, 0)])
def test_dead_pixels_borders_and_burnt_in_text_do_not_set_the_range(tmp_path, gain, offset):
    deep = LEVELS.astype(np.uint16) * gain + offset
    deep[0, :128], deep[0, 128:] = 0, 65535
    cv2.imwrite(str(path := tmp_path / "a.png"), deep)
    np.testing.assert_array_equal(read_image(path, 1)[1:, :, 0], LEVELS[1:])


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, progressive):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg", progressive=progressive)
    whole, data = read_image(path), path.read_bytes()
    path.write_bytes(data[:-2])
    np.testing.assert_array_equal(read_image(path), whole)
    for size in range(700, len(data) - 40, 97):
        path.write_bytes(data[:size])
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
