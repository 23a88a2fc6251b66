"""The decoded images of a training set, on the device that augments them.

They lie end to end in one array whose shape never changes. Its first part keeps images until it is full: each epoch
visits every image once, so evicting would gain nothing. The rest holds the others for one slice of a batch at a time.
"""

import functools
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.augment.sources import Sources
from jdarknet.data.images import ImageLike, read_header, read_image
from jdarknet.data.packing import packed, padded_length
from jdarknet.data.parallel import ordered_map
from jdarknet.formats.errors import DarknetError
from jdarknet.kernels.kernel import how_many, power_of_two
from jdarknet.ops.target import device_memory

_LOAD_PIXELS = 1 << 21  # are decoded by one task, and sent together
_MOST_PIXELS = 1 << 30  # are kept, so that a place fits in 32 bits
_PASSING_PIXELS = 1 << 27  # are held besides, and about as many again are on their way
_MEMORY_SHARE = 1 / 16
_ABSENT = -1


class Images(NamedTuple):
    """Files, or arrays, and the sizes that they are decoded at."""

    sources: Sequence[ImageLike]
    channels: int
    reductions: np.ndarray
    extents: np.ndarray  # [N, 2] of width and height

    @classmethod
    def of(cls, sources: Sequence[ImageLike], channels: int, short_side: float) -> Images:
        """A file is halved for as long as its shorter side stays at least `short_side`."""
        if isinstance(sources[0], np.ndarray):
            extents = np.array([np.asarray(image).shape[1::-1] for image in sources], int)
            return cls(sources, channels, np.ones(len(sources), int), extents.astype(np.int32))
        extents = np.array([read_header(Path(str(path))).size for path in sources], int)
        reductions = np.array([power_of_two(int(side / short_side)) for side in extents.min(1)])
        return cls(sources, channels, reductions, -(-extents // reductions[:, None]).astype(np.int32))

    def read(self, index: int) -> np.ndarray:
        image = read_image(self.sources[index], self.channels, int(self.reductions[index]))
        if list(image.shape[1::-1]) != self.extents[index].tolist():
            raise DarknetError(f"{self.sources[index]!s}: its size has changed since training began")
        return image


class _Load(NamedTuple):
    start: int
    content: Any  # the indices of some images, and later their pixels


class _Ready(NamedTuple):
    """Follows the loads that a batch needs."""

    start: np.ndarray
    extent: np.ndarray
    cargo: Any


@functools.partial(jax.jit, donate_argnums=0)
def _written(pixels: jax.Array, start: int, new: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(pixels, new, start, 0)


class Store:
    """Its `rows` are how many of a batch's may be asked for at once: all, or a divisor if their images are large."""

    def __init__(self, images: Images, rows: int, per_row: int, device: jax.Device, cache_bytes: int | None) -> None:
        """Each row shows up to `per_row` images. By default a sixteenth of the device's memory keeps them."""
        self._images, self._device, self._sizes = images, device, images.extents.prod(1, np.int64)
        cache_bytes = int(_MEMORY_SHARE * device_memory(device)) if cache_bytes is None else cache_bytes
        total, largest = int(self._sizes.sum()), np.sort(self._sizes)[::-1]
        self._capacity = min(cache_bytes // images.channels, total, _MOST_PIXELS)

        def most_pixels(rows: int) -> int:
            return int(largest[: rows * per_row].sum())

        # Whatever the cache: a slice of another size may round differently.
        divisors = (count for count in range(rows, 0, -1) if rows % count == 0)
        self.rows = next((count for count in divisors if most_pixels(count) <= _PASSING_PIXELS), 1)
        passing = 0 if self._capacity == total else most_pixels(self.rows)
        overhang = padded_length(min(max(_LOAD_PIXELS, int(largest[0])), total))  # of the last load
        self._shape = self._capacity + passing + overhang, images.channels
        if self._shape[0] > np.iinfo(np.int32).max:
            raise DarknetError(f"images of up to {largest[0]:,} pixels are too large to train on; scale them down")
        load = max(_LOAD_PIXELS, int(self._sizes.mean()))
        self._loads_ahead = how_many(min(most_pixels(rows), _PASSING_PIXELS), load)

    def stream(self, batches: Iterable[tuple[np.ndarray, Any]], threads: int) -> Generator[tuple[Sources, Any]]:
        """For each array of indices, where those images are until the next; with whatever came beside it."""
        with jax.default_device(self._device):
            pixels = jnp.zeros(self._shape, np.uint8)
        ahead = max(2 * threads, self._loads_ahead + 2)
        for step in ordered_map(self._sent, self._steps(batches), threads, ahead):
            if isinstance(step, _Ready):
                yield Sources(pixels, step.start, step.extent), step.cargo
            else:
                with jax.default_device(self._device):
                    pixels = _written(pixels, *step)

    def _steps(self, batches: Iterable[tuple[np.ndarray, Any]]) -> Iterator[_Load | _Ready]:
        starts, used = np.full(len(self._sizes), _ABSENT, np.int32), 0
        for indices, cargo in batches:
            missing = np.unique(indices[starts[indices] == _ABSENT])
            fits = used + self._sizes[missing].cumsum() <= self._capacity
            kept, passing = missing[fits], missing[~fits]
            for group, first in (kept, used), (passing, self._capacity):
                starts[group] = first + self._sizes[group].cumsum() - self._sizes[group]
                yield from (_Load(int(starts[load[0]]), load) for load in self._in_loads(group))
            yield _Ready(starts[indices], self._images.extents[indices], cargo)
            starts[passing] = _ABSENT
            used += int(self._sizes[kept].sum())

    def _in_loads(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        while len(indices):
            count = max(np.count_nonzero(self._sizes[indices].cumsum() < _LOAD_PIXELS), 1)
            yield indices[:count]
            indices = indices[count:]

    def _sent(self, step: _Load | _Ready) -> _Load | _Ready:
        if isinstance(step, _Ready):
            return step
        pixels, _ = packed([self._images.read(index) for index in step.content])
        with jax.default_device(self._device):
            return step._replace(content=jax.device_put(pixels))
