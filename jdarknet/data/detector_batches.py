"""Augmented batches for a detector, after AlexeyAB's loader."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from jdarknet.data import mixing, photometric
from jdarknet.data.detection_set import Sample
from jdarknet.data.images import CACHE_BYTES, ImageCache
from jdarknet.data.mixing import Rectangle
from jdarknet.data.resizing import warp
from jdarknet.data.sampling import Batch, generator, random_scale, shuffled
from jdarknet.formats.errors import DarknetError
from jdarknet.network.graph import Network

Size = tuple[int, int]  # height and width


class View(NamedTuple):
    """A crop of a sample, before it is drawn."""

    image: np.ndarray
    to_source: np.ndarray  # [2, 3], from output pixels
    boxes: np.ndarray  # [N, 5] rows of (class, left, top, right, bottom), in output pixels
    content: np.ndarray  # the same four edges, of the image itself


def _scaled_size(net: Network, factor: float) -> Size:
    step = net.settings.resize_step
    height, width = (int(factor * n / step + 1.5) * step for n in net.settings.input_shape[:2])
    if factor < 1 and (height > net.settings.height or width > net.settings.width):
        return net.settings.height, net.settings.width
    return height, width


def _size_range(net: Network) -> float:
    """With `random`, the factor by which the input may grow or shrink; else 0."""
    limit = net.detection_heads[-1].random
    return 1.4 if limit == 1 else limit and max(limit, 1 / limit)


def training_sizes(net: Network) -> list[Size]:
    limit = _size_range(net)
    if not limit:
        return [(net.settings.height, net.settings.width)]
    return sorted({_scaled_size(net, factor) for factor in np.linspace(1 / limit, limit, 1000)})


def size_problems(net: Network) -> list[str]:
    for height, width in training_sizes(net):
        try:
            net.nodes_for((height, width, net.settings.channels))
        except DarknetError as error:
            return [f"{error}\n    random= trains at {width}x{height} too; set resize_step in [net]"]
    return []


class DetectorBatches:
    """Truths have room for the most boxes that the data and its mixing can give, so none is ever dropped."""

    def __init__(self, net: Network, samples: Sequence[Sample], seed: int, cache_bytes: int = CACHE_BYTES) -> None:
        self._net, self._settings, self._head = net, net.settings, net.detection_heads[-1]
        self._samples, self._seed, self._order = samples, seed, shuffled(len(samples), seed)
        self._images = ImageCache(net.settings.channels, cache_bytes)
        is_paired = net.settings.mixup or net.settings.cutmix
        mixed = 4 if net.settings.mosaic else 1 + is_paired
        self._rows = max(mixed * max(len(sample.boxes) for sample in samples), 1)

    def size(self, iteration: int) -> Size:
        """With `random`, a new size every ten iterations; the largest for the first ten and the last hundred."""
        limit, period = _size_range(self._net), (iteration - 1) // 10
        if not limit:
            return self._settings.height, self._settings.width
        largest = period == 0 or iteration > self._settings.max_batches - 100
        return _scaled_size(self._net, limit if largest else random_scale(generator(self._seed, "size", period), limit))

    def __call__(self, iteration: int, rows: range) -> Batch:
        settings, size = self._settings, self.size(iteration)
        x = np.empty((settings.time_steps, len(rows), *size, settings.channels), np.uint8)
        truth = np.zeros((settings.time_steps, len(rows), self._rows, 5), np.float32)
        for step, column in np.ndindex(x.shape[:2]):
            x[step, column], boxes = self._row(iteration, rows[column], step, size)
            corners = boxes[:, 1:].reshape(-1, 2, 2) / size[::-1]
            truth[step, column, : len(boxes)] = np.column_stack(
                [boxes[:, 0], corners.mean(1), np.diff(corners, axis=1)[:, 0]]
            )
        return (x, truth) if self._net.is_recurrent else (x[0], truth[0])

    def _row(self, iteration: int, row: int, step: int, size: Size) -> Batch:
        settings = self._settings
        # A contrastive pair shows the same images twice. The frames of a tracked clip share all their random choices.
        pair, twin = divmod(row, 2) if settings.contrastive else (row, 0)
        place = (iteration - 1) * -(-settings.whole_batch // (1 + settings.contrastive)) + pair
        place = place if settings.track else place * settings.time_steps + step
        choices = generator(self._seed, place)
        geometry = generator(self._seed, place, "geometry", twin * settings.contrastive_jit_flip)
        colours = generator(self._seed, place, "colours", twin * settings.contrastive_color)
        later = step * choices.randint(1, settings.augment_speed) if settings.track else 0
        mix, count = mixing.choose_mix(settings, choices), len(self._samples)
        starts = [self._order(place), *(choices.randrange(count) for _ in range({None: 0, "mosaic": 3}.get(mix, 1)))]
        views = [self._view(self._samples[(start + later) % count], size, geometry) for start in starts]

        whole = Rectangle(0, 0, size[1], size[0])
        if mix == "mosaic":
            canvas, parts = np.empty((*size, settings.channels), np.uint8), []
            for view, part in zip(views, mixing.quadrants(size, geometry)):
                view = _against_centre(view, part, size)
                canvas[part.slices] = self._draw(view, part, colours)
                parts.append(_clipped(view.boxes, part))
            return canvas, np.concatenate(parts)
        image, boxes = self._draw(views[0], whole, colours), _clipped(views[0].boxes, whole)
        if mix is None:
            return image, boxes
        part = whole if mix == "mixup" else mixing.patch(size, geometry)
        other = self._draw(views[1], part, colours)
        if mix == "mixup":
            image = cv2.addWeighted(image, 0.5, other, 0.5, 0).reshape(image.shape)
        else:
            image[part.slices] = other
            boxes[_areas(_clipped(boxes, part)) > 0.75 * _areas(boxes)] = 0  # hidden under the patch
        return image, np.concatenate([boxes, _clipped(views[1].boxes, part)])

    def _view(self, sample: Sample, size: Size, rng: random.Random) -> View:
        """Moves each edge by up to `jitter` of the image, and opposite edges together by `resize`."""
        image, head = self._images[sample.path], self._head
        extent = np.array(image.shape[1::-1], float)
        grow = max(head.resize, 1 / head.resize)
        zoom = [rng.uniform((1 - grow) / 2, (1 - 1 / grow) / 2 if head.resize > 1 else 0) for _ in range(2)]
        margins = np.array([[rng.uniform(-head.jitter, head.jitter) + z for _ in range(2)] for z in zoom])
        margins[(margins.sum(1) > 0.9) | (margins.max(1) > 0.9)] = 0
        start, span = margins[:, 0] * extent, (1 - margins.sum(1)) * extent
        if self._settings.letter_box:
            bars = (extent / size[::-1]).max() * np.array(size[::-1]) - extent
            start, span = start - bars / 2, span + bars

        classes, centres, sides = np.split(sample.boxes, [1, 3], axis=1)
        corners = np.vstack([np.hstack([centres - sides / 2, centres + sides / 2]), [0, 0, 1, 1]]).reshape(-1, 2, 2)
        corners = ((corners * extent - start) / span * size[::-1]).reshape(-1, 4)
        to_source = np.column_stack(
            [np.diag((span - 1) / np.maximum(np.array(size[::-1]) - 1, 1)), start]
        )  # corners aligned
        if self._settings.flip and rng.random() < 0.5:
            to_source = to_source @ [[-1, 0, size[1] - 1], [0, 1, 0], [0, 0, 1]]
            corners[:, [0, 2]] = size[1] - corners[:, [2, 0]]
        return View(image, to_source, np.hstack([classes, corners[:-1]]), corners[-1])

    def _draw(self, view: View, part: Rectangle, rng: random.Random) -> np.ndarray:
        settings, view = self._settings, _moved(view, -part.left, -part.top)
        image = warp(view.image, view.to_source, part.size, cv2.mean(view.image[::8, ::8]))  # type: ignore[arg-type]
        image = photometric.recolour(image, settings, rng)
        if strength := settings.blur and rng.choice([0, 1, settings.blur]):
            image = _blurred(image, view.boxes, strength)
        return photometric.add_noise(image, settings, rng)


def _blurred(image: np.ndarray, boxes: np.ndarray, strength: int) -> np.ndarray:
    """Strength 1 blurs the background; more blurs all, by at most an eighth of the smallest object."""
    if strength > 1:
        return photometric.blur(image, int((boxes[:, 3:] - boxes[:, 1:3]).min(initial=8 * strength) / 8))
    result = photometric.blur(image, 17)
    for edges in boxes[:, 1:].clip(0).round().astype(int):
        result[Rectangle(*edges).slices] = image[Rectangle(*edges).slices]
    return result


def _moved(view: View, right: float, down: float) -> View:
    shift = np.array([right, down, right, down])
    to_source = view.to_source @ [[1, 0, -right], [0, 1, -down], [0, 0, 1]]
    return View(view.image, to_source, view.boxes + np.append(0, shift), view.content + shift)


def _against_centre(view: View, part: Rectangle, size: Size) -> View:
    """Slides a view until its corner, less any padding, touches the point where the quadrants meet."""
    left, top, right, bottom = view.content.clip(0, size[::-1] * 2)
    return _moved(
        view,
        part.left - left if part.left else part.right - right,
        part.top - top if part.top else part.bottom - bottom,
    )


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 3:] - boxes[:, 1:3]).prod(1)


def _clipped(boxes: np.ndarray, part: Rectangle) -> np.ndarray:
    """A box that is cropped to less than a pixel becomes a row of zeros, so that the others keep their rows."""
    edges = boxes[:, 1:].clip(part[:2] * 2, part[2:] * 2)
    visible = (edges[:, 2:] - edges[:, :2] >= np.minimum(boxes[:, 3:] - boxes[:, 1:3], 1)).all(1)
    return np.where(visible[:, None], np.hstack([boxes[:, :1], edges]), 0)
