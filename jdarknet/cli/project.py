"""`new` and `demo`."""

import argparse
import itertools
import shlex
from pathlib import Path

from jdarknet.cli.training import checked_data, follow
from jdarknet.data.classification_folder import class_folders, open_classes
from jdarknet.data.detection_folder import open_set
from jdarknet.data.pictures import write_picture
from jdarknet.data.shapes import draw_shapes
from jdarknet.formats.datafile import read_names
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.network.cfg import save_cfg
from jdarknet.network.graph import Network
from jdarknet.network.loading import load_cfg, load_on_host
from jdarknet.projects.classifiers import input_side
from jdarknet.projects.create import BASES, create_classifier, create_detector, name_of
from jdarknet.results.drawing import sheet
from jdarknet.tasks.detect import detector
from jdarknet.training.loop import iterations_in
from jdarknet.training.record import Backup


def _unused(name: str) -> Path:
    candidates = (Path(name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def _word(path: object) -> str:
    """A path that no command would take for a flag."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def _base(arguments: argparse.Namespace, default: str, side: int | None = None) -> tuple[Path, Network]:
    name = arguments.cfg or default
    path = Path(name) if Path(name).is_file() else BASES.get(name)
    if path is None:
        raise DarknetError(f"{name}: is not a cfg file, one of {', '.join(BASES)}, or a name from `jdarknet models`")
    sides = {"net.width": arguments.width or side, "net.height": arguments.height or side}
    net = load_cfg(path, {key: size for key, size in sides.items() if size} | dict(arguments.set), arguments.dialect)
    raise_all(net.training_faults())
    return path, net


def new(arguments: argparse.Namespace) -> None:
    folder, seed = Path(arguments.folder), arguments.srand or 0
    if arguments.weights and not Path(arguments.weights).is_file():
        raise DarknetError(f"{arguments.weights}: No such file")
    names = read_names(arguments.names) if arguments.names else None
    out = Path(arguments.out) if arguments.out else _unused(f"{name_of(folder)}-training")
    pretrained = bool(arguments.weights)
    if folders := class_folders(folder):
        classes = open_classes(folder, folders, names, seed)
        is_ours = not arguments.cfg or arguments.cfg in BASES or arguments.published  # another may need its own size
        side = input_side(classes.train.files, pretrained) if is_ours else None
        path, base = _base(arguments, "classifier", side)
        project, command = create_classifier(folder, classes, base, out, pretrained), ("classifier", "-topk")
    else:
        path, base = _base(arguments, "tiny")
        opened = open_set(folder, names, seed)
        project, command = create_detector(folder, opened, base, out, pretrained), ("detector", "-map")
    if arguments.set:  # they outrank the schedule that was chosen
        save_cfg(load_cfg(project.cfg, dict(arguments.set)), project.cfg)
    weights = [_word(arguments.weights), "-weights_cfg", _word(path)] if arguments.weights else []
    weights = [arguments.published] if arguments.published else weights
    dialect = ["-dialect", arguments.dialect] if arguments.dialect else []
    modules = [word for name in vars(arguments)["import"] for word in ("-import", name)]
    print(f"Classes: {', '.join(project.names)}")
    print(f"{project.train_size} images to train on, and {project.valid_size} to validate")
    print(f"Wrote {project.data} and {project.cfg}. Train with:\n")
    files = _word(project.data), _word(project.cfg)
    print(shlex.join(["jdarknet", command[0], "train", *files, *weights, *dialect, *modules, command[1]]))


def demo(arguments: argparse.Namespace) -> int:
    out, seed = Path(arguments.out) if arguments.out else _unused("jdarknet-demo"), arguments.srand or 0
    if out.exists() and any(out.iterdir()):
        raise DarknetError(f"{out}: is not empty; choose another folder with -out")
    print(f"Drawing 400 pictures of shapes into {out / 'shapes'}", flush=True)
    draw_shapes(out / "shapes", 400, seed=seed)
    base = load_cfg(BASES["tiny"], {"net.width": 128, "net.height": 128})
    opened = open_set(out / "shapes", seed=seed)
    project = create_detector(out / "shapes", opened, base, out)
    save_cfg(load_cfg(project.cfg, {"net.max_batches": 1200, **dict(arguments.set)}), project.cfg)
    net, backup = load_cfg(project.cfg), Backup(out / "backup", project.cfg.stem)
    data = checked_data([net], str(project.data), ["train", "valid"], holdout=0)
    if status := follow(
        net, data, backup, seed=seed, score_every=iterations_in(10, net, data), chart=out / "chart.png"
    ):
        return status
    detect = detector(*load_on_host(project.cfg, backup.weights("final")), thresh=0.5)
    write_picture(out / "predictions.jpg", sheet([detect(sample.path).draw() for sample in opened.valid[:9]]))
    print(f"\nLook at {out / 'predictions.jpg'} (pictures that it was not trained on) and {out / 'chart.png'}")
    print("For pictures of your own: jdarknet new FOLDER")
    return 0
