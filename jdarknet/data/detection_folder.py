"""A folder of labelled images as names and two splits, with no .data file."""

from pathlib import Path
from typing import Any, NamedTuple

from jdarknet.data.detection_set import Sample, detection_set, image_ids
from jdarknet.data.layout.classes import find_names
from jdarknet.data.layout.discovery import survey
from jdarknet.data.layout.sources import gather_labels
from jdarknet.data.layout.splits import held_out
from jdarknet.data.layout.survey import Survey, unwritable_names
from jdarknet.formats.errors import DarknetError, raise_all
from jdarknet.formats.labels import Labels
from jdarknet.formats.paths import Bases


class Opened(NamedTuple):
    names: list[str]
    train: list[Sample]
    valid: list[Sample]
    category_ids: list[Any] | None  # if its labels must be copied into COCO files
    checksum: int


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
    problems += unwritable_names(sources)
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
        data.checksum,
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
