"""A drawn data set, for the demo: discs, squares and triangles on blotchy backgrounds."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from jdarknet import ops
from jdarknet.formats.files import replacing, write_text

NAMES = ("disc", "square", "triangle")
_FINER = 2  # shapes are drawn larger, and shrunk to smooth their edges
_TURN = np.linspace(0, 2 * np.pi, 40)
_OUTLINES = (  # each fills the square from -1 to 1
    np.column_stack([np.cos(_TURN), np.sin(_TURN)]),
    np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]),
    np.array([[0, -1], [1, 1], [-1, 1]]),
)


def _picture(rng: np.random.Generator, size: int) -> tuple[Image.Image, np.ndarray]:
    blotches, labels = Image.fromarray(rng.integers(20, 110, (5, 5, 3), np.uint8)), np.zeros((0, 5))
    image = blotches.resize((_FINER * size, _FINER * size), Image.Resampling.BILINEAR)
    for kind in rng.integers(len(NAMES), size=rng.integers(2, 6)):
        side = rng.uniform(0.15, 0.4)
        box = np.array([*rng.uniform(side / 2, 1 - side / 2, 2), side, side])
        if not ops.box_iou(labels[:, 1:], box[None]).any():
            outline = (box[:2] + _OUTLINES[kind] * side / 2) * image.width
            ImageDraw.Draw(image).polygon(outline.ravel().tolist(), tuple(rng.integers(110, 256, 3).tolist()))
            labels = np.vstack([labels, [kind, *box]])
    return image.reduce(_FINER), labels


def draw_shapes(folder: Path, count: int, size: int = 256, seed: int = 0) -> None:
    """Writes images, a Darknet label file beside each, and classes.txt."""
    rng = np.random.default_rng(seed)
    write_text(folder / "classes.txt", "".join(f"{name}\n" for name in NAMES))
    for index in range(count):
        image, labels = _picture(rng, size)
        with replacing(folder / f"{index:04}.jpg") as partial:
            image.save(partial, quality=95)
        lines = [" ".join(map("{:g}".format, row)) + "\n" for row in labels]
        write_text(folder / f"{index:04}.txt", "".join(lines))
