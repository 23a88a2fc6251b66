"""From a folder of labelled images to the files that training needs."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from jdarknet.data.detection_set import Sample, detection_set, image_ids
from jdarknet.data.images import read_header
from jdarknet.data.layout.classes import find_names
from jdarknet.data.layout.discovery import survey
from jdarknet.data.layout.sources import gather_labels
from jdarknet.data.layout.splits import held_out
from jdarknet.data.layout.survey import Survey
from jdarknet.formats.datafile import quoted
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.formats.files import write_text
from jdarknet.formats.labels import Labels
from jdarknet.formats.paths import Bases
from jdarknet.network.cfg import save_cfg
from jdarknet.network.graph import Network
from jdarknet.tasks.adapt import adapt
from jdarknet.tasks.detect import in_pixels

BASES = {path.stem: path for path in sorted((Path(__file__).parent / "bases").glob("*.cfg"))}


class Project(NamedTuple):
    data: Path
    cfg: Path
    names: list[str]
    train: list[Sample]
    valid: list[Sample]


class Opened(NamedTuple):
    names: list[str]
    train: list[Sample]
    valid: list[Sample]
    category_ids: list[Any] | None  # if its labels must be copied into COCO files


def _root(source: Path) -> Path:
    return source if source.is_dir() else source.parent


def name_of(source: Path) -> str:
    """What the project of a folder, or of a file in it, is called."""
    return _root(source).resolve().name or "project"


def open_set(source: Path, names: list[str] | None = None, seed: int = 0) -> Opened:
    """Checks every image and label. The set's own split is kept; without one, some images are held out."""
    if not source.exists():
        raise DarknetError(f"{source}: No such folder")
    problems: list[str] = []
    found = survey(source, Bases(), problems)
    raise_all(problems)
    train, valid = found.divided()
    sources = gather_labels(found, train + valid, problems)
    names = names or find_names(found, sources)
    for path in sources:
        if re.search("[\r\n\udc80-\udcff]", str(path)):
            problems.append(f"{str(path)!a}: its name is not one line of UTF-8; rename it")
    data = detection_set(found, train + valid, sources, names, problems, decode=True)
    raise_all(problems)
    held = {entry.path for entry in valid} & sources.keys() or held_out(source, list(sources), seed)
    if held >= sources.keys():
        raise DarknetError(f"{source}: has no labelled image to train on, outside its validation and test splits")
    if not any(sources[path] for path in held) and valid:
        raise DarknetError(f"{source}: none of its {len(held)} validation images has a label file")
    return Opened(
        names,
        _with_given_ids(found, [sample for sample in data.samples if sample.path not in held]),
        _with_given_ids(found, [sample for sample in data.samples if sample.path in held]),
        None if _is_listable(found, sources) else data.category_ids or list(range(1, len(names) + 1)),
    )


def _is_listable(found: Survey, sources: dict[Path, list[Labels]]) -> bool:
    """Whether a list of the images would lead to the same labels: by their own files, and a data.yaml near them."""
    annotation_files = {each.path for each in found.annotations}
    has_poses = any(each.keypoint_values for each in found.descriptions)
    needing_yaml = [path for path, each in sources.items() if found.descriptions and (has_poses or not each)]
    in_annotations = any(each and each[0].path in annotation_files for each in sources.values())
    return not in_annotations and all(found.label_files.description(path.parent) for path in needing_yaml)


def _with_given_ids(found: Survey, samples: list[Sample]) -> list[Sample]:
    """The files of two splits may number their images alike."""
    ids = image_ids(found, [sample.path for sample in samples])
    return [sample._replace(id=id_) for sample, id_ in zip(samples, ids)]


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
        raise DarknetError(f"{', '.join(existing)} already there; choose another folder with -out")
    net = adapt(base, opened.train, len(opened.names))
    write_text(out / files["train"], _split_text(opened.train, opened, _root(source), origin))
    write_text(out / files["valid"], _split_text(opened.valid, opened, _root(source), origin))
    write_text(out / files["names"], "".join(f"{name}\n" for name in opened.names))
    options = {"classes": str(len(opened.names)), **files, "backup": "backup", "origin": str(origin)}
    write_text(data, "".join(f"{key} = {quoted(value)}\n" for key, value in options.items()))
    save_cfg(net, cfg)
    return Project(data, cfg, opened.names, opened.train, opened.valid)
