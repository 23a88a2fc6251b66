"""Images in, results out. Threads decode ahead, and the network runs on the caller's thread, in its JAX contexts."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jdarknet.augment.resizing import Fit, Fitting, fitted, fitting
from jdarknet.data.images import ImageLike, read_image
from jdarknet.data.packing import packed
from jdarknet.data.parallel import one_ahead, ordered_map, workers
from jdarknet.formats.errors import DarknetError
from jdarknet.network.graph import Network
from jdarknet.network.predictor import slice_size, specialize
from jdarknet.ops.arrays import Array, Examples

_FEW = 8  # the most frames in a batch, and the images that wait for one
_BATCH_PIXELS = 1 << 24  # at their full size. A batch ends with the image that passes this
_Image = np.ndarray | DarknetError


class Seen(NamedTuple):
    """How the network saw an image."""

    size: tuple[int, ...]  # as it came
    share: tuple[float, float]  # of the input's width and height that it took, about the centre


class _Batch(NamedTuple):
    images: list[Seen | DarknetError]
    outputs: Any  # for those that could be read; None if none could


def on_host(outputs: Any) -> Iterator[Any]:
    """The outputs of each image of a batch."""
    arrays, tree = jax.tree.flatten(jax.device_get(outputs))
    return (jax.tree.unflatten(tree, rows) for rows in zip(*arrays))


class Pipeline[Result]:
    """Call it with a path or an RGB array of any size for one result, or with a list of them for a list."""

    def __init__(
        self,
        net: Network,
        function: Callable[[Examples], Any],
        mode: Fit,
        finish: Callable[[Any, Seen], Result],
        fetch: Callable[[Any], Iterator[Any]] = on_host,
        step: Callable[[Examples, Any], tuple[Any, Any]] | None = None,
    ) -> None:
        """`step` is `function` for a recurrent network: it also takes the carry, and returns the next one."""
        if len(net.settings.input_shape) != 3:
            raise DarknetError("this network takes a flat input, not images")
        self._settings, self._mode, self._finish, self._fetch, self._step = net.settings, mode, finish, fetch, step
        self._slice = slice_size(net)
        self._run = specialize(function)

    def __call__(self, images: ImageLike | Iterable[ImageLike]) -> Any:
        if isinstance(images, str | os.PathLike) or getattr(images, "ndim", 4) < 4:
            return _raised(next(self._results(self._started([self._read(images)], 1, self._run))))
        return list(self.each(list(images)))

    def each(self, images: Iterable[ImageLike], eager: bool = False) -> Iterator[Result]:
        """Results one by one, in constant memory. `eager` never waits for more images to fill a batch."""
        return map(_raised, self.attempts(images, eager))

    def follow(self, frames: Iterable[ImageLike], eager: bool = False) -> Iterator[Result]:
        """Like `each`, for the frames of one video: a recurrent network carries its state from each to the next.

        It holds at most 25 frames, and with `eager` two.
        """
        step, carry = self._step, None

        def carrying(x: Array) -> Any:
            nonlocal carry
            assert step
            outputs, carry = step(x, carry)
            return outputs

        size = 1 if eager or step else min(self._slice, _FEW)
        images = ordered_map(self._read, _as_many(frames), threads=1, ahead=size)
        return map(_raised, self._through(images, size, carrying if step else self._run, eager))

    def attempts(self, images: Iterable[ImageLike], eager: bool = False) -> Iterator[Result | DarknetError]:
        """Like `each`, but an image that cannot be read yields its error, and the rest go on."""
        images = _as_many(images)
        count = len(images) if isinstance(images, Sequence | np.ndarray) else math.inf
        size = 1 if eager else self._slice
        while size >= 2 * count > 0:
            size //= 2
        is_decoded = count < math.inf and all(isinstance(image, np.ndarray) for image in images)
        ahead = workers() + min(size, _FEW)
        read = map(self._read, images) if is_decoded else ordered_map(self._read, images, ahead=ahead, yielding=True)
        return self._through(read, size, self._run, eager)

    def _read(self, source: Any) -> _Image:
        try:
            return read_image(source, self._settings.channels)
        except DarknetError as error:
            return error

    def _through(self, images: Iterator[_Image], size: int, run: Callable, eager: bool) -> Iterator[Any]:
        started = (self._started(batch, size, run) for batch in _in_batches(images, size))
        return itertools.chain.from_iterable(map(self._results, started if eager else one_ahead(started)))

    def _started(self, images: list[_Image], count: int, run: Callable) -> _Batch:
        """JAX returns before the outputs are ready."""
        arrays, size = [image for image in images if isinstance(image, np.ndarray)], self._settings.input_shape[:2]
        if len({array.dtype for array in arrays}) > 1:
            arrays = [array / np.float32(255) if array.dtype == np.uint8 else array for array in arrays]
        fittings = [fitting(array.shape, array.dtype, size, self._mode) for array in arrays]
        seen = (Seen(array.shape[:2], each.share) for array, each in zip(arrays, fittings))
        described = [image if isinstance(image, DarknetError) else next(seen) for image in images]
        return _Batch(described, run(_input(arrays, fittings, count, size)) if arrays else None)

    def _results(self, batch: _Batch) -> Iterator[Result | DarknetError]:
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


def _in_batches(images: Iterator[_Image], size: int) -> Iterator[list[_Image]]:
    batch: list[_Image] = []
    pixels = 0
    try:
        for image in images:
            batch.append(image)
            pixels += math.prod(image.shape[:2]) if isinstance(image, np.ndarray) else 0
            if len(batch) == size or pixels > _BATCH_PIXELS:
                yield batch
                batch, pixels = [], 0
    except Exception:  # of the source, which must not cost the images before it
        yield from filter(None, [batch])
        raise
    yield from filter(None, [batch])


def _as_many(images: Any) -> Iterable[ImageLike]:
    """One path or one array is iterable too, but by letters or rows. [N, H, W] is a stack of grey images, if
    neither end could be channels."""
    shape: tuple[int, ...] = getattr(images, "shape", ())
    is_one = isinstance(images, str | os.PathLike) or len(shape) == 2 or (len(shape) == 3 and min(shape[::2]) <= 4)
    return [images] if is_one else images


def _raised[Result](result: Result | DarknetError) -> Result:
    if isinstance(result, DarknetError):
        raise result
    return result
