"""From a folder of images to the files that training needs."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jdarknet.data.classification_folder import OpenedClasses
from jdarknet.data.detection_folder import Opened
from jdarknet.data.detection_set import Sample
from jdarknet.data.images import read_header
from jdarknet.formats.datafile import quoted
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import write_text
from jdarknet.network.cfg import save_cfg
from jdarknet.network.graph import Network
from jdarknet.projects.classifiers import adapt_classifier
from jdarknet.projects.detectors import adapt_detector
from jdarknet.projects.schedule import scheduled
from jdarknet.results.detections import in_pixels

BASES = {path.stem: path for path in sorted((Path(__file__).parent / "bases").glob("*.cfg"))}


class Project(NamedTuple):
    data: Path
    cfg: Path
    names: list[str]
    train_size: int
    valid_size: int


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


def _from_project(images: Sequence[Path], source: Path, out: Path) -> list[str]:
    """Paths that start from the project. Links within the set stay, as labels go by them."""
    root, origin = _root(source), out.resolve()

    def relative(folder: Path) -> str:
        within = root.resolve() / folder.relative_to(root) if folder.is_relative_to(root) else folder
        return os.path.relpath(within, origin)

    folders = {folder: relative(folder) for folder in {image.parent for image in images}}
    return [Path(folders[image.parent], image.name).as_posix() for image in images]


def _lines(words: Iterable[str]) -> str:
    return "".join(f"{word}\n" for word in words)


def _write(project: Project, net: Network, splits: dict[str, str], keys: dict[str, str]) -> Project:
    """`splits` has the text of each of the two files, by its name. Nothing is overwritten."""
    out, names = project.cfg.parent, project.cfg.with_suffix(".names")
    options = {"classes": str(len(project.names)), **dict(zip(("train", "valid"), splits)), "names": names.name, **keys}
    options |= {"backup": "backup", "origin": str(out.resolve())}
    texts = {out / name: text for name, text in splits.items()} | {names: _lines(project.names)}
    texts[project.data] = _lines(f"{key} = {quoted(value)}" for key, value in options.items())
    if existing := [str(path) for path in (*texts, project.cfg) if path.exists()]:
        raise DarknetError(f"{', '.join(existing)} already there; choose another folder with `out`")
    for path, text in texts.items():
        write_text(path, text)
    save_cfg(net, project.cfg)
    return project


def _project(source: Path, out: Path, names: list[str], *sizes: int) -> Project:
    return Project(out / f"{name_of(source)}.data", out / f"{name_of(source)}.cfg", names, *sizes)


def create_detector(source: Path, opened: Opened, base: Network, out: Path, pretrained: bool = False) -> Project:
    """Writes the split, a .names, a .data and a cfg into `out`."""
    splits = {}
    for split, samples in ("train", opened.train), ("valid", opened.valid):
        paths = _from_project([sample.path for sample in samples], source, out)
        if opened.category_ids:
            splits[f"{split}.json"] = json.dumps(_coco(samples, paths, opened))
        else:
            splits[f"{split}.txt"] = _lines(paths)
    net = scheduled(
        adapt_detector(base, opened.train, len(opened.names)), len(opened.train), len(opened.names), pretrained
    )
    return _write(_project(source, out, opened.names, len(opened.train), len(opened.valid)), net, splits, {})


def create_classifier(source: Path, opened: OpenedClasses, base: Network, out: Path, pretrained: bool) -> Project:
    """Likewise."""
    names, train, valid = opened
    lists = {"train.txt": train.files, "valid.txt": valid.files}
    splits = {name: _lines(_from_project(images, source, out)) for name, images in lists.items()}
    net = scheduled(adapt_classifier(base, len(names)), train.size, len(names), pretrained)
    keys = {"labels": f"{name_of(source)}.names", "top": str(min(len(names), 3))}
    return _write(_project(source, out, names, train.size, valid.size), net, splits, keys)
