import contextlib
import functools
import http.server
import json
import resource
import signal
import struct
import subprocess
import sys
import threading
from fractions import Fraction
from pathlib import Path

import av
import cv2
import jax
import numpy as np
import pytest
from PIL import Image

import jdarknet as jd
from jdarknet.data import video
from tests.projects import DETECTOR, lines

pytestmark = pytest.mark.usefixtures("project")
DEMO = "detector demo det.data det.cfg det.weights"
COLOURS = np.uint8([[200, 30, 30], [30, 200, 30], [30, 30, 200], [128, 128, 128]])


def picture(index=0, size=(48, 64)):
    """Four coloured quarters, which move on with the index."""
    return cv2.resize(np.roll(COLOURS, index, 0).reshape(2, 2, 3), size[::-1], interpolation=cv2.INTER_NEAREST)


def record(path, times, codec="libx264", pixels="yuv420p", size=(48, 64), rotation=0, options=None):
    """`times` are in milliseconds."""
    with av.open(str(Path(path).absolute()), "w", container_options=options or {}) as container:
        stream = container.add_stream(codec, 25)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *size, pixels
        if not path.endswith(".avi"):
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(picture(index, size), "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def played(path):
    """The frames as OpenCV shows them."""
    capture, frames = cv2.VideoCapture(path), []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1])
    return frames


def frame_count(path="r.json"):
    return len(json.loads(Path(path).read_text()))


def test_detections_are_those_of_each_frame(jdarknet):
    record("a 12:30.mkv", range(0, 200, 40), "ffv1", "bgr0")
    jdarknet(f"{DEMO} -json_file_output r.json", "a 12:30.mkv")
    expected = jd.detector(*jd.load("det.cfg", "det.weights"))([picture(index) for index in range(5)])
    for frame, found in zip(json.loads(Path("r.json").read_text()), expected, strict=True):
        np.testing.assert_allclose([each["confidence"] for each in frame["objects"]], found.scores, atol=1e-5)
    assert len(found.scores) > 3
    assert "cannot be opened" in jdarknet(f"{DEMO} gone.avi", status=1)


def test_h264_for_browsers_with_uneven_times_and_an_odd_size(jdarknet):
    times = [0, 40, 50, 300, 333, 1000, 1001, 1100]
    record("in.mkv", times, "ffv1", "bgr0", size=(47, 63))
    jdarknet(f"{DEMO} in.mkv -thresh 1")
    with av.open("predictions.mp4") as container:
        codec, frames = container.streams.video[0].codec_context, list(container.decode(video=0))
        assert (codec.name, codec.pix_fmt, codec.profile, codec.height, codec.width) == (
            "h264",
            "yuv420p",
            "High",
            48,
            64,
        )
    assert [round(1000 * frame.time) for frame in frames] == times
    data = Path("predictions.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")  # so that it plays while it loads
    for index, frame in enumerate(played("predictions.mp4")):
        np.testing.assert_allclose(frame[12::24, 16::32], picture(index)[12::24, 16::32], atol=12)


@pytest.mark.parametrize("suffix", sorted(video._ENCODINGS.keys() - {".gif"}))
def test_every_container(jdarknet, suffix):
    record("in.mp4", range(0, 400, 40))
    jdarknet(f"{DEMO} in.mp4 -thresh 1 -out_filename out{suffix}")
    frames = played(f"out{suffix}")
    assert len(frames) == 10
    np.testing.assert_allclose(frames[9][12::24, 16::32], picture(9)[12::24, 16::32], atol=12)


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_rotation_tags(jdarknet, rotation):
    record("in.mp4", range(0, 120, 40), rotation=rotation)
    jdarknet(f"{DEMO} in.mp4 -thresh 1")
    ours, theirs = played("predictions.mp4")[0], played("in.mp4")[0]
    assert not np.array_equal(theirs[4, 4] // 100, COLOURS[0] // 100)
    np.testing.assert_allclose(ours[4::40, 4::40], theirs[4::40, 4::40], atol=12)


@pytest.mark.parametrize(("name", "codec", "pixels"), [("a.mp4", "libx264", "yuv420p"), ("a.avi", "mjpeg", "yuvj420p")])
def test_a_spoilt_packet_costs_one_frame(jdarknet, name, codec, pixels):
    record(name, range(0, 8000, 40), codec, pixels)
    with av.open(name) as container:
        packet = list(container.demux())[68]
        data, at = bytearray(Path(name).read_bytes()), packet.pos
        at = data.index(bytes(packet), at)
        data[at : at + packet.size] = b"\xff" * packet.size
    Path(name).write_bytes(data)
    assert "damaged frame(s)" in jdarknet(f"{DEMO} {name} -thresh 1 -json_file_output r.json")
    assert frame_count() == 199


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_a_file_that_is_cut_short_keeps_its_frames_and_fails(jdarknet, name):
    record(name, range(0, 8000, 40), "mjpeg", "yuvj420p", options={"movflags": "faststart"} if "mp4" in name else {})
    jdarknet(f"{DEMO} {name} -thresh 1 -json_file_output r.json")
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    assert "of 8.0 seconds" in jdarknet(f"{DEMO} {name} -thresh 1 -json_file_output r.json", status=1)
    assert 80 < frame_count() < 110


def test_a_gif(jdarknet):
    record("in.mp4", range(0, 400, 40))
    jdarknet(f"{DEMO} in.mp4 -out_filename out.gif")
    assert (Image.open("out.gif").n_frames, Image.open("out.gif").info["duration"]) == (10, 40)


def test_reordered_frames_in_an_avi_keep_their_pace(jdarknet):
    record("in.avi", range(0, 2000, 40))
    assert "warning" not in jdarknet(f"{DEMO} in.avi -thresh 1")
    with av.open("predictions.mp4") as container:
        assert [round(1000 * frame.time) for frame in container.decode(video=0)] == list(range(0, 2000, 40))


def test_an_avi_from_a_pipe_is_whole(jdarknet):
    record("in.avi", range(0, 400, 40), "mjpeg", "yuvj420p")
    data = bytearray(Path("in.avi").read_bytes())
    struct.pack_into("<I", data, data.index(b"strh") + 40, 1 << 30)
    Path("in.avi").write_bytes(data)
    assert "Saved 10 frame(s)" in jdarknet(f"{DEMO} in.avi -thresh 1")


@pytest.mark.parametrize(
    ("name", "end", "status", "message"), [("a.mkv", 0.6, 0, "have no frames"), ("a.mp4", 1, 1, "cut short")]
)
def test_zeros_in_place_of_many_frames(jdarknet, name, end, status, message):
    record(name, range(0, 20_000, 40), "mjpeg", "yuvj420p", options={"movflags": "faststart"} if "mp4" in name else {})
    data = np.fromfile(name, np.uint8)
    data[int(0.4 * len(data)) : int(end * len(data))] = 0
    data.tofile(name)
    assert message in jdarknet(f"{DEMO} {name} -thresh 1 -json_file_output r.json", status=status)
    assert frame_count() > (300 if end < 1 else 180)


@pytest.mark.parametrize("room", [100, 3000, -50])
def test_a_full_disk_leaves_the_good_video(jdarknet, room):
    record("in.mp4", range(0, 4000, 40))
    jdarknet(f"{DEMO} in.mp4")
    good, limits = Path("predictions.mp4").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    command = [sys.executable, "-m", "jdarknet", *DEMO.split(), "in.mp4"]
    cramp = f"import os, resource; resource.setrlimit({resource.RLIMIT_FSIZE}, {room % len(good), limits[1]}); "
    result = subprocess.run([sys.executable, "-c", f"{cramp}os.execv({command[0]!r}, {command})"], capture_output=True)
    assert result.returncode == 1
    assert result.stderr.endswith(b"error: cannot write predictions.mp4: File too large\n")
    assert b"Saved" not in result.stderr
    assert b"Traceback" not in result.stderr
    assert Path("predictions.mp4").read_bytes() == good
    assert not list(Path().glob(".*partial*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGPIPE])
def test_a_signal_keeps_the_recording_of_a_camera(jdarknet, number):
    """FFmpeg's endless test pattern stands in for the device."""
    code = "import sys; from jdarknet.data import video; from jdarknet.cli.main import main; "
    code += "video._camera = lambda number: (f'testsrc=size={number}x48', 'lavfi'); sys.exit(main())"
    flags = "-c 64 -thresh 1 -out_filename out.mp4 -json_file_output r.json"
    command = [sys.executable, "-c", code, *DEMO.split(), *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert [process.stdout.readline() for _ in range(4 * 30)][::4] == [b"Objects:\n"] * 30
        process.stdout.close() if number == signal.SIGPIPE else process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert process.stderr.read().startswith(b"Saved")
    assert len(played("out.mp4")) == frame_count() >= 30


def test_a_missing_camera_is_named(jdarknet):
    assert "camera 99: cannot be opened" in jdarknet(f"{DEMO} -c 99", status=1)


def test_a_stream(jdarknet, project):
    record("in.ts", range(1400, 2200, 40))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=project)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, contextlib.ExitStack() as stack:
        threading.Thread(target=server.serve_forever).start()
        stack.callback(server.shutdown)
        jdarknet(f"{DEMO} http://127.0.0.1:{server.server_port}/in.ts -thresh 1")
    with av.open("predictions.mp4") as container:
        assert [round(1000 * frame.time) for frame in container.decode(video=0)] == list(range(0, 800, 40))


def test_a_recurrent_detector_carries_its_state(jdarknet):
    """`jd.apply` over the whole sequence is what the C program's cases pin."""
    recurrent = "[crnn] size=3 pad=1 hidden=4 output=4 activation=leaky [convolutional] filters=16"
    Path("det.cfg").write_text(lines(DETECTOR.replace("[convolutional] filters=16", recurrent)))
    net = jd.load_cfg("det.cfg")
    jd.save_weights(net, *(arrays := jd.init(net, jax.random.key(0))), "det.weights")
    record("in.mkv", range(0, 200, 40), "ffv1", "bgr0", size=(32, 32))
    jdarknet(f"{DEMO} in.mkv -thresh .01 -json_file_output r.json")
    y = jd.apply(net, *arrays, np.stack([picture(index, (32, 32)) for index in range(5)])[:, None])[0][0]
    y = np.reshape(y, (5, -1, 8))
    expected = (y[..., 4:5] * y[..., 5:]).max((1, 2))
    actual = [frame["objects"][0]["confidence"] for frame in json.loads(Path("r.json").read_text())]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert abs(expected[4] - expected[0]) > 1e-3  # the same picture


def test_prefix_saves_each_frame(jdarknet):
    record("in.mkv", range(0, 120, 40), "ffv1", "bgr0")
    assert "%" not in jdarknet(f"{DEMO} in.mkv -prefix frames/a[1] -dontdraw_bbox")
    assert sorted(path.name for path in Path("frames").iterdir()) == [f"a[1]_0000000{n}.jpg" for n in (1, 2, 3)]
    plain = np.asarray(Image.open("frames/a[1]_00000003.jpg"), int)
    assert np.abs(plain - picture(2)).mean() < 3
    jdarknet(f"{DEMO} in.mkv -prefix frames/a[1]")
    assert np.abs(np.asarray(Image.open("frames/a[1]_00000003.jpg")) - plain).mean() > 10
    assert not Path("predictions.mp4").exists()
    Image.fromarray(picture()).save("frames/a[1]_00000002.jpg")
    assert "would overwrite" in jdarknet(f"{DEMO} in.mkv -prefix frames/a[1]", status=1)


def test_time_limit_and_benchmark(jdarknet):
    record("in.mkv", range(0, 120, 40), "ffv1", "bgr0")
    jdarknet(f"{DEMO} in.mkv -time_limit_sec 1e-9 -json_file_output r.json")
    assert frame_count() == 1
    output = jdarknet(f"{DEMO} in.mkv -benchmark -time_limit_sec 0.3")
    assert output.count("\nFPS:") > 3  # more than the video has
    assert "%" not in output
    assert not Path("predictions.mp4").exists()


def test_classifier_demo(jdarknet):
    net = jd.load_cfg("cls.cfg")
    jd.save_weights(net, *(arrays := jd.init(net, jax.random.key(0))), "cls.weights")
    record("in.mkv", range(0, 120, 40), "ffv1", "bgr0")
    output = jdarknet("classifier demo cls.data cls.cfg cls.weights in.mkv -t 1")
    x = np.stack([jd.augment.resize(picture(index), (8, 8)) for index in range(3)])
    expected = [f"{100 * p.max():.1f}%: {('blue', 'red')[p.argmax()]}" for p in jd.apply(net, *arrays, x)[0][0]]
    assert [line for line in output.split("\n") if "%" in line] == expected
    assert len(played("predictions.mp4")) == 3
    assert "AVG_FPS = " in jdarknet("classifier demo cls.data cls.cfg cls.weights -benchmark -time_limit_sec .01")
