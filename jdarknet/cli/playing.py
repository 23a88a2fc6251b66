"""What the two `demo` commands share: frames in, their rate, and the places that pictures go to."""

import argparse
import collections
import contextlib
import glob
import itertools
import math
import re
import sys
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from jdarknet.cli import outputs, serving
from jdarknet.cli.outputs import Outputs
from jdarknet.cli.signals import Signals
from jdarknet.data.pictures import write_picture
from jdarknet.data.video import Frame, Timing, VideoReader, video_writer
from jdarknet.formats.errors import DarknetError
from jdarknet.tasks.pipeline import Pipeline

_BENCHMARK_SECONDS = 10
_QUALITY = 40  # of the JPEG that Darknet serves
_BLANK = Frame(np.zeros((480, 640, 3), np.uint8), Fraction(0), Fraction(1, 25))  # for a benchmark with no video


class Rate:
    """Frames a second: since the start, and in about the last second."""

    def __init__(self) -> None:
        self.frames, self._began = 0, time.perf_counter()
        self._times = collections.deque([self._began])

    def count(self) -> None:
        self.frames += 1
        self._times.append(now := time.perf_counter())
        while self._times[1] < now - 1:
            self._times.popleft()

    @property
    def seconds(self) -> float:
        return self._times[-1] - self._began

    @property
    def average(self) -> float:
        return self.frames / self.seconds

    @property
    def recent(self) -> float:
        return (len(self._times) - 1) / (self._times[-1] - self._times[0])


class Player(contextlib.ExitStack):
    """Make it before loading a model, as it claims the outputs. Inside it, a signal lets files be completed."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        super().__init__()
        arguments.video = arguments.video and re.sub("^file:(//)?", "", arguments.video)
        self._arguments, self._video_path = arguments, _claim_outputs(arguments)
        self._viewers = self.enter_context(serving.serving(serving.MJPEG, arguments.mjpeg_port, arguments.bind))
        self._signals = self.enter_context(Signals())
        self._video: VideoReader | None = None
        self.rate = Rate()

    def play[Result](
        self,
        pipeline: Pipeline[Result],
        report: Callable[[Result], None],
        draw: Callable[[Result, np.ndarray], np.ndarray],
    ) -> None:
        """Draws a frame's result only if the picture goes somewhere."""
        arguments, path = self._arguments, self._video_path
        if arguments.video or not arguments.benchmark:
            self._video = self.enter_context(contextlib.closing(VideoReader(arguments.video or arguments.c)))
        timing = self._video.timing if self._video else Timing(1 / _BLANK.duration, _BLANK.duration)
        write = self.enter_context(video_writer(path, timing)) if path else None
        limit = arguments.time_limit_sec or (_BENCHMARK_SECONDS if arguments.benchmark else math.inf)
        with self._signals.printing():
            for frame, result in self._signals.until_stopped(self._results(pipeline)):
                self.rate.count()
                if write or arguments.prefix or self._viewers.is_watched:
                    self._show(frame._replace(pixels=draw(result, frame.pixels)), write)
                report(result)
                sys.stdout.flush()
                if self.rate.seconds > limit:
                    break

    def conclude(self) -> int:
        """Says what was saved, once it is. Returns the exit status."""
        arguments, video = self._arguments, self._video
        pictures = arguments.prefix and f"{arguments.prefix}_*.jpg"
        if saved := [str(name) for name in (self._video_path, arguments.json_file_output, pictures) if name]:
            print(f"Saved {self.rate.frames} frame(s) in {' and '.join(saved)}", file=sys.stderr)
        print(f"AVG_FPS:{self.rate.average:.1f}")
        if video and video.fault and not self._signals.number:
            raise DarknetError(f"{video.name}: {video.fault}")
        return self._signals.status

    def _results[Result](self, pipeline: Pipeline[Result]) -> Iterator[tuple[Frame, Result]]:
        video, benchmark = self._video, self._arguments.benchmark
        frames = iter(video or [_BLANK])
        if (first := next(frames, None)) is None:
            raise DarknetError(f"{video and video.name}: has no frames that can be read")
        eager = benchmark or bool(video and video.is_live)
        waiting: collections.deque[Frame] = collections.deque()

        def queued(frame: Frame) -> np.ndarray:
            waiting.append(frame)
            return frame.pixels

        next(pipeline.follow(itertools.repeat(first.pixels), eager))  # so that no rate includes compiling
        self.rate = Rate()
        frames = itertools.repeat(first) if benchmark else itertools.chain([first], frames)
        for result in pipeline.follow(map(queued, frames), eager):
            yield waiting.popleft(), result

    def _show(self, frame: Frame, write: Callable[[Frame], None] | None) -> None:
        if write:
            write(frame)
        if self._arguments.prefix:
            write_picture(Path(f"{self._arguments.prefix}_{self.rate.frames:08}.jpg"), frame.pixels)
        if self._viewers.is_watched:
            self._viewers.send(serving.jpeg_part(frame.pixels, _QUALITY))


def _claim_outputs(arguments: argparse.Namespace) -> Path | None:
    """Returns the video to write."""
    claims = Outputs(arguments)
    is_serving = arguments.mjpeg_port > 0 or arguments.json_port > 0
    has_other_output = arguments.json_file_output or arguments.prefix or arguments.benchmark or is_serving
    name = arguments.out_filename or (None if has_other_output else "predictions.mp4")
    path = claims.claim(name) if name else None
    if arguments.json_file_output:
        claims.claim(arguments.json_file_output, outputs.DETECTIONS)
    if arguments.prefix:
        start = Path(f"{arguments.prefix}_")
        for earlier in start.parent.glob(glob.escape(start.name) + "[0-9]" * 8 + ".jpg"):
            claims.claim(earlier, outputs.PICTURE)
    return path
