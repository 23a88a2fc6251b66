"""Images in, results out. Threads decode ahead, and the network runs on the caller's thread, in its JAX contexts."""

import collections
import copy
import itertools
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jdarknet.augment.resizing import Fit, Fitting, fitted, fitting
from jdarknet.data.images import ImageLike, is_one_image, read_image
from jdarknet.data.packing import packed
from jdarknet.data.parallel import one_ahead, ordered_map, workers
from jdarknet.formats.errors import DarknetError
from jdarknet.network.graph import Network
from jdarknet.network.predictor import slice_size
from jdarknet.ops.arrays import Array
from jdarknet.ops.target import require_own_process

_FEW = 8  # the most frames in a batch, and the images that wait for one
_BATCH_PIXELS = 1 << 24  # at their full size. A batch ends with the image that passes this


class Seen(NamedTuple):
    """How the network saw an image."""

    size: tuple[int, ...]  # as it came
    share: tuple[float, float]  # of the input's width and height that it took, about the centre
    path: Path | None


class Read(NamedTuple):
    pixels: np.ndarray
    path: Path | None = None


type Attempt[T] = T | DarknetError


class _Batch(NamedTuple):
    images: list[Attempt[Seen]]
    outputs: Any  # for those that could be read; None if none could


class Stopwatch:
    """The seconds that the network took for each image, which is an equal part of its batch's."""

    def __init__(self) -> None:
        self.seconds: collections.deque[float] = collections.deque()
        self._compiled: set[tuple[int, ...]] = set()

    def timing(self, run: Callable[[Array], Any], x: Array, images: int) -> Any:
        if x.shape not in self._compiled:
            self._compiled.add(x.shape)
            jax.block_until_ready(run(x))
        began = time.perf_counter()  # waiting for the resize first would cost a twentieth of a small network's speed
        outputs = jax.block_until_ready(run(x))
        self.seconds.extend([(time.perf_counter() - began) / images] * images)
        return outputs

    def join(self, count: int) -> None:
        """The last `count` images were parts of one."""
        self.seconds.append(sum(self.seconds.pop() for _ in range(count)))


class Pipeline[Result]:
    """Call it with an image of any size for one result, or with a list of them for a list.

    An image is a path, a file's bytes, a PIL image or an array. Every method takes the options of `using`.
    """

    def __init__(
        self, net: Network, run: Callable[..., Any], mode: Fit, step: Callable[..., tuple[Any, Any]] | None = None
    ) -> None:
        """`step` is `run` for a recurrent network: it first takes the carry, and also returns the next one."""
        if len(net.settings.input_shape) != 3:
            raise DarknetError("this network takes a flat input, not images")
        self._settings, self._mode, self._step = net.settings, mode, step
        self._slice = slice_size(net)
        self._run = run
        self._bgr = False
        self._stopwatch: Stopwatch | None = None

    def using(self, *, bgr: bool | None = None) -> Self:
        """The same, with other options and the same compiled program. `bgr` says that arrays are in OpenCV's order."""
        changed = copy.copy(self)
        changed._bgr = self._bgr if bgr is None else bgr
        return changed

    def timed(self, stopwatch: Stopwatch) -> Self:
        changed = copy.copy(self)
        changed._stopwatch = stopwatch
        return changed

    def __call__(self, images: ImageLike | Iterable[ImageLike], **options: Any) -> Any:
        chosen = self.using(**options)
        if is_one_image(images) or getattr(images, "ndim", 4) < 4:
            return _raised(next(chosen._through(iter([chosen._read(images)]), 1, self._run, eager=True)))
        return list(chosen.each(list(images)))  # type: ignore[arg-type]

    def each(self, images: Iterable[ImageLike], eager: bool = False, **options: Any) -> Iterator[Result]:
        """Results one by one, in constant memory. `eager` never waits for more images to fill a batch."""
        return map(_raised, self.attempts(images, eager, **options))

    def follow(self, frames: Iterable[ImageLike], eager: bool = False, **options: Any) -> Iterator[Result]:
        """Like `each`, for the frames of one video: a recurrent network carries its state from each to the next.

        It holds at most 25 frames, and with `eager` two.
        """
        chosen, step, carry = self.using(**options), self._step, None

        def carrying(*arguments: Any) -> Any:
            nonlocal carry
            assert step
            outputs, carry = step(carry, *arguments)
            return outputs

        size = 1 if eager or step else min(self._slice, _FEW)
        images = ordered_map(chosen._read, _as_many(frames), threads=1, ahead=size)
        return map(_raised, chosen._through(images, size, carrying if step else self._run, eager))

    def attempts(self, images: Iterable[ImageLike], eager: bool = False, **options: Any) -> Iterator[Attempt[Result]]:
        """Like `each`, but an image that cannot be read yields its error, and the rest go on."""
        chosen, images = self.using(**options), _as_many(images)
        count = len(images) if isinstance(images, Sequence | np.ndarray) else math.inf
        size = 1 if eager else self._slice
        while size >= 2 * count > 0:
            size //= 2
        if count < math.inf and all(isinstance(image, np.ndarray) for image in images):
            return chosen._through(map(chosen._read, images), size, self._run, eager)
        read = ordered_map(chosen._read, images, ahead=workers() + min(size, _FEW), yielding=True)
        return chosen._through(read, size, self._run, eager)

    def _numbers(self) -> tuple[np.float32, ...]:
        """What `run` takes after the images."""
        return ()

    def _fetch(self, outputs: Any) -> Iterator[Any]:
        """The outputs of each image of a batch, on the host."""
        return iter(np.asarray(outputs))

    def _finish(self, outputs: Any, seen: Seen) -> Result:
        return outputs

    def _read(self, source: Any) -> Attempt[Read]:
        try:
            pixels = read_image(source, self._settings.channels, bgr=self._bgr)
        except DarknetError as error:
            return error
        return Read(pixels, Path(source).absolute() if isinstance(source, str | os.PathLike) else None)

    def _through(
        self, images: Iterator[Attempt[Read]], size: int, run: Callable, eager: bool
    ) -> Iterator[Attempt[Result]]:
        require_own_process()
        started = (self._started(batch, size, run) for batch in _in_batches(images, size))
        return itertools.chain.from_iterable(map(self._results, started if eager else one_ahead(started)))

    def _started(self, images: list[Attempt[Read]], count: int, run: Callable) -> _Batch:
        """JAX returns before the outputs are ready."""
        read = [image for image in images if isinstance(image, Read)]
        arrays, size = [image.pixels for image in read], self._settings.input_shape[:2]
        if len({array.dtype for array in arrays}) > 1:
            arrays = [array / np.float32(255) if array.dtype == np.uint8 else array for array in arrays]
        fittings = [fitting(array.shape, array.dtype, size, self._mode) for array in arrays]
        seen = (Seen(pixels.shape[:2], each.share, path) for (pixels, path), each in zip(read, fittings))
        described = [image if isinstance(image, DarknetError) else next(seen) for image in images]
        if not arrays:
            return _Batch(described, None)
        x = _input(arrays, fittings, count, size)
        if self._stopwatch:
            return _Batch(described, self._stopwatch.timing(lambda x: run(x, *self._numbers()), x, len(arrays)))
        return _Batch(described, run(x, *self._numbers()))

    def _results(self, batch: _Batch) -> Iterator[Attempt[Result]]:
        outputs = iter(()) if batch.outputs is None else self._fetch(batch.outputs)
        for image in batch.images:
            yield self._finish(next(outputs), image) if isinstance(image, Seen) else image


def _input(images: list[np.ndarray], fittings: list[Fitting], count: int, size: tuple[int, ...]) -> Array:
    """The network's input, filled up to `count` with copies of the first image."""
    pixels, starts = packed(images, [each.rows for each in fittings])
    places, floats, *_ = zip(*fittings, *fittings[:1] * (count - len(images)))
    table = np.array(places)
    table[: len(starts), 0] = starts
    return fitted(pixels, table, np.array(floats), size)


def _in_batches(images: Iterator[Attempt[Read]], size: int) -> Iterator[list[Attempt[Read]]]:
    batch: list[Attempt[Read]] = []
    pixels = 0
    try:
        for image in images:
            batch.append(image)
            pixels += math.prod(image.pixels.shape[:2]) if isinstance(image, Read) else 0
            if len(batch) == size or pixels > _BATCH_PIXELS:
                yield batch
                batch, pixels = [], 0
    except Exception:  # of the source, which must not cost the images before it
        yield from filter(None, [batch])
        raise
    yield from filter(None, [batch])


def _as_many(images: Any) -> Iterable[ImageLike]:
    return [images] if is_one_image(images) else images


def _raised[Result](result: Attempt[Result]) -> Result:
    if isinstance(result, DarknetError):
        raise result
    return result
