"""Images in, results out: decoding, the network and what follows it, a batch at a time on each thread."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, Literal, TypeVar

import jax
import numpy as np

from jdarknet.data.images import Fitted, ImageLike, fit, read_image
from jdarknet.data.parallel import ordered_map
from jdarknet.formats.errors import DarknetError
from jdarknet.network.graph import Network
from jdarknet.network.predictor import slice_size, specialize
from jdarknet.ops.arrays import Array

Result = TypeVar("Result")


class Pipeline(Generic[Result]):
    """Call it with a path or an RGB array of any size for one result, or with a list of them for a list."""

    def __init__(
        self,
        net: Network,
        function: Callable[[Array], Any],
        mode: Literal["stretch", "letterbox", "crop"],
        finish: Callable[[Any, Fitted, tuple[int, ...]], Result],
    ) -> None:
        if len(net.settings.input_shape) != 3:
            raise DarknetError("this network takes a flat input, not images")
        self._shape, self._mode, self._finish = net.settings.input_shape, mode, finish
        self._run, self._batch = specialize(function), slice_size(net)

    def __call__(self, images: ImageLike | Iterable[ImageLike]) -> Any:
        if isinstance(images, str | os.PathLike) or getattr(images, "ndim", 4) < 4:
            return _raised(self._process([images], 1)[0])  # type: ignore[list-item]
        return list(self.each(list(images)))

    def each(self, images: Iterable[ImageLike], eager: bool = False) -> Iterator[Result]:
        """Results one by one, in constant memory. `eager` never waits for more images to fill a batch."""
        return map(_raised, self.attempts(images, eager))

    def attempts(self, images: Iterable[ImageLike], eager: bool = False) -> Iterator[Result | DarknetError]:
        """Like `each`, but an image that cannot be read yields its error, and the rest go on."""
        size = 1 if eager else self._batch
        if isinstance(images, Sequence):
            size = min(size, 1 << max(len(images) - 1, 0).bit_length())
        stream = iter(images)
        batches = iter(lambda: list(itertools.islice(stream, size)), [])
        return itertools.chain.from_iterable(ordered_map(lambda batch: self._process(batch, size), batches))

    def _process(self, sources: list[ImageLike], size: int) -> list[Result | DarknetError]:
        results: list[Any] = [None] * len(sources)
        ready: dict[int, tuple[Fitted, tuple[int, ...]]] = {}
        for index, source in enumerate(sources):
            try:
                image = read_image(source, self._shape[2])
                ready[index] = fit(image, self._shape, self._mode), image.shape[:2]
            except DarknetError as error:
                results[index] = error
        if ready:
            pixels = [fitted.pixels for fitted, _ in ready.values()]
            outputs, tree = jax.tree.flatten(
                jax.device_get(self._run(np.stack(pixels + pixels[:1] * (size - len(pixels)))))
            )
            for index, row in zip(ready, zip(*outputs)):
                results[index] = self._finish(jax.tree.unflatten(tree, row), *ready[index])
        return results


def _raised(result: Result | DarknetError) -> Result:
    if isinstance(result, DarknetError):
        raise result
    return result
