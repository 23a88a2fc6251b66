"""From a folder of labelled images to the files that training needs."""

import contextlib
import json
import random
import re
from pathlib import Path
from typing import NamedTuple

from jdarknet.data.detection_set import DetectionSet, Sample, label_file, read_detection_set
from jdarknet.data.images import images_under
from jdarknet.formats.datafile import quoted, read_names
from jdarknet.formats.errors import DarknetError, raise_all, warn
from jdarknet.formats.files import locate, write_text
from jdarknet.formats.labels import read_coco, read_darknet_labels, read_voc_objects
from jdarknet.network.cfg import save_cfg
from jdarknet.network.graph import Network
from jdarknet.tasks.adapt import adapt

BASES = {path.stem: path for path in sorted((Path(__file__).parent / "bases").glob("*.cfg"))}
_HELD_OUT, _MOST_HELD_OUT = 0.2, 2000
_VALID = ("valid", "val", "validation")


class Project(NamedTuple):
    data: Path
    cfg: Path
    names: list[str]
    train: list[Sample]
    valid: list[Sample]


def _coco_file(folder: Path, images: list[Path]) -> Path | None:
    """The annotations, for a folder whose images have no label files."""
    if any(map(label_file, images)):
        return None
    found = sorted([*folder.glob("*.json"), *folder.glob("annotations/*.json")])
    if len(found) != 1:
        cause = f"{len(found)} JSON files; name them as train and valid in a .data file" if found else "no labels"
        raise DarknetError(f"{folder}: has {cause}. Labels are Darknet .txt, VOC .xml, or one COCO .json")
    return found[0]


def _find_names(folder: Path, images: list[Path], coco: Path | None) -> list[str]:
    files = [
        path for pattern in ("*.names", "classes.txt", "_darknet.labels") for path in sorted(folder.rglob(pattern))
    ]
    if coco:
        return read_coco(coco).names
    if len(lists := {tuple(read_names(path)) for path in files}) > 1:
        raise DarknetError(f"{' and '.join(map(str, files))} name different classes; choose one with -names")
    if lists:
        return list(lists.pop())
    voc, highest = set(), 0
    for path in filter(None, map(label_file, images)):
        with contextlib.suppress(DarknetError):  # reading the set reports it
            if path.suffix == ".xml":
                voc |= {name for name, _ in read_voc_objects(path)}
            else:
                highest = max([highest, *(int(row[0]) for _, row in read_darknet_labels(path, []) if row[0] < 10_000)])
    if not voc:
        warn(f"{folder} has no .names or classes.txt, so the classes are numbered; edit the names file that is written")
    return sorted(voc) or [f"class{index}" for index in range(highest + 1)]


def _members(folder: Path, samples: list[Sample], names: tuple[str, ...]) -> set[Path]:
    """The images that the folder itself puts in a split, by a list such as valid.txt or a subfolder such as valid/."""
    if listed := next((path for name in names if (path := folder / f"{name}.txt").is_file()), None):
        return {locate(line, folder).resolve() for line in read_names(listed)}
    inside = (sample.path for sample in samples if sample.path.is_relative_to(folder))
    return {path.resolve() for path in inside if set(names) & set(path.relative_to(folder).parts)}


def _split(folder: Path, samples: list[Sample], seed: int) -> tuple[list[Sample], list[Sample]]:
    paths = [sample.path.resolve() for sample in samples]
    training = _members(folder, samples, ("train",)) or set(paths) - _members(folder, samples, ("test",))
    if not (held := _members(folder, samples, _VALID)):
        count = min(max(round(_HELD_OUT * len(training)), 1), _MOST_HELD_OUT, len(training))
        held = set(random.Random(seed).sample(sorted(training), count))
    train, valid = (
        [sample for sample, path in zip(samples, paths) if path in part] for part in (training - held, held)
    )
    if not train or not valid:
        raise DarknetError(f"{folder}: {len(samples)} image(s) leave none to {'validate' if train else 'train'} on")
    if rest := len(samples) - len(train) - len(valid):
        warn(f"{folder}: {rest} image(s) are outside its own training and validation splits, and are left out")
    return train, valid


def _write_split(path: Path, samples: list[Sample], data: DetectionSet) -> None:
    paths = {sample.id: str(sample.path.absolute()) for sample in samples}
    if data.category_ids is None:
        write_text(path, "".join(f"{sample.path.absolute()}\n" for sample in samples))
        return
    document = json.loads(data.source.read_bytes())
    document["images"] = [
        image | {"file_name": paths[image["id"]]} for image in document["images"] if image["id"] in paths
    ]
    document["annotations"] = [entry for entry in document["annotations"] if entry["image_id"] in paths]
    write_text(path, json.dumps(document))


def create(folder: Path, base: Network, out: Path, names: list[str] | None = None, seed: int = 0) -> Project:
    """Writes the split, a .names, a .data and a cfg into `out`, and overwrites nothing."""
    if not (images := images_under(folder)):
        raise DarknetError(f"{folder}: is not a folder with images in it")
    coco, stem = _coco_file(folder, images), folder.resolve().name
    suffixes = {"names": f"{stem}.names", "data": f"{stem}.data", "cfg": f"{stem}.cfg"}
    suffixes |= {split: f"{split}.{'json' if coco else 'txt'}" for split in ("train", "valid")}
    files = {role: out / name for role, name in suffixes.items()}
    if existing := [str(path) for path in files.values() if path.exists()]:
        raise DarknetError(f"{', '.join(existing)} already there; choose another folder with -out")
    names = names or _find_names(folder, images, coco)
    problems = [
        f"{str(path)!a}: its name is not UTF-8; rename it" for path in images if re.search("[\udc80-\udcff]", str(path))
    ]
    data = read_detection_set(coco or folder, folder, names, problems, decode=True)
    raise_all(problems)
    train, valid = _split(folder, data.samples, seed)
    net = adapt(base, train, len(names))
    _write_split(files["train"], train, data)
    _write_split(files["valid"], valid, data)
    write_text(files["names"], "".join(f"{name}\n" for name in names))
    entries = {role: files[role] for role in ("train", "valid", "names")} | {"backup": out / "backup"}
    write_text(
        files["data"],
        f"classes = {len(names)}\n" + "".join(f"{key} = {quoted(path.absolute())}\n" for key, path in entries.items()),
    )
    save_cfg(net, files["cfg"])
    return Project(files["data"], files["cfg"], names, train, valid)
