"""Video in and out, as RGB frames."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import replacing


def read_video(source: str | int) -> tuple[Iterator[np.ndarray], float]:
    """The frames of a file, a stream or a numbered camera, and how many there are a second."""
    capture = cv2.VideoCapture(source)
    if not capture.isOpened():
        raise DarknetError(
            f"cannot open camera {source}" if isinstance(source, int) else f"{source}: cannot be opened as a video"
        )

    def frames() -> Iterator[np.ndarray]:
        while (frame := capture.read()[1]) is not None:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    rate = capture.get(cv2.CAP_PROP_FPS)
    return frames(), rate if rate > 0 else 25


@contextlib.contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that adds a frame."""
    writer = cv2.VideoWriter()
    with replacing(path) as partial:

        def write(frame: np.ndarray) -> None:
            codec = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix.lower() == ".avi" else "mp4v"))
            if not (writer.isOpened() or writer.open(str(partial), codec, rate, frame.shape[1::-1])):
                raise DarknetError(f"cannot write {path} as a video; try a name that ends in .mp4 or .avi")
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

        try:
            yield write
        finally:
            writer.release()
