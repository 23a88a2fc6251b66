"""Images in, results out. Threads decode ahead, and the network runs on the caller's thread, in its JAX contexts."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from jdarknet.data.images import ImageLike, read_image
from jdarknet.data.parallel import ordered_map, workers
from jdarknet.data.resizing import Fit, Fitted, fit
from jdarknet.formats.errors import DarknetError
from jdarknet.kernels.kernel import power_of_two
from jdarknet.network.graph import Network
from jdarknet.network.predictor import slice_size, specialize
from jdarknet.ops.arrays import Examples
from jdarknet.ops.target import on_cpu

Result = TypeVar("Result")
_CALL_FLOPS = 4 << 30  # a call with this much work dwarfs its own cost in Python
_IMAGES_AT_WORK = 32  # bounds the video frames held, at their full size


class _Image(NamedTuple):
    fitted: Fitted
    size: tuple[int, ...]  # as it came


class _Batch(NamedTuple):
    images: list[_Image | DarknetError]
    arrays: Any  # the pixels of those that could be read, and later the network's outputs; None if none could


class Pipeline(Generic[Result]):
    """Call it with a path or an RGB array of any size for one result, or with a list of them for a list."""

    def __init__(
        self,
        net: Network,
        function: Callable[[Examples], Any],
        mode: Fit,
        finish: Callable[[Any, Fitted, tuple[int, ...]], Result],
        step: Callable[[Examples, Any], tuple[Any, Any]] | None = None,
    ) -> None:
        """`step` is `function` for a recurrent network: it also takes the carry, and returns the next one."""
        if len(net.settings.input_shape) != 3:
            raise DarknetError("this network takes a flat input, not images")
        self._shape, self._mode, self._finish, self._step = net.settings.input_shape, mode, finish, step
        self._slice = slice_size(net)
        self._run = specialize(function, self._slice)
        # A long job gives each call several images.
        images = min(power_of_two(_CALL_FLOPS // (net.flops + 1)), 8, _IMAGES_AT_WORK // workers()) if on_cpu() else 1
        self._long_batch = max(images // self._slice, 1) * self._slice

    def __call__(self, images: ImageLike | Iterable[ImageLike]) -> Any:
        if isinstance(images, str | os.PathLike) or getattr(images, "ndim", 4) < 4:
            return _raised(next(self._results(self._started(self._read([images], 1)))))
        return list(self.each(list(images)))

    def each(self, images: Iterable[ImageLike], eager: bool = False) -> Iterator[Result]:
        """Results one by one, in constant memory. `eager` never waits for more images to fill a batch."""
        return map(_raised, self.attempts(images, eager))

    def follow(self, frames: Iterable[ImageLike], eager: bool = False) -> Iterator[Result]:
        """Like `each`, for the frames of one video: a recurrent network carries its state from each to the next."""
        if self._step is None:
            yield from self.each(frames, eager)
            return
        carry = None
        for fitted, size in ordered_map(self._prepare, _as_many(frames)):
            outputs, carry = self._step(fitted.pixels[None], carry)
            yield self._finish(jax.tree.map(lambda y: np.asarray(y)[0], outputs), fitted, size)

    def attempts(self, images: Iterable[ImageLike], eager: bool = False) -> Iterator[Result | DarknetError]:
        """Like `each`, but an image that cannot be read yields its error, and the rest go on."""
        images = _as_many(images)
        count = len(images) if isinstance(images, Sequence) else math.inf
        if eager:
            size = 1
        elif count < 2 * workers() * self._long_batch:
            size = min(self._slice, 1 << max(int(count) - 1, 0).bit_length())
        else:
            size = self._long_batch
        stream = iter(images)
        batches = iter(lambda: list(itertools.islice(stream, size)), [])
        started = map(self._started, ordered_map(lambda batch: self._read(batch, size), batches))
        return itertools.chain.from_iterable(map(self._results, started if eager else _one_ahead(started)))

    def _prepare(self, source: ImageLike) -> _Image:
        image = read_image(source, self._shape[2])
        return _Image(fit(image, self._shape, self._mode), image.shape[:2])

    def _read(self, sources: list[Any], size: int) -> _Batch:
        images: list[_Image | DarknetError] = []
        for source in sources:
            try:
                images.append(self._prepare(source))
            except DarknetError as error:
                images.append(error)
        pixels = [image.fitted.pixels for image in images if isinstance(image, _Image)]
        filling = pixels[:1] * (size - len(pixels))
        return _Batch(images, np.stack(pixels + filling) if pixels else None)

    def _started(self, batch: _Batch) -> _Batch:
        """JAX returns before the outputs are ready."""
        return batch if batch.arrays is None else batch._replace(arrays=self._run(batch.arrays))

    def _results(self, batch: _Batch) -> Iterator[Result | DarknetError]:
        outputs, tree = jax.tree.flatten(jax.device_get(batch.arrays))
        rows = zip(*outputs)
        for image in batch.images:
            yield self._finish(jax.tree.unflatten(tree, next(rows)), *image) if isinstance(image, _Image) else image


def _one_ahead(batches: Iterator[_Batch]) -> Iterator[_Batch]:
    """Holds each batch back until the next is started, so that the device works while results are made."""
    held: list[_Batch] = []
    try:
        for batch in batches:
            yield from held
            held = [batch]
    except Exception:  # of the source, which must not cost the results before it
        yield from held
        raise
    yield from held


def _as_many(images: Any) -> Iterable[ImageLike]:
    """One path or one array is iterable too, but by letters or rows. [N, H, W] is a stack of grey images, if
    neither end could be channels."""
    shape: tuple[int, ...] = getattr(images, "shape", ())
    is_one = isinstance(images, str | os.PathLike) or len(shape) == 2 or (len(shape) == 3 and min(shape[::2]) <= 4)
    return [images] if is_one else images


def _raised(result: Result | DarknetError) -> Result:
    if isinstance(result, DarknetError):
        raise result
    return result
