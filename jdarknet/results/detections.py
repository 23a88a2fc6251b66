"""What a detector found in one image."""

import dataclasses
import json
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex, overload

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from jdarknet.data.images import ImageLike, read_image
from jdarknet.results.drawing import Mark, colour_of, marked


class Detection(NamedTuple):
    """One row of `Detections`, in plain Python values.

    Attributes:
        name: of its class.
        class_id: the index of its class.
        score: from 0 to 1.
        xyxy: left, top, right and bottom, in pixels.

    Example:
        >>> jd.Detections(np.float32([[1, 2, 3, 4]]), np.ones(1), np.zeros(1, int), (8, 8), ["cat"])[0]
        Detection(name='cat', class_id=0, score=1.0, xyxy=(1.0, 2.0, 4.0, 6.0))
    """

    name: str
    class_id: int
    score: float
    xyxy: tuple[float, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """What was found in one image, best first. A box that scores in two classes has two rows.

    It has a length, and yields each row as a `Detection`. A slice, a mask or a list of indices selects rows. As in
    Darknet, boxes may reach past the image's edges, in every form.

    Attributes:
        boxes: [N, 4]: left, top, width and height, in pixels.
        scores: [N], from 0 to 1.
        classes: [N], their indices.
        image_size: height and width.
        class_names: those of all the detector's classes, if it knows them.
        path: the image's file, if it came from one. No pixels are kept.

    Example:
        >>> found = jd.detector(net, params, state)("jdarknet-demo/shapes/0000.jpg")
        >>> sure = found[found.scores > 0.5]
        >>> sure.xyxy.shape == (len(sure), 4), sure[0].name in ("disc", "square", "triangle")
        (True, True)
        >>> sure.picture().save("found.png")
    """

    boxes: Float[np.ndarray, "found 4"]
    scores: Float[np.ndarray, " found"]
    classes: Int[np.ndarray, " found"]
    image_size: tuple[int, ...]
    class_names: Sequence[str] = ()
    path: Path | None = None

    @classmethod
    def of_labels(cls, rows: np.ndarray, size: tuple[int, ...], class_names: Sequence[str] = ()) -> Detections:
        rows = rows[rows[:, 3] > 0]  # without the padding
        return cls(in_pixels(rows[:, 1:], size), np.ones(len(rows)), rows[:, 0].astype(int), size, class_names)

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        return map(Detection, self.names, self.classes.tolist(), self.scores.tolist(), map(tuple, self.xyxy.tolist()))

    @overload
    def __getitem__(self, rows: slice | np.ndarray | Sequence[int]) -> Detections: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, rows: SupportsIndex) -> Detection: ...
    def __getitem__(self, rows: Any) -> Detections | Detection:
        if isinstance(rows, slice) or np.ndim(rows):
            return dataclasses.replace(
                self, boxes=self.boxes[rows], scores=self.scores[rows], classes=self.classes[rows]
            )
        (row,) = self[[operator.index(rows)]]
        return row

    def __repr__(self) -> str:
        height, width = self.image_size
        rows = [f"\n  {each.name} {each.score:.2f} at {[round(edge) for edge in each.xyxy]}" for each in self[:20]]
        return f"Detections: {len(self)} in {width}×{height}, as xyxy" + "".join(rows) + "\n  ..." * (len(self) > 20)

    @property
    def names(self) -> list[str]:
        """The name of each row's class, or its number if the names are not known."""
        return [self.class_names[kind] if self.class_names else str(kind) for kind in self.classes.tolist()]

    @property
    def xyxy(self) -> np.ndarray:
        """[N, 4]: left, top, right and bottom, in pixels."""
        return np.hstack([self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]])

    @property
    def xywh(self) -> np.ndarray:
        """[N, 4]: the centre's x and y, width and height, in pixels."""
        return np.hstack([self.boxes[:, :2] + self.boxes[:, 2:] / 2, self.boxes[:, 2:]])

    @property
    def relative_xyxy(self) -> np.ndarray:
        """[N, 4]: `xyxy` as shares of the image."""
        return self.xyxy / (self.image_size[::-1] * 2)

    @property
    def relative(self) -> np.ndarray:
        """[N, 4]: `xywh` as shares of the image, as in label files."""
        return self.xywh / (self.image_size[::-1] * 2)

    def clipped(self) -> Detections:
        """The same, with every box cut to the image."""
        return dataclasses.replace(self, boxes=from_edges(self.xyxy.astype(float).clip(0, self.image_size[::-1] * 2)))

    def to_json(self) -> str:
        """A list with an object for each row, which has the fields of `Detection`."""
        rounded = (row._replace(score=round(row.score, 6), xyxy=tuple(round(v, 2) for v in row.xyxy)) for row in self)
        return json.dumps([row._asdict() for row in rounded])

    def draw(self, image: ImageLike | None = None, *, scores: bool = True) -> np.ndarray:
        """A uint8 copy of the image with the boxes on it; a BGR frame stays BGR. The default is the file at `path`."""
        source = self.path if image is None else image
        if source is None:
            raise ValueError("these detections did not come from a file, so give the image to draw on")
        pixels = read_image(source)
        if pixels.shape[:2] != tuple(self.image_size):
            raise ValueError(f"the detections are of an image of {self.image_size}, not {pixels.shape[:2]}")
        if pixels.dtype != np.uint8:
            pixels = (255 * pixels.clip(0, 1)).round().astype(np.uint8)
        marks = [
            Mark([round(edge) for edge in xyxy], colour_of(kind), name, kind, f"{score:.2f}" if scores else "")
            for name, kind, score, xyxy in self.clipped()
        ]
        return marked(pixels, reversed(marks))

    def picture(self, image: ImageLike | None = None, *, bgr: bool = False) -> Image.Image:
        """`draw` as a PIL image, to save or show. `bgr` says that an array's channels are in that order."""
        return Image.fromarray(self.draw(None if image is None else read_image(image, bgr=bgr)))


def in_pixels(boxes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The inverse of `Detections.relative`."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]) * np.array(size[::-1] * 2, np.float32)


def from_edges(xyxy: np.ndarray) -> np.ndarray:
    """The inverse of `Detections.xyxy`."""
    return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])
