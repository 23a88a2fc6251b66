"""Winograd's F(m×m, 3×3): a 3×3, stride-1 convolution in (m+2)²/m² multiplications an output in place of 9.

    y = Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A

for each tile of m×m outputs. Summed over channels, the middle term is one batched matrix product. The gradients are
the same steps transposed, and share one transform of dy.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.ops.arrays import Array
from jdarknet.ops.lowerings.library import batched_product
from jdarknet.ops.windows import Pair, Window, pad_map, total

# Where the polynomials are evaluated, besides infinity. These round several times less than the textbook's 1 and 2.
_POINTS = {2: [0, 1, -1], 4: [0, 0.625, -0.625, 1.5, -1.5]}


@functools.cache
def _matrices(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Aᵀ, G and Bᵀ."""
    points = np.array(_POINTS[tile], float)

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Moving these factors from B to G leaves exact binary fractions in the transforms that run on every call.
    factors = np.append((points[:, None] - points + np.eye(tile + 1)).prod(1), 1)[:, None]
    interpolation = np.linalg.inv(evaluation(tile + 2)).T
    return evaluation(tile).T, evaluation(3) / factors, np.round(interpolation * factors, 12)


def _combine(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """Matrix times a list of arrays, as adds that skip the zeros. The rows are stacked along `axis`."""
    rows = [
        total(part if c == 1 else lax.mul(np.float32(c), part) for c, part in zip(row, parts) if c) for row in matrix
    ]
    return lax.concatenate([lax.expand_dims(row, [axis]) for row in rows], axis)


def _apart(x: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, k, axis, keepdims=False) for k in range(x.shape[axis])]


def _overlapping(x: Array, axis: int, tile: int) -> list[Array]:
    """Cuts `axis` into tiles, and returns each of the tile+2 places of the overlapping windows."""
    count = x.shape[axis] // tile - 1
    x = x.reshape(*x.shape[:axis], count + 1, tile, *x.shape[axis + 1 :])
    own, following = (_apart(lax.slice_in_dim(x, k, k + count, axis=axis), axis + 1) for k in (0, 1))
    return own + following[:2]


def _tiles(size: Sequence[int], tile: int) -> Pair:
    return -(-size[0] // tile), -(-size[1] // tile)


def _stage(*static: str) -> Callable:
    """Layers of one shape then share a trace, which shortens start-up."""
    return functools.partial(jax.jit, static_argnames=static)


@_stage("window", "tile")
def _transform_input(x: Array, window: Window, tile: int) -> Array:
    """[B, H, W, C] to Bᵀ x B: [(tile+2)², all tiles, C]."""
    bt, tiles = _matrices(tile)[2], _tiles(window.output_size(x.shape[1:3]), tile)
    x = pad_map(x, [(p[0], (t + 1) * tile - n - p[0]) for p, t, n in zip(window.padding, tiles, x.shape[1:3])])
    rows = lax.optimization_barrier(_combine(bt, _overlapping(x, 1, tile), 0))
    both = _combine(bt, _overlapping(rows, 3, tile), 1)
    return lax.optimization_barrier(both).reshape((tile + 2) ** 2, -1, x.shape[3])


@_stage("size", "tile")
def _transform_output(products: Array, size: Pair, tile: int) -> Array:
    """[(tile+2)², panels, all tiles, F/panels] to Aᵀ m A: [B, H, W, F]."""
    at, (rows, columns), (_, panels, _, width) = _matrices(tile)[0], _tiles(size, tile), products.shape
    if panels == 1:
        parts = _apart(products.reshape(tile + 2, tile + 2, -1, rows, columns, width), 1)
    else:
        products = products.reshape(tile + 2, tile + 2, panels, -1, rows, columns, width)
        parts = [jnp.moveaxis(part, 1, 4) for part in _apart(products, 1)]
    across = lax.optimization_barrier(_combine(at, parts, 4))
    across = lax.optimization_barrier(across.reshape(*across.shape[:5], -1))
    y = _combine(at, _apart(across, 0), 2)
    return y.reshape(-1, rows * tile, columns * tile, panels * width)[:, : size[0], : size[1]]


@_stage("tile")
def _output_transposed(g: Array, tile: int) -> Array:
    a, (rows, columns) = _matrices(tile)[0].T, _tiles(g.shape[1:3], tile)
    g = lax.optimization_barrier(pad_map(g, [(0, rows * tile - g.shape[1]), (0, columns * tile - g.shape[2])]))
    g = g.reshape(g.shape[0], rows, tile, columns, tile, g.shape[3])
    down = lax.optimization_barrier(_combine(a, _apart(g, 2), 0))
    both = _combine(a, _apart(down, 4), 1)
    return lax.optimization_barrier(both).reshape((tile + 2) ** 2, -1, g.shape[5])


def _overlap_add(parts: list[Array], axis: int, tile: int) -> Array:
    """The transpose of `_overlapping` and Bᵀ: a tile takes its own terms and the last two of the tile before it."""
    b = _matrices(tile)[2].T

    def shifted(before: int) -> list[Array]:
        sides = [(before, 1 - before, 0) if index == axis else (0, 0, 0) for index in range(parts[0].ndim)]
        return [lax.pad(part, np.float32(0), sides) for part in parts]

    y = _combine(np.hstack([b[:tile], np.pad(b[tile:], ((0, tile - 2), (0, 0)))]), shifted(0) + shifted(1), axis + 1)
    return lax.optimization_barrier(y).reshape(*y.shape[:axis], -1, *y.shape[axis + 2 :])


@_stage("size", "window", "tile")
def _input_transposed(dv: Array, size: Pair, window: Window, tile: int) -> Array:
    rows, columns = _tiles(window.output_size(size), tile)
    dv = lax.optimization_barrier(dv).reshape(tile + 2, tile + 2, -1, rows, columns, dv.shape[2])
    dx = _overlap_add(_apart(_overlap_add(_apart(dv, 1), 3, tile), 0), 1, tile)
    (top, _), (left, _) = window.padding
    return dx[:, top : top + size[0], left : left + size[1]]


def _weight_matrix(tile: int) -> np.ndarray:
    """G w Gᵀ, for the nine taps as a column."""
    g = _matrices(tile)[1]
    return np.kron(g, g).astype(np.float32)


def _transform_weights(weights: Array, tile: int) -> Array:
    return (_weight_matrix(tile) @ weights.reshape(9, -1)).reshape(-1, *weights.shape[2:])


def _forward(x: Array, weights: Array, size: Pair, window: Window, tile: int) -> tuple[Array, tuple[Array, Array]]:
    v, u = _transform_input(x, window, tile), _transform_weights(weights, tile)
    return _transform_output(batched_product(v, u), window.output_size(size), tile), (v, u)


def _backward(size: Pair, window: Window, tile: int, residuals: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    (v, u), dm = residuals, _output_transposed(g, tile)
    dx = _input_transposed(lax.dot_general(dm, u, (([2], [2]), ([0], [0]))), size, window, tile)
    du = lax.dot_general(v, dm, (([1], [1]), ([0], [0])))
    dweights = (_weight_matrix(tile).T @ du.reshape(len(du), -1)).reshape(3, 3, *u.shape[1:])
    return lax.optimization_barrier((dx, dweights))  # or XLA puts one off, and keeps the transforms


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def _convolve(x: Array, weights: Array, size: Pair, window: Window, tile: int) -> Array:
    return _forward(x, weights, size, window, tile)[0]


_convolve.defvjp(_forward, _backward)


def applies(window: Window) -> bool:
    return (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))


def in_blocks(x: Array, weights: np.ndarray, window: Window, tile: int) -> Array:
    """For inference: each run of channels through its own narrow kernel, of [3, 3, blocks, C, F]."""
    blocks, size = weights.shape[2], window.output_size(x.shape[1:3])
    apart = lax.collapse(jnp.moveaxis(x.reshape(*x.shape[:3], blocks, -1), 3, 0), 0, 2)
    v, u = _transform_input(apart, window, tile), _transform_weights(weights, tile)
    products = batched_product(v.reshape(len(v) * blocks, -1, v.shape[2]), u.reshape(-1, *u.shape[2:]))
    y = _transform_output(products.reshape(len(v), 1, -1, u.shape[3]), size, tile)
    return jnp.moveaxis(y.reshape(blocks, len(x), *size, -1), 0, 3).reshape(len(x), *size, -1)


def convolve(x: Array, weights: Array, window: Window, tile: int) -> Array:
    if isinstance(weights, np.ndarray):  # a custom_vjp would move them into the program, to be transformed each call
        return _forward(x, weights, x.shape[1:3], window, tile)[0]
    return _convolve(x, weights, x.shape[1:3], window, tile)
