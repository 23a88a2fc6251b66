"""Detections in the forms that other programs read."""

import contextlib
import itertools
import json
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jdarknet.formats.files import PathLike, replacing, writing
from jdarknet.results.detections import Detections

SEPARATOR = ", \n"  # in Darknet's JSON arrays
_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_LINES_AT_ONCE = 200_000


def default_category_ids(classes: int) -> list[int]:
    """COCO's own, which have gaps, as Darknet writes them; past 80 classes they just count on."""
    return [id_ for id_ in range(1, classes + 11) if id_ not in _UNUSED_COCO_IDS][:classes]


def coco_rows(found: Detections, image_id: int | str, category_ids: Sequence[int]) -> list[dict[str, Any]]:
    boxes = found.clipped().boxes.round(3).tolist()
    return [
        {"image_id": image_id, "category_id": category_ids[kind], "bbox": box, "score": score}
        for kind, box, score in zip(found.classes.tolist(), boxes, found.scores.astype(float).round(6).tolist())
    ]


def voc_lines(found: Detections, image_id: str) -> Iterator[tuple[int, str]]:
    """Each detection's class and line. VOC counts pixels from 1."""
    boxes = np.minimum(found.clipped().xyxy + 1, found.image_size[::-1] * 2).tolist()
    for kind, score, (left, top, right, bottom) in zip(found.classes.tolist(), found.scores.tolist(), boxes):
        yield kind, f"{image_id} {score:f} {left:f} {top:f} {right:f} {bottom:f}\n"


def frame_record(found: Detections, frame: int, filename: str | None) -> str:
    """One entry of result.json. It has Darknet's very layout, as programs that follow a stream split it as text."""
    objects = [
        f'  {{"class_id":{kind}, "name":{json.dumps(name)}, "relative_coordinates":{{"center_x":{x:f}, '
        f'"center_y":{y:f}, "width":{width:f}, "height":{height:f}}}, "confidence":{score:f}}}'
        for (name, kind, score, _), (x, y, width, height) in zip(found, found.relative.tolist())
    ]
    source = "" if filename is None else f' "filename":{json.dumps(filename)}, \n'
    return f'{{\n "frame_id":{frame}, \n{source} "objects": [ \n{SEPARATOR.join(objects)}\n ] \n}}'


@contextlib.contextmanager
def json_array(path: PathLike | None) -> Iterator[Callable[[str], object]]:
    """Yields a function that appends JSON text to an array, without holding it in memory."""
    if path is None:
        yield lambda item: None
        return
    separators = itertools.chain(["\n"], itertools.repeat(SEPARATOR))
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:

        def append(item: str) -> None:
            with writing(path):
                file.write(next(separators) + item)

        file.write("[")
        yield append
        file.write("\n]\n")


def write_by_class(paths: Sequence[Path], lines: Iterable[tuple[int, str]]) -> None:
    """Writes each line to the file of its class. There may be more classes than a process can have files open."""
    with contextlib.ExitStack() as stack:
        partials, stream = [stack.enter_context(replacing(path)) for path in paths], iter(lines)
        for partial in partials:
            partial.write_text("")
        while chunk := sorted(itertools.islice(stream, _LINES_AT_ONCE), key=operator.itemgetter(0)):
            for kind, group in itertools.groupby(chunk, operator.itemgetter(0)):
                with partials[kind].open("a", encoding="utf-8", errors="surrogateescape") as file:
                    file.writelines(line for _, line in group)


def label_lines(found: Detections) -> str:
    """A Darknet label file, with one class a box."""
    boxes = found.clipped().relative
    best = np.sort(np.unique(found.boxes, axis=0, return_index=True)[1])
    return "".join(f"{found.classes[i]} {' '.join(f'{value:.6f}' for value in boxes[i])}\n" for i in best)
