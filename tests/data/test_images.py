import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

import jdarknet as jd
from jdarknet.data.images import SUFFIXES, checksum, read_header, read_image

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


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, options):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg", **options)
    whole, data = read_image(path), path.read_bytes()
    path.write_bytes(data[:-2])
    np.testing.assert_array_equal(read_image(path), whole)
    restarts = [at for at in range(700, len(data)) if data[at : at + 2] == b"\xff\xd3"]
    for size in *range(700, len(data) - 40, 97), *restarts:
        path.write_bytes(data[:size])
        with pytest.raises(jd.DarknetError, match="cannot be read"):
            read_image(path)
        with pytest.raises(jd.DarknetError, match="cannot be read"):
            checksum(path)


COLOUR_LEVELS = np.dstack([LEVELS, LEVELS[:, ::-1], np.roll(LEVELS, 99, 1)])
TWELVE_BITS = COLOUR_LEVELS.astype(np.uint16) * 16


@pytest.mark.filterwarnings("ignore::jdarknet.DarknetWarning")
@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("png", []),
        ("tiff", []),
        ("ppm", []),
        ("ppm", [cv2.IMWRITE_PXM_BINARY, 0]),
        ("jp2", [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000]),
    ],
)
def test_deep_colour_keeps_its_low_bits(tmp_path, suffix, options):
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), TWELVE_BITS[..., ::-1], options)
    np.testing.assert_array_equal(read_image(path), COLOUR_LEVELS)


@pytest.mark.filterwarnings("ignore::jdarknet.DarknetWarning")
@pytest.mark.parametrize("deep", [TWELVE_BITS, COLOUR_LEVELS / 256, np.float32(COLOUR_LEVELS / 256)], ids="Hdf")
@pytest.mark.parametrize("layout", ["tiles", "big", "big-endian", "planes", "upside down"])
def test_deep_tiffs_in_any_layout(tmp_path, deep, layout):
    values, options = {
        "tiles": (deep, {"tile": (32, 32), "compression": "zlib"}),
        "big": (deep, {"bigtiff": True}),
        "big-endian": (deep, {"byteorder": ">"}),
        "planes": (deep.transpose(2, 0, 1), {"planarconfig": "separate"}),
        "upside down": (deep[::-1, ::-1], {"extratags": [(0x0112, 3, 1, 3)]}),
    }[layout]
    tifffile.imwrite(path := tmp_path / "a.tiff", values, photometric="rgb", **options)
    np.testing.assert_array_equal(read_image(path), COLOUR_LEVELS)


@pytest.mark.filterwarnings("ignore::jdarknet.DarknetWarning")
@pytest.mark.parametrize("deep", [(LEVELS - 128).view(np.int8), LEVELS.astype(np.uint32) << 24], ids=["int8", "uint32"])
def test_a_tiffs_integers_keep_their_sign(tmp_path, deep):
    tifffile.imwrite(path := tmp_path / "a.tiff", deep)
    np.testing.assert_array_equal(read_image(path, 1)[..., 0], LEVELS)


def test_what_is_transparent_keeps_its_colour_when_reduced(tmp_path):
    Image.new("RGBA", (8, 8), (10, 20, 30, 0)).save(path := tmp_path / "a.png")
    assert (read_image(path, 3, reduction=2) == [10, 20, 30]).all()


@pytest.mark.parametrize("segment", [b"\xe0\0\7JFIF\0", b"\xee\0\7Adobe", b"\xe2\0\x0eICC_PROFILE\0"])
def test_a_jpegs_broken_notes_are_skipped(tmp_path, segment):
    Image.fromarray(COLOUR_LEVELS).save(path := tmp_path / "a.jpg")
    expected, data = read_image(path), path.read_bytes()
    path.write_bytes(data[:2] + b"\xff" + segment + data[2:])
    np.testing.assert_array_equal(read_image(path), expected)
    assert read_header(path).size == (256, 64)


def test_a_png_may_hold_much_text(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("XML:com.adobe.xmp", "x" * (2 << 20), zip=True)
    Image.fromarray(RGB).save(path := tmp_path / "a.png", pnginfo=text)
    np.testing.assert_array_equal(read_image(path), RGB)


def test_a_cmyk_jpeg_reads_as_in_opencv(tmp_path):
    Image.fromarray(COLOUR_LEVELS).convert("CMYK").save(path := tmp_path / "a.jpg")
    np.testing.assert_allclose(read_image(path), cv2.imread(str(path))[..., ::-1], atol=2)


@pytest.mark.parametrize("reduction", [2, 8, 16])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_reduced_image_is_the_mean_of_each_block(tmp_path, suffix, reduction):
    exif, upright = Image.Exif(), np.add.outer(np.arange(64), np.arange(96)).astype(np.uint8)
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(path := tmp_path / f"a.{suffix}", exif=exif, quality=95)
    expected = upright.reshape(-1, reduction, 96 // reduction, reduction).mean((1, 3))
    np.testing.assert_allclose(read_image(path, 1, reduction)[..., 0], expected, atol=1.5)


def test_the_limit_on_pixels_is_ours_and_not_pillows(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5)
    Image.fromarray(RGB).save(path := tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(path), RGB)
    Image.fromarray(RGB).save(tiff := tmp_path / "a.tiff", compression="tiff_lzw")
    np.testing.assert_array_equal(read_image(tiff), RGB)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 1 << 15, (1 << 15) + 1) + data[24:29]
    path.write_bytes(data[:12] + header + zlib.crc32(header).to_bytes(4) + data[33:])
    with pytest.raises(jd.DarknetError, match="too large"):
        read_header(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "gif", "bmp", "ppm", "pam", "jp2", "ras", "avif"])
def test_damaged_files_raise_nothing_but_our_error(tmp_path, suffix):
    rng, path, refused = np.random.default_rng(0), tmp_path / f"a.{suffix}", 0
    deep = [TWELVE_BITS] * (suffix in ("png", "tiff", "ppm", "pam", "jp2"))
    for image in COLOUR_LEVELS, *deep:
        for _ in range(25):
            data = np.array(cv2.imencode(path.suffix, image)[1])
            data[rng.integers(-150, 150, 2) % len(data)] = rng.integers(0, 12, 2)
            path.write_bytes(data[: rng.choice([len(data), rng.integers(len(data))])].tobytes())
            try:
                assert read_image(path).shape[2] == 3
            except jd.DarknetError:
                refused += 1
    assert refused
