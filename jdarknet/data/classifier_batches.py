"""Augmented batches for a classifier."""

import math
import random

import numpy as np

from jdarknet import ops
from jdarknet.data import mixing, photometric
from jdarknet.data.classification_set import ClassificationSet
from jdarknet.data.images import CACHE_BYTES, ImageCache
from jdarknet.data.resizing import warp
from jdarknet.data.sampling import Batch, generator, random_scale, shuffled
from jdarknet.layers import hierarchy
from jdarknet.network.graph import Network


class ClassifierBatches:
    """Darknet's recipe: scale the short side to between min_crop and max_crop, turn, crop, flip and recolour."""

    def __init__(self, net: Network, data: ClassificationSet, seed: int, cache_bytes: int = CACHE_BYTES) -> None:
        self._settings, self._data, self._seed, self._tree = net.settings, data, seed, net.class_tree
        self._classes = math.prod(net.nodes[-1].shape)
        self._order = shuffled(len(data.images), seed)
        self._images = ImageCache(net.settings.channels, cache_bytes)
        settings = net.settings
        self._crops = (
            settings.min_ratio * settings.width if settings.min_ratio else settings.min_crop or settings.width,
            settings.max_ratio * settings.width if settings.max_ratio else settings.max_crop or 2 * settings.width,
        )

    def __call__(self, iteration: int, rows: range) -> Batch:
        images, truths = zip(*(self._row((iteration - 1) * self._settings.whole_batch + row) for row in rows))
        return np.stack(images), np.stack(truths)

    def _row(self, place: int) -> Batch:
        settings, rng = self._settings, generator(self._seed, place)
        image, truth = self._example(self._order(place), rng)
        if mix := mixing.choose_mix(settings, rng):
            image, truth = self._mixed(mix, image, truth, rng)
        if settings.blur and rng.random() < 0.25:
            image = photometric.blur(image, 15 if settings.blur == 1 else settings.blur)
        return photometric.add_noise(image, settings, rng), truth

    def _mixed(self, mix: str, image: np.ndarray, truth: np.ndarray, rng: random.Random) -> Batch:
        """Truths mix in proportion to the images."""
        parts = mixing.quadrants(image.shape, rng)[1:] if mix == "mosaic" else [mixing.patch(image.shape, rng)]
        others = [self._example(rng.randrange(len(self._data.images)), rng) for _ in parts]
        if mix == "mixup":
            return ((image + others[0][0].astype(np.uint16)) // 2).astype(np.uint8), (truth + others[0][1]) / 2
        change = np.zeros_like(truth)
        for part, (other, other_truth) in zip(parts, others):
            image[part.slices] = other[part.slices]
            change += math.prod(part.size) / math.prod(image.shape[:2]) * (other_truth - truth)
        return image, truth + change

    def _example(self, index: int, rng: random.Random) -> Batch:
        image = self._images[self._data.images[index]]
        view = warp(image, self._view(image.shape[0], image.shape[1], rng), self._settings.input_shape, (0,))
        return photometric.recolour(view, self._settings, rng), self._truth(self._data.classes[index])

    def _view(self, height: int, width: int, rng: random.Random) -> np.ndarray:
        settings = self._settings
        aspect, crop = random_scale(rng, settings.aspect), rng.randint(*sorted(map(round, self._crops)))
        step_y = min(height, width * aspect) / crop  # source pixels for each output pixel
        step_x = step_y * aspect
        slack_x, slack_y = abs(width - settings.width * step_x) / 2, abs(height - settings.height * step_y) / 2
        shift_x, shift_y = rng.uniform(-slack_x, slack_x), rng.uniform(-slack_y, slack_y)
        if settings.flip and rng.random() < 0.5:
            step_x = -step_x
        angle = math.radians(rng.uniform(-settings.angle, settings.angle))
        cos, sin = math.cos(angle), math.sin(angle)
        x, y = shift_x - step_x * (settings.width - 1) / 2, shift_y - step_y * (settings.height - 1) / 2
        return np.array(
            [
                [cos * step_x, -sin * step_y, cos * x - sin * y + (width - 1) / 2],
                [sin * step_x, cos * step_y, sin * x + cos * y + (height - 1) / 2],
            ]
        )

    def _truth(self, label: np.integer) -> np.ndarray:
        if self._tree:
            lineage, known = hierarchy.targets(np.asarray(label), self._tree)
            return np.where(known, lineage, ops.SECRET_NUM).astype(np.float32)
        eps = self._settings.label_smooth_eps
        truth = np.full(self._classes, eps / max(self._classes - 1, 1), np.float32)
        truth[label] = 1 - eps
        return truth
