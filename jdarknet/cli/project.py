"""`new` and `demo`."""

import argparse
import itertools
import shlex
from pathlib import Path

from jdarknet.cli.training import checked_data, follow
from jdarknet.data.images import read_image
from jdarknet.data.pictures import write_picture
from jdarknet.data.shapes import draw_shapes
from jdarknet.formats.datafile import read_names
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.network.cfg import save_cfg
from jdarknet.network.loading import load_cfg, load_on_host
from jdarknet.projects.create import BASES, create, name_of
from jdarknet.reporting import drawing
from jdarknet.tasks.detect import detector
from jdarknet.training.loop import iterations_in
from jdarknet.training.record import Backup


def _unused(name: str) -> Path:
    candidates = (Path(name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def _word(path: object) -> str:
    """A path that no command would take for a flag."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def new(arguments: argparse.Namespace) -> None:
    name, folder = arguments.cfg or "tiny", Path(arguments.folder)
    base = Path(name) if Path(name).is_file() else BASES.get(name)
    if base is None:
        raise DarknetError(f"{name}: is neither a cfg file nor one of {', '.join(BASES)}")
    if arguments.weights and not Path(arguments.weights).is_file():
        raise DarknetError(f"{arguments.weights}: No such file")
    size = {f"net.{side}": getattr(arguments, side) for side in ("width", "height") if getattr(arguments, side)}
    net = load_cfg(base, size | dict(arguments.set), arguments.dialect)
    raise_all(net.training_faults())
    out = Path(arguments.out) if arguments.out else _unused(f"{name_of(folder)}-training")
    project = create(folder, net, out, read_names(arguments.names) if arguments.names else None, arguments.srand or 0)
    if arguments.set:  # they outrank the schedule that was chosen
        save_cfg(load_cfg(project.cfg, dict(arguments.set)), project.cfg)
    dialect = ["-dialect", arguments.dialect] if arguments.dialect else []
    weights = [_word(arguments.weights), "-weights_cfg", _word(base)] if arguments.weights else []
    modules = [word for name in vars(arguments)["import"] for word in ("-import", name)]
    print(f"Classes: {', '.join(project.names)}")
    print(f"{len(project.train)} images to train on, and {len(project.valid)} to validate")
    print(f"Wrote {project.data} and {project.cfg}. Train with:\n")
    files = _word(project.data), _word(project.cfg)
    print(shlex.join(["jdarknet", "detector", "train", *files, *weights, *dialect, *modules, "-map"]))


def demo(arguments: argparse.Namespace) -> int:
    out, seed = Path(arguments.out) if arguments.out else _unused("jdarknet-demo"), arguments.srand or 0
    if out.exists() and any(out.iterdir()):
        raise DarknetError(f"{out}: is not empty; choose another folder with -out")
    print(f"Drawing 400 pictures of shapes into {out / 'shapes'}", flush=True)
    draw_shapes(out / "shapes", 400, seed=seed)
    project = create(out / "shapes", load_cfg(BASES["tiny"], {"net.width": 128, "net.height": 128}), out, seed=seed)
    save_cfg(load_cfg(project.cfg, {"net.max_batches": 600, **dict(arguments.set)}), project.cfg)
    net, backup = load_cfg(project.cfg), Backup(out / "backup", project.cfg.stem)
    data = checked_data([net], str(project.data), ["train", "valid"], holdout=0)
    if status := follow(
        net, data, backup, seed=seed, score_every=iterations_in(10, net, data), chart=out / "chart.png"
    ):
        return status
    images = [read_image(sample.path) for sample in project.valid[:9]]
    found = detector(*load_on_host(project.cfg, backup.weights("final")), thresh=0.5)(images)
    write_picture(
        out / "predictions.jpg", drawing.sheet([drawing.draw(*each, project.names) for each in zip(images, found)])
    )
    print(f"\nLook at {out / 'predictions.jpg'} (pictures that it was not trained on) and {out / 'chart.png'}")
    print("For pictures of your own: jdarknet new FOLDER")
    return 0
