"""`detect`, `detector test` and `detector demo`."""

import argparse
import collections
import contextlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jdarknet.cli.inputs import is_live, load_model, output_path, process
from jdarknet.data.images import SUFFIXES, read_image, write_image
from jdarknet.formats.datafile import read_data, read_names
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.network.graph import Network
from jdarknet.tasks import results
from jdarknet.tasks.detect import Detections, class_count, detector
from jdarknet.tasks.drawing import draw
from jdarknet.tasks.pipeline import Pipeline
from jdarknet.tasks.video import read_video, video_writer

_PICTURE = Path("predictions.jpg")


def require_names(net: Network, names: Sequence[str], source: object, mapped: bool = False) -> None:
    if len(names) != class_count(net, mapped):
        raise DarknetError(
            f"{source}: has {len(names)} class names, but the cfg has classes={class_count(net, mapped)}"
        )


def _load(arguments: argparse.Namespace, names: list[str] | None) -> tuple[Pipeline[Detections], list[str]]:
    inputs = [getattr(arguments, name, None) for name in ("data", "cfg", "weights", "image", "video")]
    for output in filter(None, (arguments.out, arguments.json_file_output, arguments.out_filename)):
        output_path(output, *inputs)
    net, params, state = load_model(arguments)
    if names is None:
        names = _names_nearby(net, Path(arguments.cfg))
    require_names(net, names, arguments.names or getattr(arguments, "data", None))
    return detector(net, params, state, arguments.thresh, letter_box=arguments.letter_box, hier=arguments.hier), names


def _names_nearby(net: Network, cfg: Path) -> list[str]:
    """The one names file beside the cfg that fits, or Darknet's data/coco.names; else the classes' numbers."""
    for paths in cfg.parent.glob("*.names"), Path("data").glob("coco.names"):
        fitting = {tuple(names) for path in paths if len(names := read_names(path)) == class_count(net)}
        if len(fitting) == 1:
            return list(fitting.pop())
    warn("classes are shown by number; name them with -names FILE")
    return [str(index) for index in range(class_count(net))]


def _print(found: Detections, names: Sequence[str], boxes: bool) -> None:
    lines = []
    for (left, top, width, height), score, kind in sorted(
        zip(found.boxes.tolist(), found.scores.tolist(), found.classes)
    ):
        box = (
            f"\t(left_x: {round(left):4}   top_y: {round(top):4}   width: {round(width):4}   height: {round(height):4})"
        )
        lines.append(f"{names[kind]}: {100 * score:.0f}%{box if boxes else ''}\n")
    sys.stdout.write("".join(lines))


def detect(arguments: argparse.Namespace) -> int:
    return _test(arguments, read_names(arguments.names) if arguments.names else None, Path())


def test(arguments: argparse.Namespace) -> int:
    data = read_data(arguments.data)
    return _test(arguments, data.names("names", "labels"), data.path.parent)


def _picture_path(arguments: argparse.Namespace, path: Path, taken: dict[Path, Path]) -> Path:
    """Under -out_folder, with the subfolders that the image has below the one given."""
    root = Path(arguments.image or "").resolve()
    inside = path.resolve().is_relative_to(root) and root.is_dir()
    target = Path(arguments.out_folder, path.resolve().relative_to(root) if inside else path.name)
    if target.resolve() == path.resolve():
        raise DarknetError(f"-out_folder would overwrite {path}; choose another folder")
    target = target if target.suffix.lower() in SUFFIXES else target.with_name(f"{target.name}.jpg")
    while taken.setdefault(target, path) != path:  # images of one name from two folders
        target = target.with_stem(f"{target.stem}_")
    return target


def _test(arguments: argparse.Namespace, given_names: list[str] | None, folder: Path) -> int:
    pipeline, names = _load(arguments, given_names)
    failures: list[str] = []
    pictures: dict[Path, Path] = {}
    # Someone who sends paths one by one may look at predictions.jpg after each; else only the last would be seen.
    interactive, unsaved = is_live(arguments.image), None
    with results.json_array(arguments.out) as append:
        for frame, (name, path, found) in enumerate(process(pipeline, arguments.image, folder, failures), 1):
            _print(found, names, arguments.ext_output)
            append(results.frame_record(found, frame, name, names))
            if arguments.save_labels and (existing := results.save_labels(found, path)):
                print(f"notice: kept the labels in {existing}", file=sys.stderr)
            if arguments.out_folder or interactive:
                _save(
                    _picture_path(arguments, path, pictures) if arguments.out_folder else _PICTURE, path, found, names
                )
            else:
                unsaved = path, found
    if unsaved:
        _save(_PICTURE, *unsaved, names)
    return 1 if failures else 0


def _save(target: Path, source: Path, found: Detections, names: Sequence[str]) -> None:
    write_image(target, draw(read_image(source), found, names))
    print(f"Saved {target}", file=sys.stderr)


def video(arguments: argparse.Namespace) -> None:
    pipeline, names = _load(arguments, read_data(arguments.data).names("names", "labels"))
    frames, rate = read_video(arguments.video or arguments.c)
    target = arguments.out_filename or (None if arguments.json_file_output else "predictions.mp4")
    target = target and output_path(target, arguments.video)
    waiting: collections.deque[np.ndarray] = collections.deque()

    def queued(frame: np.ndarray) -> np.ndarray:
        waiting.append(frame)
        return frame

    live, count, began = not Path(arguments.video or "").is_file(), 0, time.perf_counter()
    with (
        results.json_array(arguments.json_file_output) as append,
        video_writer(target, rate) if target else contextlib.nullcontext() as write,
        contextlib.suppress(KeyboardInterrupt),  # the usual way to end a camera's stream
    ):
        for count, found in enumerate(pipeline.each(map(queued, frames), eager=live), 1):
            frame = waiting.popleft()
            print("Objects:")
            _print(found, names, arguments.ext_output)
            append(results.frame_record(found, count, None, names))
            if write:
                write(draw(frame, found, names))
        if not count:
            raise DarknetError(f"{arguments.video}: has no frames that can be read")
    print(f"AVG_FPS:{count / (time.perf_counter() - began):.1f}")
    print(f"Saved {' and '.join(str(path) for path in (target, arguments.json_file_output) if path)}", file=sys.stderr)
