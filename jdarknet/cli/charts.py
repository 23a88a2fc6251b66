"""Where a run's chart goes: into files, and to the clients of -mjpeg_port."""

import argparse
import sys
import time
from pathlib import Path

from jdarknet.cli import serving
from jdarknet.data.pictures import is_drawn
from jdarknet.formats.errors import DarknetError
from jdarknet.training.chart import chart_pixels
from jdarknet.training.loop import Progress
from jdarknet.training.record import Backup, read_metrics

_QUALITY = 70  # of the JPEG that Darknet serves
_INTERVAL = 0.5  # seconds after which the picture is sent again, for clients that have just come
_PATIENCE = 20  # the run works this many times as long as a drawing took before there is another


def chart_files(arguments: argparse.Namespace, stem: str) -> list[Path]:
    """Darknet's two, and that of -chart. One that Darknet drew holds a history that no other file has, and stays."""
    asked = [Path(arguments.chart)] if arguments.chart else []
    own = [Path(f"chart_{stem}.png"), *asked]
    kept = {path.resolve() for path in own if path.exists() and not is_drawn(path)}
    if asked and asked[0].resolve() in kept:
        print(f"notice: jdarknet did not draw {asked[0]}, and leaves it as it is", file=sys.stderr)
    elif asked and asked[0].suffix.lower() != ".png":
        raise DarknetError(f"{asked[0]}: the name of a chart ends in .png")
    files = {path.resolve(): path for path in [Path("chart.png"), *own]}
    return [path for real, path in files.items() if real not in kept]


class LiveChart:
    """A callback for `train`. It draws only while somebody watches."""

    def __init__(self, viewers: serving.Stream, backup: Backup, score_name: str, last: int) -> None:
        self._viewers, self._backup, self._score_name, self._last = viewers, backup, score_name, last
        self._picture, self._next_drawing, self._next_sending = b"", 0.0, 0.0

    def __call__(self, progress: Progress) -> None:
        began, is_last = time.monotonic(), progress.iteration == self._last
        if not (self._viewers.is_watched and (began > self._next_sending or is_last)):
            return
        if began > self._next_drawing or is_last:
            is_first = not self._picture  # which also imports matplotlib
            pixels = chart_pixels({self._backup.stem: read_metrics(self._backup.metrics)}, self._score_name)
            self._picture = serving.jpeg_part(pixels, _QUALITY)
            self._next_drawing = time.monotonic() + (_INTERVAL if is_first else _PATIENCE * (time.monotonic() - began))
        self._viewers.send(self._picture)
        self._next_sending = time.monotonic() + _INTERVAL
