"""`detector demo`."""

import argparse
import collections
import contextlib
import re
import sys
import time

import numpy as np

from jdarknet.cli import outputs
from jdarknet.cli.detector import load_detector, print_found
from jdarknet.cli.outputs import Outputs
from jdarknet.cli.signals import Signals
from jdarknet.data.video import Frame, VideoReader, video_writer
from jdarknet.formats.datafile import read_data
from jdarknet.formats.errors import DarknetError
from jdarknet.results import files


def demo(arguments: argparse.Namespace) -> int:
    arguments.video = arguments.video and re.sub("^file:(//)?", "", arguments.video)
    claims, json_path = Outputs(arguments), arguments.json_file_output
    video_name = arguments.out_filename or (None if json_path else "predictions.mp4")
    video_path = claims.claim(video_name) if video_name else None
    if json_path:
        claims.claim(json_path, outputs.DETECTIONS)
    pipeline = load_detector(arguments, read_data(arguments.data).names("names", "labels"))
    video = VideoReader(arguments.video or arguments.c)
    waiting: collections.deque[Frame] = collections.deque()

    def queued(frame: Frame) -> np.ndarray:
        waiting.append(frame)
        return frame.pixels

    count, began = 0, time.perf_counter()
    with (
        Signals() as signals,
        files.json_array(json_path) as append,
        video_writer(video_path, video.timing) if video_path else contextlib.nullcontext() as write,
        contextlib.closing(video),
        signals.printing(),
    ):
        for count, found in enumerate(signals.until_stopped(pipeline.follow(map(queued, video), video.is_live)), 1):
            frame = waiting.popleft()
            append(files.frame_record(found, count, None))
            if write:
                write(frame._replace(pixels=found.draw(frame.pixels)))
            print("Objects:")
            print_found(found, arguments.ext_output)
            sys.stdout.flush()
        if not count:
            raise DarknetError(f"{video.name}: has no frames that can be read")
    print(f"Saved {count} frame(s) in {' and '.join(map(str, filter(None, (video_path, json_path))))}", file=sys.stderr)
    print(f"AVG_FPS:{count / (time.perf_counter() - began):.1f}")
    if video.fault and not signals.number:
        raise DarknetError(f"{video.name}: {video.fault}")
    return signals.status
