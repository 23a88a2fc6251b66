"""Detections in the forms that other programs read."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jdarknet.data.detection_set import label_candidates, label_file
from jdarknet.formats.files import PathLike, replacing, write_text
from jdarknet.tasks.detect import Detections

_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


def default_category_ids(classes: int) -> list[int]:
    """COCO's own, which have gaps, as Darknet writes them; past 80 classes they just count on."""
    return [id_ for id_ in range(1, classes + 11) if id_ not in _UNUSED_COCO_IDS][:classes]


def _corners(found: Detections) -> np.ndarray:
    """Left, top, right and bottom, within the image."""
    corners = np.hstack([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]])
    return corners.astype(float).clip(0, found.image_size[::-1] * 2)


def coco_rows(found: Detections, image_id: int | str, category_ids: Sequence[int]) -> list[dict[str, Any]]:
    corners = _corners(found)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(3).tolist()
    return [
        {"image_id": image_id, "category_id": category_ids[kind], "bbox": box, "score": score}
        for kind, box, score in zip(found.classes.tolist(), boxes, found.scores.astype(float).round(6).tolist())
    ]


def voc_lines(found: Detections, image_id: str) -> Iterator[tuple[int, str]]:
    """Each detection's class and line. VOC counts pixels from 1."""
    for kind, score, corners in zip(
        found.classes, found.scores, np.minimum(_corners(found) + 1, found.image_size[::-1] * 2)
    ):
        yield kind, f"{image_id} {score:f} {' '.join(f'{edge:f}' for edge in corners)}\n"


def frame_record(found: Detections, frame: int, filename: str | None, names: Sequence[str]) -> dict[str, Any]:
    """One entry of Darknet's result.json."""
    objects = [
        {
            "class_id": kind,
            "name": names[kind],
            "relative_coordinates": dict(zip(("center_x", "center_y", "width", "height"), box)),
            "confidence": round(score, 6),
        }
        for kind, box, score in zip(
            found.classes.tolist(), found.relative.astype(float).round(6).tolist(), found.scores.tolist()
        )
    ]
    return {"frame_id": frame, **({} if filename is None else {"filename": filename}), "objects": objects}


@contextlib.contextmanager
def json_array(path: PathLike | None) -> Iterator[Callable[[Any], object]]:
    """Yields a function that appends to a JSON array, without holding it in memory. Ctrl-C keeps what there is."""
    if path is None:
        yield lambda item: None
        return
    interrupt, separators = None, itertools.chain(["\n"], itertools.repeat(",\n"))
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write("[")
        try:
            yield lambda item: file.write(next(separators) + json.dumps(item))
        except KeyboardInterrupt as error:
            interrupt = error
        file.write("\n]\n")
    if interrupt:
        raise interrupt


def save_labels(found: Detections, image: Path) -> Path | None:
    """Writes a label file beside the image. If it already has labels they are left alone, and their file returned."""
    if existing := label_file(image):
        return existing
    corners = _corners(found) / (found.image_size[::-1] * 2)
    boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    best = np.sort(np.unique(found.boxes, axis=0, return_index=True)[1])  # one class a box
    lines = (f"{found.classes[i]} {' '.join(f'{value:.6f}' for value in boxes[i])}\n" for i in best)
    write_text(label_candidates(image)[0], "".join(lines))
    return None
