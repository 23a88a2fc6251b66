"""All that is said about each image, by label files and annotation files."""

import collections
from collections.abc import Sequence
from pathlib import Path

from jdarknet.data.layout.label_files import is_label_file
from jdarknet.data.layout.survey import Entry, Survey, without_repeats
from jdarknet.data.pictures import is_drawn
from jdarknet.formats.errors import DarknetError, warn_of
from jdarknet.formats.labels import Labels, read_darknet_labels, read_voc_labels
from jdarknet.formats.ultralytics import DataYaml

_FORMATS = (
    "Labels are Darknet .txt, VOC .xml, COCO .json or CVAT's annotations.xml; for a classifier, a folder for each class"
)


def gather_labels(found: Survey, entries: Sequence[Entry], problems: list[str]) -> dict[Path, list[Labels]]:
    """Each image's sources, its own label files first. One with none has no objects; one that is absent is left out."""
    if found.is_annotation_file:
        return {entry.path: [image.labels for image in found.annotated[entry.path]] for entry in entries}
    files, sources, owners, bare = found.label_files, {}, collections.defaultdict(list), []

    def describe(image: Path) -> DataYaml | None:
        return files.description(image.parent) or next(iter(found.descriptions), None)

    for entry in without_repeats(entries):
        own, described = files.of(entry.path), describe(entry.path)
        own[1:] = [file for file in own[1:] if file.suffix.lower() == ".txt" or is_label_file(file)]  # not any XML
        sources[entry.path] = _read(own, described.keypoint_values if described else 0, problems)
        sources[entry.path] += [image.labels for image in found.annotated.get(entry.path, [])]
        for file in own:
            owners[file].append(entry.path)
        if not own and not sources[entry.path]:
            bare.append(entry)
    for file, images in owners.items():
        if len(images) > 1 and len({image.resolve() for image in images}) > 1:
            problems.append(f"{' and '.join(map(str, images))} share the labels in {file}; rename one of them")

    if bare and len(bare) == len(sources) and (found.files or found.descriptions):
        raise DarknetError("\n".join(found.unread) or f"{found.source}: has no labels. {_FORMATS}")
    skips_empty = any(labels.skips_empty for each in sources.values() for labels in each)
    fates: dict[str, list[Path]] = collections.defaultdict(list)
    for path, where in bare:
        if is_drawn(path):
            fates["picture(s) that jdarknet drew are left out"].append(path)
            del sources[path]
        elif found.annotations and not found.unread:
            fates["image(s) are in no annotation file, and are left out"].append(path)
            del sources[path]
        elif (skips_empty or describe(path)) and len(bare) < len(sources):
            fates["image(s) have no label file, which in this format means no objects"].append(path)
        else:
            problems += found.unread
            problems.append(
                f"{where}{path} has no label file, {path.stem}.txt or .xml, beside it or in labels/ or Annotations/ "
                "(an empty .txt means no objects)"
            )
    for fate, paths in fates.items():
        warn_of(found.source, paths, fate)
    return sources


def _read(files: list[Path], keypoint_values: int, problems: list[str]) -> list[Labels]:
    sources = []
    for file in files:
        try:
            is_voc = file.suffix.lower() == ".xml"
            sources.append(read_voc_labels(file) if is_voc else read_darknet_labels(file, problems, keypoint_values))
        except DarknetError as error:
            problems.append(str(error))
    return sources
