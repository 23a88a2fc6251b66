"""From a folder of labelled images to the files that training needs."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from jdarknet.data.detection_folder import Opened, open_set
from jdarknet.data.detection_set import Sample
from jdarknet.data.images import read_header
from jdarknet.formats.datafile import quoted
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import write_text
from jdarknet.network.cfg import save_cfg
from jdarknet.network.graph import Network
from jdarknet.projects.adapt import adapt
from jdarknet.tasks.detect import in_pixels

BASES = {path.stem: path for path in sorted((Path(__file__).parent / "bases").glob("*.cfg"))}


class Project(NamedTuple):
    data: Path
    cfg: Path
    names: list[str]
    train: list[Sample]
    valid: list[Sample]


def _root(source: Path) -> Path:
    return source if source.is_dir() else source.parent


def name_of(source: Path) -> str:
    """What the project of a folder, or of a file in it, is called."""
    return _root(source).resolve().name or "project"


def _coco(samples: list[Sample], paths: list[str], opened: Opened) -> dict[str, Any]:
    assert opened.category_ids
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for sample, path in zip(samples, paths):
        width, height = read_header(sample.path).size
        images.append({"id": sample.id, "file_name": path, "width": width, "height": height})
        for crowd, rows in enumerate((sample.boxes, sample.crowds)):
            for kind, box in zip(rows[:, 0], in_pixels(rows[:, 1:].astype(float), (height, width)).round(5).tolist()):
                identity = {"id": len(annotations) + 1, "image_id": sample.id}
                shape = {"bbox": box, "area": round(box[2] * box[3], 3), "iscrowd": crowd}
                annotations.append(identity | {"category_id": opened.category_ids[int(kind)]} | shape)
    categories = [{"id": id_, "name": name} for id_, name in zip(opened.category_ids, opened.names)]
    return {"images": images, "annotations": annotations, "categories": categories}


def _split_text(samples: list[Sample], opened: Opened, root: Path, out: Path) -> str:
    """A list or a COCO file, whose paths start from the project. Links within the set stay, as labels go by them."""

    def from_project(folder: Path) -> str:
        return os.path.relpath(
            root.resolve() / folder.relative_to(root) if folder.is_relative_to(root) else folder, out
        )

    folders = {folder: from_project(folder) for folder in {sample.path.parent for sample in samples}}
    paths = [Path(folders[sample.path.parent], sample.path.name).as_posix() for sample in samples]
    return json.dumps(_coco(samples, paths, opened)) if opened.category_ids else "".join(f"{p}\n" for p in paths)


def create(source: Path, base: Network, out: Path, names: list[str] | None = None, seed: int = 0) -> Project:
    """Writes the split, a .names, a .data and a cfg into `out`, and overwrites nothing."""
    opened, stem, origin = open_set(source, names, seed), name_of(source), out.resolve()
    suffix = "json" if opened.category_ids else "txt"
    files = {"train": f"train.{suffix}", "valid": f"valid.{suffix}", "names": f"{stem}.names"}
    data, cfg = out / f"{stem}.data", out / f"{stem}.cfg"
    if existing := [str(path) for path in (*(out / name for name in files.values()), data, cfg) if path.exists()]:
        raise DarknetError(f"{', '.join(existing)} already there; choose another folder with `out`")
    net = adapt(base, opened.train, len(opened.names))
    write_text(out / files["train"], _split_text(opened.train, opened, _root(source), origin))
    write_text(out / files["valid"], _split_text(opened.valid, opened, _root(source), origin))
    write_text(out / files["names"], "".join(f"{name}\n" for name in opened.names))
    options = {"classes": str(len(opened.names)), **files, "backup": "backup", "origin": str(origin)}
    write_text(data, "".join(f"{key} = {quoted(value)}\n" for key, value in options.items()))
    save_cfg(net, cfg)
    return Project(data, cfg, opened.names, opened.train, opened.valid)
