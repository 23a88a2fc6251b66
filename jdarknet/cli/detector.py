"""`detect` and `detector test`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jdarknet.cli import lines, outputs
from jdarknet.cli.inputs import Named, is_live, load_model, named_images, process
from jdarknet.cli.naming import unnamed_classes
from jdarknet.cli.outputs import Outputs, UniqueNames
from jdarknet.cli.signals import Signals
from jdarknet.data.images import is_image
from jdarknet.data.layout.label_files import LabelFiles
from jdarknet.data.pictures import is_drawn, picture_name, write_picture
from jdarknet.formats.datafile import read_data, read_names
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import write_text
from jdarknet.layers.dialect import PJREDDIE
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


def load_detector(arguments: argparse.Namespace, names: list[str] | None) -> tuple[Network, Detector]:
    net, params, state = load_model(arguments)
    if names is None:
        names = unnamed_classes(arguments, class_count(net), Path("cfg/coco.data"))
    require_names(net, names, arguments.names or getattr(arguments, "data", None))
    options = {name: getattr(arguments, name) for name in ("thresh", "letter_box", "hier", "agnostic", "tile")}
    classes = arguments.classes and [int(c) if c.isdecimal() and c not in names else c for c in arguments.classes]
    return net, detector(net, params, state, names=names, classes=classes, **options)


def shown(found: Detections) -> Detections:
    """Without the classes that Darknet hides from text, pictures and JSON."""
    return found[np.array([not name.startswith("dont_show") for name in found.names], bool)]


def detect(arguments: argparse.Namespace) -> int:
    return _test(arguments, read_names(arguments.names) if arguments.names else None, Path())


def test(arguments: argparse.Namespace) -> int:
    data = read_data(arguments.data)
    return _test(arguments, data.names("names", "labels"), data.path.parent)


def _names_the_picture(out: str, net: Network) -> bool:
    """pjreddie's program takes -out so. AlexeyAB's runs the same models, and its users ask for JSON."""
    path = Path(out)
    is_a_file_itself = path.exists() and not (path.is_dir() or is_image(path))  # a pipe, or from mktemp
    return net.rules is PJREDDIE and path.suffix.lower() not in (".json", ".txt") and not is_a_file_itself


class _Targets(NamedTuple):
    picture: Path
    labels: Path | None  # to write
    kept_labels: list[Path]


class _Planner:
    """Chooses the files to write for each image, and claims them."""

    def __init__(self, arguments: argparse.Namespace, net: Network) -> None:
        self._outputs, self._save_labels, self._label_files = Outputs(arguments), arguments.save_labels, LabelFiles()
        self._folder = Path(arguments.out_folder) if arguments.out_folder else None
        self._root = Path(arguments.image) if arguments.image and Path(arguments.image).is_dir() else None
        self._targets: dict[Path, _Targets] = {}
        self._unique = UniqueNames()
        self.json: Path | None = None
        if arguments.out and not self._folder and _names_the_picture(arguments.out, net):
            self._place = self._outputs.claim(f"{arguments.out}.jpg", outputs.PICTURE)
        else:
            self.json = arguments.out and self._outputs.claim(arguments.out, outputs.DETECTIONS)
            self._place = self._folder or self._outputs.claim(_PICTURE)

    def without_own_pictures(self, images: list[Named]) -> list[Named]:
        """An earlier run may have left its pictures inside the folder."""
        own = self._place.resolve()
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
            return self._place
        name = picture_name(image.relative_to(self._root) if self._root else Path(image.name or "image"))
        return self._outputs.claim(self._unique(self._folder / name), outputs.PICTURE)


def _test(arguments: argparse.Namespace, given_names: list[str] | None, folder: Path) -> int:
    images = named_images(arguments.image, folder)
    net, pipeline = load_detector(arguments, given_names)
    plan = _Planner(arguments, net)
    if isinstance(images, list):
        images = plan.without_own_pictures(images)
        for image in images:
            plan(image.path)
    failures: list[str] = []
    heading = lines.of_heads(net) if arguments.image is None else None
    # Someone who sends paths one by one may look at predictions.jpg after each; else only the last would be seen.
    saves_each, unsaved = arguments.out_folder or is_live(arguments.image), None
    with Signals() as signals, files.json_array(plan.json) as append, signals.printing():
        stream = signals.until_stopped(process(pipeline, images, failures, heading))
        for frame, ((name, path), found, timing) in enumerate(stream, 1):
            visible = shown(found)
            append(files.frame_record(visible, frame, name))
            print(timing)
            print(lines.of_image(visible, arguments.ext_output), end="")
            try:
                targets = plan(path)
            except DarknetError as error:  # for a path that has only just arrived
                print(f"error: {error}", file=sys.stderr)
                failures.append(name)
                continue
            _save_labels(targets, found)
            if saves_each:
                _save(targets.picture, visible)
            else:
                unsaved = targets.picture, visible
    if unsaved:
        _save(*unsaved)
    return signals.status or int(bool(failures))


def _save_labels(targets: _Targets, found: Detections) -> None:
    if targets.labels and not targets.labels.exists():
        write_text(targets.labels, files.label_lines(found))
    elif kept := targets.labels or next(iter(targets.kept_labels), None):
        print(f"notice: kept the labels in {kept}", file=sys.stderr)


def _save(target: Path, found: Detections) -> None:
    write_picture(target, found.draw())
    print(f"Saved {target}", file=sys.stderr)
