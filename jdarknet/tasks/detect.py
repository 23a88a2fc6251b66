"""Finding objects in images."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet import ops
from jdarknet.augment.resizing import Fit
from jdarknet.formats.datafile import read_names
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike
from jdarknet.formats.tree import ClassMap
from jdarknet.layers.head import Decoded, Decoding, DetectionHead
from jdarknet.network.functions import stream
from jdarknet.network.graph import Network
from jdarknet.network.predictor import Forward, inference, specialize
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import Carry
from jdarknet.ops.arrays import Array, Examples
from jdarknet.results.detections import Detections, in_pixels
from jdarknet.tasks import candidates, tiles
from jdarknet.tasks.candidates import Candidates, Selection
from jdarknet.tasks.pipeline import Attempt, Pipeline, Read, Seen

_CENTRE = np.array([0.5, 0.5, 0, 0], np.float32)


def last_head(net: Network) -> DetectionHead:
    heads = net.detection_heads
    if not heads:
        raise DarknetError("this network is no detector: it has no [yolo], [Gaussian_yolo], [region] or [detection]")
    for head in heads:
        if head.classes != heads[0].classes:
            raise head.fault(f"classes={head.classes} differs from the first head's {heads[0].classes}", "classes")
    return heads[-1]


def class_count(net: Network, mapped: bool = False) -> int:
    """The classes of the network, or with `mapped` those of the data set that its `map` is for."""
    head = last_head(net)
    return len(head.map.classes) if mapped and head.map else head.classes


def default_fit(net: Network) -> Fit:
    return "letterbox" if net.settings.letter_box else "stretch"


def head_outputs(net: Network, forward: Forward, x: Examples) -> list[tuple[DetectionHead, Array]]:
    outputs = [y[0] for y in forward(x[None])] if net.is_recurrent else forward(x)
    heads = [net.layers[index] for index in net.heads]
    return [(head, y) for head, y in zip(heads, outputs) if isinstance(head, DetectionHead)]


def decoded(outputs: list[tuple[DetectionHead, Array]], decoding: Decoding) -> Decoded:
    with jax.numpy_rank_promotion("allow"):
        boxes, scores = zip(*(head.decode(y, decoding) for head, y in outputs))
    return jnp.concatenate(boxes, 1), jnp.concatenate(scores, 1)


def mapped_scores[Scores: (Array, np.ndarray)](scores: Scores, class_map: ClassMap | None) -> Scores:
    return scores[..., np.array(class_map.classes)] if class_map else scores


def decoder(
    net: Network,
    forward: Forward,
    thresh: float | Array = 0.25,
    hier: float = 0.5,
    class_map: ClassMap | None = None,
) -> Forward:
    """Wraps a forward pass to give every head's boxes [B, N, 4] and scores [B, N, classes]."""

    def decode(x: Examples) -> tuple[Array, Array]:
        decoding = Decoding(x.shape[1:3], net.rules, thresh, None if class_map else hier)
        boxes, scores = decoded(head_outputs(net, forward, x), decoding)
        return boxes, mapped_scores(scores, class_map)

    return decode


class _Options(NamedTuple):
    thresh: float = 0.25
    nms: float = 0.45
    classes: Sequence[int] | None = None
    agnostic: bool = False
    tile: int | None = None


class Detector(Pipeline[Detections]):
    """What `detector` returns. Call it with an image for its `Detections`, or with a list of them for a list.

    An image is a path, a file's bytes, a PIL image or an array. `each(images)` streams results in constant memory, and
    `follow(frames)` does so while a recurrent network carries its state. Every call takes the options of `using`, and
    none of them compiles the network again.

    Example:
        >>> detect = jd.detector(net, params, state)
        >>> found = detect("jdarknet-demo/shapes/0000.jpg", thresh=0.01, classes=["disc"])
        >>> set(found.names) <= {"disc"}
        True
    """

    def __init__(
        self,
        net: Network,
        run: Callable[..., Selection],
        letter_box: bool,
        class_map: ClassMap | None,
        names: Sequence[str] = (),
        step: Callable[..., tuple[Selection, Carry]] | None = None,
    ) -> None:
        super().__init__(net, run, "letterbox" if letter_box else default_fit(net), step)
        self._head, self._names, self._options = last_head(net), names, _Options()
        self._class_count = len(class_map.classes) if class_map else self._head.classes

    def using(self, *, bgr: bool | None = None, **options: Any) -> Self:
        """The same detector with other defaults. `thresh` and `nms` are as for `detector`. `classes` keeps just those,
        by name or number. `agnostic=True` lets boxes of different classes suppress each other. `tile=640` also detects
        in overlapping tiles that are so many pixels wide. `bgr=True` takes arrays in OpenCV's order."""
        if unknown := options.keys() - _Options._fields:
            raise TypeError(f"there is no option `{unknown.pop()}`; choose from bgr, {', '.join(_Options._fields)}")
        changed = super().using(bgr=bgr)
        if options.get("classes") is not None:
            options["classes"] = self._indices(options["classes"])
        changed._options = self._options._replace(**options)
        if (tile := changed._options.tile) is not None and not (isinstance(tile, numbers.Integral) and tile > 1):
            raise ValueError(f"`tile` is the width of a tile in the image's pixels, such as 640, not {tile!r}")
        if tile and self._step:
            raise DarknetError("`tile` is not supported for a recurrent network, whose state follows whole frames")
        return changed

    def _indices(self, classes: str | int | Iterable[str | int]) -> list[int]:
        names, indices = self._names or [str(index) for index in range(self._class_count)], []
        for wanted in classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]:
            matching = [index for index, name in enumerate(names) if wanted in (index, name)]
            if not matching:
                listed = ", ".join(names[:100]) + ", ..." * (len(names) > 100)
                raise DarknetError(f"`classes` has {wanted!r}, which is none of the {len(names)} classes: {listed}")
            indices += matching
        return indices

    def _numbers(self) -> tuple[np.float32]:
        return (np.float32(self._options.thresh),)

    def _fetch(self, outputs: Selection) -> Iterator[Candidates]:
        return candidates.fetched(outputs, self._options.thresh)

    def _finish(self, outputs: Candidates, seen: Seen) -> Detections:
        wanted = np.isfinite(np.asarray(outputs.boxes)).all(1)
        if self._options.classes is not None:
            wanted &= np.isin(outputs.classes, self._options.classes)
        boxes, scores, classes = (np.compress(wanted, array, 0) for array in outputs)
        boxes = (boxes - _CENTRE) / np.array(seen.share * 2, np.float32) + _CENTRE
        kept = self._survivors(boxes, scores, classes)
        boxes = in_pixels(boxes[kept], seen.size)
        return Detections(boxes, scores[kept], classes[kept], seen.size, self._names, seen.path)

    def _survivors(self, boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
        groups = None if self._options.agnostic else classes
        return ops.nms(boxes, scores, groups, self._options.nms, *self._head.overlap)

    def _through(
        self, images: Iterator[Attempt[Read]], size: int, run: Callable, eager: bool
    ) -> Iterator[Attempt[Detections]]:
        if self._options.tile is None:
            return super()._through(images, size, run, eager)
        return (self._in_tiles(image, size, run) if isinstance(image, Read) else image for image in images)

    def _in_tiles(self, image: Read, size: int, run: Callable) -> Attempt[Detections]:
        """Tiles have the shape of the network's input."""
        width = self._options.tile
        assert width
        height = max(round(width * self._settings.height / self._settings.width), 1)
        try:
            views = tiles.views_of(image.pixels.shape[:2], (height, width))
        except DarknetError as error:
            return error
        crops = (Read(image.pixels[top:bottom, left:right]) for left, top, right, bottom in views)
        parts: list = list(super()._through(crops, size, run, eager=False))
        if self._stopwatch:
            self._stopwatch.join(len(parts))
        found = tiles.joined(views, parts, self._options.agnostic)
        found = found[self._survivors(found.relative, found.scores, found.classes)]
        return dataclasses.replace(found, class_names=self._names, path=image.path)


def detector(
    net: Network,
    params: Params,
    state: State,
    thresh: float = 0.25,
    nms: float = 0.45,
    letter_box: bool = False,
    hier: float = 0.5,
    class_map: ClassMap | None = None,
    *,
    names: Sequence[str] | PathLike | None = None,
    **options: Any,
) -> Detector:
    """Prepares a detector for images of any size.

    Args:
        net: a detector.
        params: from `load`.
        state: likewise.
        thresh: the score that a detection must exceed.
        nms: the overlap allowed within a class, measured as the cfg's `nms_kind` says.
        letter_box: keep the aspect ratio, as `letter_box=1` in the cfg does; else images are stretched.
        hier: the probability down to which a class hierarchy is followed.
        class_map: score just these classes, numbered as it lists them.
        names: of the classes, or the file that has them; by default the network's own.
        **options: defaults for `classes`, `agnostic`, `tile` and `bgr`, as in `Detector.using`.

    Returns:
        A `Detector`: `detect(image)` gives the `Detections`.

    Example:
        >>> found = jd.detector(net, params, state)("jdarknet-demo/shapes/0000.jpg")
        >>> found.image_size, found[0].score > 0.5
        ((256, 256), True)
    """

    def select(forward: Forward, x: Examples, thresh: Array) -> Selection:
        return candidates.selected(decoder(net, forward, thresh, hier, class_map)(x), thresh)

    @jax.jit
    def step(params: Params, state: State, carry: Carry | None, x: Array, thresh: Array) -> tuple[Selection, Carry]:
        outputs, carry = stream(net, params, state, x[None], carry)
        return select(lambda _: outputs, x, thresh), carry

    known_names = _class_names(net, names, class_map)
    stepping = functools.partial(step, *jax.tree.map(jnp.array, (params, state))) if net.is_recurrent else None
    run = specialize(functools.partial(select, inference(net, params, state)))
    prepared = Detector(net, run, letter_box, class_map, known_names, stepping)
    return prepared.using(thresh=thresh, nms=nms, **options)


def _class_names(net: Network, given: Sequence[str] | PathLike | None, class_map: ClassMap | None) -> tuple[str, ...]:
    """Those of the classes that are scored; none if they are not known."""
    names = net.class_names if given is None else read_names(given) if isinstance(given, str | os.PathLike) else given
    if len(names) == class_count(net):
        return tuple(names[index] for index in class_map.classes) if class_map else tuple(names)
    if class_map and len(names) == len(class_map.classes):
        return tuple(names)
    if given is not None:
        raise DarknetError(f"`names` has {len(names)} class names, but the cfg has classes={class_count(net)}")
    return ()
