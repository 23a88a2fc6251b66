"""Resampling images of any sizes. Their sizes are data, so one compiled program serves them all."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Real

from jdarknet.kernels.bridge import calls
from jdarknet.kernels.graphs.formulas import Formula
from jdarknet.kernels.graphs.jaxprs import Graph
from jdarknet.kernels.host import Host
from jdarknet.kernels.kernel import how_many
from jdarknet.kernels.nests.painting import AFFINE, PAIR_BYTES, Painting
from jdarknet.ops.arrays import AnyArray, Array, namespace
from jdarknet.ops.primitives import Op

SLACK = PAIR_BYTES  # the pixels that must follow the last image
Finish = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]  # from channels and terms to channels


class Tiles(NamedTuple):
    """Rectangles of an output, and what each shows. All fields have the same leading axes."""

    start: Int[AnyArray, "*tiles"]  # of its source among the pixels
    extent: Int[AnyArray, "*tiles 2"]  # the source's width and height
    part: Int[AnyArray, "*tiles 4"]  # left, top, right and bottom in the output
    to_source: Float[AnyArray, "*tiles 2 3"]  # from (x, y, 1). Whole numbers are the centres of pixels
    fill: Float[AnyArray, "*tiles channels"]  # the colour beyond the source
    terms: Float[AnyArray, "*tiles terms"]  # for `finish`

    def tables(self) -> tuple[AnyArray, AnyArray]:
        """The integers and the floats, side by side."""
        xp, affine = namespace(*self), self.to_source.reshape(*self.start.shape, AFFINE)
        places = xp.concatenate([self.start[..., None], self.extent, self.part], -1, dtype=np.int32)
        return places, xp.concatenate([affine, self.fill, self.terms], -1, dtype=np.float32)


def paint(
    pixels: Real[AnyArray, "pixels channels"],
    tables: tuple[AnyArray, AnyArray],
    size: tuple[int, ...],
    finish: Finish,
    dtype: Any,
) -> Real[Array, "batch height width channels"]:
    """Each pixel is sampled bilinearly for the last tile that covers it. One that none covers has the first's fill.

    Args:
        pixels: the sources, each row by row, and then `SLACK` more.
        tables: of [B, T] tiles.
        size: the height and width of the outputs.
        finish: elementwise arithmetic on the samples, which come as floats on the scale of `pixels`.
        dtype: float32, or uint8, to which the values are rounded and clipped.
    """
    spec = _Spec((size[0], size[1]), finish, np.dtype(dtype))
    return _PAINT(*map(jnp.asarray, (*tables, pixels)), spec=spec)[0]


def _before_truncating(values: Array) -> Array:
    return jnp.clip(values + 0.5, 0, 255)


def to_bytes(values: Array) -> Array:
    """Rounded and clipped."""
    return _before_truncating(values).astype(jnp.uint8)


class _Spec(NamedTuple):
    size: tuple[int, int]
    finish: Finish
    dtype: np.dtype

    def finished(self, channels: int, *values: Array) -> Sequence[Array]:
        colours = self.finish(values[:channels], values[channels:])
        return list(map(_before_truncating, colours)) if self.dtype == np.uint8 else colours


def _within(position: Array, size: Array) -> tuple[Array, Array, Array]:
    """The pixels before and after the position, and the share of the latter."""
    position = jnp.clip(position, 0, (size - 1).astype(position.dtype))
    before = position.astype(jnp.int32)
    return before, jnp.minimum(before + 1, size - 1), position - jnp.floor(position)


def _between(first: Array, second: Array, share: Array) -> Array:
    return first + (second - first) * share


class _Paint(Op):
    def maps(self, spec: _Spec) -> int:
        return 2

    def suits_kernel(self, *types: Any) -> bool:
        return types[2].dtype == np.uint8 and types[2].shape[1] <= 4

    def plain(self, *arrays: Array, spec: _Spec) -> Sequence[Array]:
        places, floats, pixels = arrays
        return [jax.vmap(functools.partial(self._one, pixels, spec))(places, floats)]

    def _one(self, pixels: Array, spec: _Spec, places: Array, floats: Array) -> Array:
        rows, columns = jnp.indices(spec.size, jnp.int32)
        covers = [
            (left <= columns) & (columns < right) & (top <= rows) & (rows < bottom)
            for left, top, right, bottom in places[:, 3:]
        ]

        def of_own_tile(values: Array) -> Array:
            chosen = jnp.broadcast_to(values[0], spec.size)
            for value, is_covered in zip(values[1:], covers[1:]):
                chosen = jnp.where(is_covered, value, chosen)
            return chosen

        start, width, height = map(of_own_tile, places.T[:3])
        a, b, c, d, e, f, *others = map(of_own_tile, floats.T)
        across, down = columns.astype(jnp.float32), rows.astype(jnp.float32)
        x, y = a * across + (b * down + c), d * across + (e * down + f)
        is_inside = functools.reduce(jnp.logical_or, covers)
        for position, side in (x, width), (y, height):
            is_inside &= (position >= -0.5) & (position < side.astype(jnp.float32) - 0.5)
        (left, right, across), (top, bottom, down) = _within(x, width), _within(y, height)

        def sampled(channel: int) -> Array:
            def at(row: Array, column: Array) -> Array:
                return pixels.at[start + row * width + column, channel].get(mode="clip").astype(jnp.float32)

            above, below = (_between(at(row, left), at(row, right), across) for row in (top, bottom))
            return jnp.where(is_inside, _between(above, below, down), others[channel])

        channels = pixels.shape[1]
        colours = spec.finished(channels, *map(sampled, range(channels)), *others[channels:])
        return jnp.stack(colours, -1).astype(spec.dtype)

    def kernel(self, host: Host, *arrays: Any, spec: _Spec) -> Sequence[Array]:
        places, floats, pixels = arrays[0].array, arrays[1].array, arrays[2]
        (batch, tiles, fields), (count, channels) = floats.shape, pixels.shape
        inputs = [jax.ShapeDtypeStruct((1,), np.float32)] * (fields - AFFINE)
        finish = Formula.of(Graph.of(jax.make_jaxpr(functools.partial(spec.finished, channels))(*inputs)))
        kernel = Painting(host, (batch, *spec.size, channels), tiles, finish, spec.dtype == np.uint8)
        return calls.run(kernel, places, floats, pixels, jnp.int32([count - how_many(PAIR_BYTES, channels)]))


_PAINT = _Paint("jdarknet_paint")
