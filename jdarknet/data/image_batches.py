"""Augmented batches of images. The host chooses and decodes them, and the device that trains does the rest."""

import functools
from collections.abc import Generator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from jdarknet.augment.mixing import Mix
from jdarknet.augment.recipes import Choice, augmented, cropping, mixes
from jdarknet.augment.sources import Size
from jdarknet.data.classification_set import ClassificationSet
from jdarknet.data.detection_set import Sample
from jdarknet.data.input_sizes import size_at, training_sizes
from jdarknet.data.sampling import Batch, Share, generator, joined, loader_threads, shares, shuffled
from jdarknet.data.store import Images, Store
from jdarknet.network.graph import Network


@functools.partial(jax.jit, static_argnums=1)
def _concatenated(parts: Sequence[Batch], axis: int) -> Batch:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis), *parts)


class ImageBatches:
    def __init__(self, net: Network, images: Images, seed: int, cache_bytes: int | None) -> None:
        self._net, self._images, self._seed, self._cache_bytes = net, images, seed, cache_bytes
        self._order, self._mixes = shuffled(len(images.sources), seed), mixes(net.settings)
        self._tiles = max((mix.images for mix in self._mixes), default=1)

    def size(self, iteration: int) -> Size:
        return self._net.settings.height, self._net.settings.width

    def labels(self, indices: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, iterations: range, sharding: NamedSharding | None = None) -> Generator[Batch]:
        own = shares(sharding, self._net.settings.whole_batch)
        threads = max(loader_threads() // len(own), 1)
        for parts in zip(*(self._on_device(share, iterations, threads) for share in own)):
            yield joined(sharding, parts)

    def _on_device(self, share: Share, iterations: range, threads: int) -> Generator[Batch]:
        settings = self._net.settings
        rows = range(settings.whole_batch)[share.rows]
        store = Store(self._images, len(rows), settings.time_steps * self._tiles, share.device, self._cache_bytes)
        slices = [slice(first, first + store.rows) for first in rows[:: store.rows]]
        stream = store.stream((self.choose(iteration, each) for iteration in iterations for each in slices), threads)
        for iteration in iterations:
            key = np.array([self._seed, ~iteration]).astype(np.uint32)  # the step's own is [seed, iteration]
            with jax.default_device(share.device):
                parts = [augmented(self._net, self.size(iteration), key, *next(stream)) for _ in slices]
                batch = parts[0] if len(parts) == 1 else _concatenated(parts, int(self._net.is_recurrent))
            yield batch

    def choose(self, iteration: int, rows: slice) -> tuple[np.ndarray, Choice]:
        """The sources of each image, as [images, tiles], and all else about it.

        A contrastive pair shows the same images twice. The frames of a tracked clip share all their random choices.
        """
        settings, rng = self._net.settings, generator(self._seed, "batch", iteration)
        pairs, twins = np.divmod(np.arange(settings.whole_batch), 1 + settings.contrastive)
        steps = np.arange(settings.time_steps)[:, None]
        # [steps, rows]: the independent draw that each image belongs to.
        own = np.tile(pairs, steps.shape) if settings.track else pairs * settings.time_steps + steps
        draws = int(own.max()) + 1
        mix, indices = self._draw(rng, np.arange((iteration - 1) * draws, iteration * draws))
        indices = indices[own]
        if settings.track:
            speeds = rng.integers(1, settings.augment_speed + 1, draws)
            indices = (indices + (steps * speeds[own])[..., None]) % len(self._images.sources)
        differs = np.array([settings.contrastive_jit_flip, settings.contrastive_color])
        leaders = own[..., None] * (1 + settings.contrastive) + twins[:, None] * differs
        indices, mix, leaders = (each[:, rows].reshape(-1, *each.shape[2:]) for each in (indices, mix[own], leaders))
        return indices, Choice(mix.astype(np.int32), self.labels(indices), leaders.astype(np.int32))

    def _draw(self, rng: np.random.Generator, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Half are mixed, with images from anywhere. An unused tile repeats the first, and so costs no decoding."""
        mix = rng.choice(self._mixes or [Mix.NONE], len(places)) * rng.integers(2, size=len(places))
        first = self._order(places)[:, None]
        others = rng.integers(len(self._images.sources), size=(len(places), self._tiles - 1))
        is_shown = np.arange(self._tiles) < np.array([each.images for each in Mix])[mix, None]
        return mix, np.where(is_shown, np.hstack([first, others]), first)


class DetectorBatches(ImageBatches):
    """Truths have room for the most boxes that the data and its mixing can give, so none is ever dropped."""

    def __init__(self, net: Network, samples: Sequence[Sample], seed: int, cache_bytes: int | None = None) -> None:
        head, longest = net.detection_heads[-1], max(map(max, training_sizes(net)))
        closest = longest * max(head.resize, 1) / max(1 - head.jitter, 0.1)  # few views come closer
        images = Images.of([sample.path for sample in samples], net.settings.channels, closest)
        super().__init__(net, images, seed, cache_bytes)
        self._boxes = [sample.boxes for sample in samples]
        self._most_boxes = max(*map(len, self._boxes), 1)

    def size(self, iteration: int) -> Size:
        return size_at(self._net, self._seed, iteration)

    def labels(self, indices: np.ndarray) -> np.ndarray:
        labels = np.zeros((indices.size, self._most_boxes, 5), np.float32)
        for rows, index in zip(labels, indices.ravel().tolist()):
            rows[: len(self._boxes[index])] = self._boxes[index]
        return labels.reshape(*indices.shape, -1, 5)


class ClassifierBatches(ImageBatches):
    def __init__(self, net: Network, data: ClassificationSet, seed: int, cache_bytes: int | None = None) -> None:
        crop = cropping(net.settings)
        closest = max(crop.short_sides) * max(crop.aspect, 1 / crop.aspect) ** 2
        super().__init__(net, Images.of(data.images, net.settings.channels, closest), seed, cache_bytes)
        self._classes = data.classes.astype(np.int32)

    def labels(self, indices: np.ndarray) -> np.ndarray:
        return self._classes[indices]
