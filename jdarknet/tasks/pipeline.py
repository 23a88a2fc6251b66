"""Images in, results out: decoding, the network and what follows it, a batch at a time on each thread."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, Literal, TypeVar

import jax
import numpy as np

from jdarknet.data.images import ImageLike, read_image
from jdarknet.data.parallel import ordered_map, workers
from jdarknet.data.resizing import Fitted, fit
from jdarknet.formats.errors import DarknetError
from jdarknet.kernels.kernel import power_of_two
from jdarknet.network.graph import Network
from jdarknet.network.predictor import slice_size, specialize
from jdarknet.ops.arrays import Array
from jdarknet.ops.target import on_cpu

Result = TypeVar("Result")
_CALL_FLOPS = 4 << 30  # a call with this much work dwarfs its own cost in Python
_IMAGES_AT_WORK = 32  # bounds the video frames held, at their full size


class Pipeline(Generic[Result]):
    """Call it with a path or an RGB array of any size for one result, or with a list of them for a list."""

    def __init__(
        self,
        net: Network,
        function: Callable[[Array], Any],
        mode: Literal["stretch", "letterbox", "crop"],
        finish: Callable[[Any, Fitted, tuple[int, ...]], Result],
        step: Callable[[Array, Any], tuple[Any, Any]] | None = None,
    ) -> None:
        """`step` is `function` for a recurrent network: it also takes the carry, and returns the next one."""
        if len(net.settings.input_shape) != 3:
            raise DarknetError("this network takes a flat input, not images")
        self._shape, self._mode, self._finish, self._step = net.settings.input_shape, mode, finish, step
        self._slice = slice_size(net)
        self._run = specialize(function, self._slice)
        # A long job gives each thread several images a call.
        images = min(power_of_two(_CALL_FLOPS // (net.flops + 1)), 8, _IMAGES_AT_WORK // workers()) if on_cpu() else 1
        self._long_batch = max(images // self._slice, 1) * self._slice

    def __call__(self, images: ImageLike | Iterable[ImageLike]) -> Any:
        if isinstance(images, str | os.PathLike) or getattr(images, "ndim", 4) < 4:
            return _raised(self._process([images], 1)[0])  # type: ignore[list-item]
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
        return itertools.chain.from_iterable(ordered_map(lambda batch: self._process(batch, size), batches))

    def _prepare(self, source: ImageLike) -> tuple[Fitted, tuple[int, ...]]:
        image = read_image(source, self._shape[2])
        return fit(image, self._shape, self._mode), image.shape[:2]

    def _process(self, sources: list[ImageLike], size: int) -> list[Result | DarknetError]:
        results: list[Any] = [None] * len(sources)
        ready: dict[int, tuple[Fitted, tuple[int, ...]]] = {}
        for index, source in enumerate(sources):
            try:
                ready[index] = self._prepare(source)
            except DarknetError as error:
                results[index] = error
        if ready:
            pixels = [fitted.pixels for fitted, _ in ready.values()]
            batch = np.stack(pixels + pixels[:1] * (size - len(pixels)))
            outputs, tree = jax.tree.flatten(jax.device_get(self._run(batch)))
            for index, row in zip(ready, zip(*outputs)):
                results[index] = self._finish(jax.tree.unflatten(tree, row), *ready[index])
        return results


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
