"""`detect` and `detector test`."""

import argparse
import contextlib
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jdarknet.cli import outputs
from jdarknet.cli.inputs import Named, is_live, load_model, named_images, process
from jdarknet.cli.outputs import Outputs, UniqueNames
from jdarknet.cli.published import published_names
from jdarknet.cli.signals import Signals
from jdarknet.data.layout.label_files import LabelFiles
from jdarknet.data.pictures import is_drawn, picture_name, write_picture
from jdarknet.formats.datafile import read_data, read_names
from jdarknet.formats.errors import DarknetError, warn
from jdarknet.formats.files import write_text
from jdarknet.network.graph import Network
from jdarknet.results import files
from jdarknet.results.detections import Detections
from jdarknet.tasks.detect import Detector, class_count, detector

_PICTURE = Path("predictions.jpg")


def require_names(net: Network, names: Sequence[str], source: object, mapped: bool = False) -> None:
    if len(names) != class_count(net, mapped):
        raise DarknetError(
            f"{source}: has {len(names)} class names, but the cfg has classes={class_count(net, mapped)}"
        )


def load_detector(arguments: argparse.Namespace, names: list[str] | None) -> Detector:
    net, params, state = load_model(arguments)
    if names is None:
        names = published_names(arguments) or _names_nearby(net, Path(arguments.cfg))
    require_names(net, names, arguments.names or getattr(arguments, "data", None))
    options = {name: getattr(arguments, name) for name in ("thresh", "letter_box", "hier", "agnostic", "tile")}
    classes = arguments.classes and [int(c) if c.isdecimal() and c not in names else c for c in arguments.classes]
    return detector(net, params, state, names=names, classes=classes, **options)


def _fitting_names(net: Network, paths: Iterable[Path]) -> dict[tuple[str, ...], Path]:
    fitting = {}
    for path in sorted(paths):
        with contextlib.suppress(DarknetError):  # nobody asked for this file
            if not path.name.startswith(".") and len(names := read_names(path)) == class_count(net):
                fitting[tuple(names)] = path
    return fitting


def _names_nearby(net: Network, cfg: Path) -> list[str]:
    """The cfg's own names file; the one beside it that fits; Darknet's data/coco.names; else the classes' numbers."""
    for paths in [cfg.with_suffix(".names")], cfg.parent.glob("*.[nN][aA][mM][eE][sS]"), [Path("data/coco.names")]:
        if len(fitting := _fitting_names(net, paths)) == 1:
            names, path = fitting.popitem()
            print(f"notice: the class names are those of {path}; -names FILE chooses others", file=sys.stderr)
            return list(names)
    warn("classes are shown by number; name them with -names FILE")
    return [str(index) for index in range(class_count(net))]


def print_found(found: Detections, boxes: bool) -> None:
    lines = []
    for (left, top, width, height), score, name in sorted(
        zip(found.boxes.tolist(), found.scores.tolist(), found.names)
    ):
        box = (
            f"\t(left_x: {round(left):4}   top_y: {round(top):4}   width: {round(width):4}   height: {round(height):4})"
        )
        lines.append(f"{name}: {100 * score:.0f}%{box if boxes else ''}\n")
    sys.stdout.write("".join(lines))


def detect(arguments: argparse.Namespace) -> int:
    return _test(arguments, read_names(arguments.names) if arguments.names else None, Path())


def test(arguments: argparse.Namespace) -> int:
    data = read_data(arguments.data)
    return _test(arguments, data.names("names", "labels"), data.path.parent)


class _Targets(NamedTuple):
    picture: Path
    labels: Path | None  # to write
    kept_labels: list[Path]


class _Planner:
    """Chooses the files to write for each image, and claims them."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._outputs, self._save_labels, self._label_files = Outputs(arguments), arguments.save_labels, LabelFiles()
        self._folder = Path(arguments.out_folder) if arguments.out_folder else None
        self._root = Path(arguments.image) if arguments.image and Path(arguments.image).is_dir() else None
        self._targets: dict[Path, _Targets] = {}
        self._unique = UniqueNames()
        if arguments.out:
            self._outputs.claim(arguments.out, outputs.DETECTIONS)
        if not self._folder:
            self._outputs.claim(_PICTURE)

    def without_own_pictures(self, images: list[Named]) -> list[Named]:
        """An earlier run may have left its pictures inside the folder."""
        own = (self._folder or _PICTURE).resolve()
        if not (self._root and own.exists() and own.parent.is_relative_to(self._root.resolve())):
            return images
        return [each for each in images if not (each.path.resolve().is_relative_to(own) and is_drawn(each.path))]

    def __call__(self, image: Path) -> _Targets:
        if (real := image.absolute()) not in self._targets:
            kept = self._label_files.of(image) if self._save_labels else []
            self._outputs.protect([image])
            labels = self._outputs.claim(image.with_suffix(".txt")) if self._save_labels and not kept else None
            self._targets[real] = _Targets(self._picture(image), labels, kept)
        return self._targets[real]

    def _picture(self, image: Path) -> Path:
        """Under -out_folder, with the subfolders that the image has below the one given."""
        if not self._folder:
            return _PICTURE
        name = picture_name(image.relative_to(self._root) if self._root else Path(image.name or "image"))
        return self._outputs.claim(self._unique(self._folder / name), outputs.PICTURE)


def _test(arguments: argparse.Namespace, given_names: list[str] | None, folder: Path) -> int:
    images, plan = named_images(arguments.image, folder), _Planner(arguments)
    if isinstance(images, list):
        images = plan.without_own_pictures(images)
        for image in images:
            plan(image.path)
    pipeline = load_detector(arguments, given_names)
    failures: list[str] = []
    # Someone who sends paths one by one may look at predictions.jpg after each; else only the last would be seen.
    saves_each, unsaved = arguments.out_folder or is_live(arguments.image), None
    with Signals() as signals, files.json_array(arguments.out) as append, signals.printing():
        stream = signals.until_stopped(process(pipeline, images, failures))
        for frame, ((name, path), found, timing) in enumerate(stream, 1):
            append(files.frame_record(found, frame, name))
            print(timing)
            print_found(found, arguments.ext_output)
            try:
                targets = plan(path)
            except DarknetError as error:  # for a path that has only just arrived
                print(f"error: {error}", file=sys.stderr)
                failures.append(name)
                continue
            _save_labels(targets, found)
            if saves_each:
                _save(targets.picture, found)
            else:
                unsaved = found
    if unsaved is not None:
        _save(_PICTURE, unsaved)
    return signals.status or int(bool(failures))


def _save_labels(targets: _Targets, found: Detections) -> None:
    if targets.labels and not targets.labels.exists():
        write_text(targets.labels, files.label_lines(found))
    elif kept := targets.labels or next(iter(targets.kept_labels), None):
        print(f"notice: kept the labels in {kept}", file=sys.stderr)


def _save(target: Path, found: Detections) -> None:
    write_picture(target, found.draw())
    print(f"Saved {target}", file=sys.stderr)
