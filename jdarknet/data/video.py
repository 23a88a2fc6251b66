"""Video in and out, as upright RGB frames with their times."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from jdarknet.formats.errors import DarknetError, warn, warn_of
from jdarknet.formats.files import replacing, writing

_PATIENCE = 30.0  # seconds for a stream to answer
_MOST_FAULTS_IN_A_ROW = 1000
_GAP = Fraction(1, 2)  # seconds that are no mere jitter
_UNKNOWN_FRAMES = 1 << 30  # the count in an AVI that was written to a pipe
_MP4_FAMILY = (".mp4", ".m4v", ".mov")
# H.264 where the container is made for it. Each has its pixel format and options.
_H264 = "libx264", "yuv420p", {"preset": "veryfast", "crf": "20"}
_ENCODINGS = dict.fromkeys((*_MP4_FAMILY, ".mkv", ".ts", ".flv"), _H264) | {
    ".avi": ("mjpeg", "yuvj420p", {"qmin": "3", "qmax": "3"}),
    ".gif": ("gif", "rgb8", {}),
    ".webm": ("libvpx-vp9", "yuv420p", {"deadline": "realtime", "cpu-used": "8", "crf": "28", "b": "0"}),
    **dict.fromkeys((".wmv", ".asf", ".3gp", ".mpg", ".mpeg"), ("mpeg4", "yuv420p", {"qmin": "3", "qmax": "3"})),
}
_BT601 = 6  # FFmpeg's number for the matrix that it converts RGB with


class Frame(NamedTuple):
    pixels: np.ndarray
    time: Fraction  # in seconds, from the first frame
    duration: Fraction
    pixel_aspect: Fraction = Fraction(1)


class Timing(NamedTuple):
    rate: Fraction  # frames a second, on average
    tick: Fraction  # every frame's time is a multiple of it


def _fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _camera(number: int) -> tuple[str, str]:
    """Its name for FFmpeg, and the platform's capture format."""
    if sys.platform == "darwin":
        return str(number), "avfoundation"
    if sys.platform == "win32":
        cameras = [device.name for device in av.enumerate_input_devices("dshow") if "video" in device.media_types]
        return f"video={cameras[number] if number < len(cameras) else number}", "dshow"
    return f"/dev/video{number}", "v4l2"


class VideoReader:
    """The frames of a file, a stream or a numbered camera. Damaged ones are skipped, and counted in a warning.

    Attributes:
        fault: after the last frame, why the video ended before its time, if it did.
    """

    def __init__(self, source: str | int) -> None:
        self.name = f"camera {source}" if isinstance(source, int) else source
        self.is_live, self.fault = not os.path.isfile(self.name), ""  # noqa: PTH113, a URL may be too long for Path's
        if isinstance(source, int):
            address, kind = _camera(source)
        else:  # FFmpeg would take what comes before a colon for a protocol
            address, kind = source if self.is_live else str(Path(source).absolute()), None
        try:
            self._container = av.open(
                address,
                "r",
                kind,
                container_options={"rtsp_flags": "prefer_tcp"} if address.startswith("rtsp") else {},
                timeout=_PATIENCE if "://" in address else None,
            )
        except av.FFmpegError as error:
            raise DarknetError(f"{self.name}: cannot be opened as a video: {error.strerror}") from None
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise DarknetError(f"{self.name}: has no video that can be decoded")
        rate = _fraction(stream.average_rate or stream.guessed_rate or 25)
        self._stream, self.timing = stream, Timing(rate, _fraction(stream.time_base or 1 / rate))
        self._damaged, self._end = 0, Fraction(0)
        self._gaps: list[str] = []
        self._closing = False

    def __iter__(self) -> Iterator[Frame]:
        start, time, duration = None, Fraction(0), Fraction(0)
        may_reset = self.is_live or self._container.format.flags & av.format.Flags.ts_discont.value  # its clock
        converter = VideoReformatter()  # each frame would set up its own
        for frame in self._decoded():
            ticks = frame.dts if self._container.format.name == "avi" else frame.pts  # AVI stores only the order
            stamp, expected = None if ticks is None else ticks * self.timing.tick, time + duration
            if stamp is not None and (start is None or (may_reset and stamp - start < time - _GAP)):
                start = stamp - expected
            time = expected if stamp is None or start is None else max(stamp - start, time)
            if time - expected > _GAP and not self.is_live:
                self._gaps.append(f"{float(expected):.1f} to {float(time):.1f} s")
            duration = frame.duration * self.timing.tick or 1 / self.timing.rate
            turns, aspect = round(frame.rotation / 90), _fraction(self._stream.sample_aspect_ratio or 1)
            pixels = np.ascontiguousarray(np.rot90(converter.reformat(frame, format="rgb24").to_ndarray(), turns))
            yield Frame(pixels, time, duration, 1 / aspect if turns % 2 else aspect)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        spoilt_from = None  # the time since which nothing has decoded
        for packet in self._packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self._damaged += 1
                spoilt_from = self._end if spoilt_from is None else spoilt_from
                continue
            self._damaged += sum(frame.is_corrupt for frame in frames)
            spoilt_from = spoilt_from if packet is None else None
            yield from frames
        self.fault = self.fault or self._shortfall(self._end if spoilt_from is None else spoilt_from)

    def _packets(self) -> Iterator[av.Packet | None]:
        """The video's packets, and then None, which drains the decoder."""
        packets, faults = self._container.demux(), 0
        while not self._closing and not self.fault:
            try:
                packet = next(packets)
            except StopIteration:
                break
            except av.FFmpegError as error:
                if isinstance(error, av.InvalidDataError | BlockingIOError) and faults < _MOST_FAULTS_IN_A_ROW:
                    self._damaged += not faults
                    packets, faults = self._container.demux(), faults + 1
                else:
                    self.fault = f"reading stopped at {float(self._end):.1f} s: {error.strerror}"
                continue
            faults, stamp = 0, packet.dts if packet.pts is None else packet.pts
            if stamp is not None and packet.time_base:
                self._end = max(self._end, (stamp + (packet.duration or 0)) * _fraction(packet.time_base))
            if packet.size and packet.stream_index == self._stream.index:
                yield packet
        yield None

    def _shortfall(self, end: Fraction) -> str:
        """A file that is cut short just ends, and only its header tells."""
        container = self._container
        stated = Fraction(container.duration or 0, av.time_base)
        if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file
            stated = self._stream.frames % _UNKNOWN_FRAMES * self.timing.tick
        reached = end - min(Fraction(container.start_time or 0, av.time_base), Fraction(0))
        if self._closing or stated - reached <= max(Fraction(1, 4), 2 / self.timing.rate):
            return ""
        return f"is cut short: it ends at {float(reached):.1f} of {float(stated):.1f} seconds"

    def close(self) -> None:
        self._closing = True
        if self._damaged:
            warn(f"{self.name}: {self._damaged} damaged frame(s) were skipped or patched")
        warn_of(self.name, self._gaps, "stretch(es) have no frames")


def _add_stream(container: Any, suffix: str, frame: Frame, timing: Timing) -> av.VideoStream:
    codec, pixel_format, options = _ENCODINGS[suffix]
    rate = timing.rate.limit_denominator(1001)
    stream = container.add_stream(codec, rate, options)
    encoder = stream.codec_context
    encoder.height, encoder.width = frame.pixels.shape[:2]
    encoder.pix_fmt = pixel_format
    has_timestamps = codec not in ("mjpeg", "mpeg4")  # else frames stand at a fixed rate
    stream.time_base = encoder.time_base = timing.tick if has_timestamps else 1 / rate
    encoder.sample_aspect_ratio = frame.pixel_aspect
    encoder.colorspace = _BT601
    return stream


@contextlib.contextmanager
def video_writer(path: Path, timing: Timing) -> Iterator[Callable[[Frame], None]]:
    """Yields a function that adds a frame. An odd width or height gains a pixel, as browsers play only even ones."""
    suffix = path.suffix.lower()
    if suffix not in _ENCODINGS:
        raise DarknetError(f"cannot write {path} as a video; its name must end in {', '.join(_ENCODINGS)}")
    options = {"movflags": "faststart"} if suffix in _MP4_FAMILY else {}
    durations: dict[int, int] = {}  # of the frames that the encoder holds, by their time
    last = -1

    def mux(picture: av.VideoFrame | None) -> None:
        for packet in container.streams.video[0].encode(picture):
            packet.duration = durations.pop(packet.pts or 0, 0)
            with writing(path):
                container.mux(packet)

    def write(frame: Frame) -> None:
        nonlocal last
        height, width = frame.pixels.shape[:2]
        if height % 2 or width % 2:
            frame = frame._replace(pixels=np.pad(frame.pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge"))
        stream = container.streams.video[0] if container.streams else _add_stream(container, suffix, frame, timing)
        picture, tick = av.VideoFrame.from_ndarray(frame.pixels, "rgb24"), stream.codec_context.time_base
        last = max(round(frame.time / tick), last + 1)
        picture.pts, picture.time_base, durations[last] = last, tick, round(frame.duration / tick)
        mux(picture)

    try:
        with replacing(path) as partial, av.open(str(partial), "w", container_options=options) as container:
            yield write
            if container.streams:
                mux(None)
    except av.FFmpegError as error:
        raise DarknetError(f"cannot write {path}: {error.strerror}") from None
