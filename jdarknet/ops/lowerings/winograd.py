"""Winograd's F(m×m, 3×3): a 3×3, stride-1 convolution in (m+2)²/m² multiplications an output in place of 9.

    y = Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A

for each tile of m×m outputs. Summed over channels, the middle term is one batched matrix product. The relative error
in float32 is about 1e-6 for m = 2 and 1e-5 for m = 4.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jdarknet.ops.arrays import Array, namespace
from jdarknet.ops.windows import Pair, Window, pad_map, total


@functools.cache
def _matrices(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Aᵀ, G and Bᵀ, by evaluating polynomials at a few small points and at infinity, and interpolating back."""
    points = np.array([0, 1, -1, 2, -2, 0.5, -0.5][: tile + 1])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Moving these factors from B to G leaves small whole numbers in the transforms that run on every call.
    factors = np.append((points[:, None] - points + np.eye(tile + 1)).prod(1), 1)[:, None]
    interpolation = np.linalg.inv(evaluation(tile + 2)).T
    return evaluation(tile).T, evaluation(3) / factors, np.round(interpolation * factors, 9)


def _combine(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """Matrix times a list of arrays, as adds that skip the zeros. The rows are stacked along `axis`."""
    rows = [total(part if c == 1 else float(c) * part for c, part in zip(row, parts) if c) for row in matrix]
    return jnp.stack(rows, axis)


def _overlapping(x: Array, axis: int, tile: int) -> list[Array]:
    """Cuts `axis` into tiles, and returns each of the tile+2 places of the overlapping windows."""
    count = x.shape[axis] // tile - 1
    x = x.reshape(*x.shape[:axis], count + 1, tile, *x.shape[axis + 1 :])
    windows = [lax.slice_in_dim(x, k // tile, k // tile + count, axis=axis) for k in range(tile + 2)]
    return [lax.index_in_dim(window, k % tile, axis + 1, keepdims=False) for k, window in enumerate(windows)]


def _tiles(size: Sequence[int], tile: int) -> Pair:
    return -(-size[0] // tile), -(-size[1] // tile)


def _transform_input(x: Array, window: Window, tile: int) -> Array:
    """[B, H, W, C] to Bᵀ x B: [(tile+2)², all tiles, C]."""
    bt, tiles = _matrices(tile)[2], _tiles(window.output_size(x.shape[1:3]), tile)
    x = pad_map(x, [(p[0], (t + 1) * tile - n - p[0]) for p, t, n in zip(window.padding, tiles, x.shape[1:3])])
    rows = lax.optimization_barrier(_combine(bt, _overlapping(x, 1, tile), 0))
    both = _combine(bt, _overlapping(rows, 3, tile), 1)
    return lax.optimization_barrier(both.reshape((tile + 2) ** 2, -1, x.shape[3]))


def _transform_output(products: Array, batch: int, size: Pair, tile: int) -> Array:
    """[(tile+2)², all tiles, F] to Aᵀ m A: [B, H, W, F]."""
    at, (rows, columns), filters = _matrices(tile)[0], _tiles(size, tile), products.shape[2]
    products = lax.optimization_barrier(products).reshape(tile + 2, tile + 2, batch, rows, columns, filters)
    across = lax.optimization_barrier(_combine(at, jnp.unstack(products, axis=1), 4))
    y = _combine(at, jnp.unstack(across), 2)
    return y.reshape(batch, rows * tile, columns * tile, filters)[:, : size[0], : size[1]]


def _transform_gradient(g: Array, tile: int) -> Array:
    """The transpose of `_transform_output`."""
    a, (rows, columns) = _matrices(tile)[0].T, _tiles(g.shape[1:3], tile)
    g = pad_map(g, [(0, rows * tile - g.shape[1]), (0, columns * tile - g.shape[2])])
    g = g.reshape(g.shape[0], rows, tile, columns, tile, g.shape[3])
    down = lax.optimization_barrier(_combine(a, jnp.unstack(g, axis=2), 0))
    both = _combine(a, jnp.unstack(down, axis=4), 1)
    return lax.optimization_barrier(both.reshape((tile + 2) ** 2, -1, g.shape[5]))


def _transform_weights(weights: Array, tile: int) -> Array:
    g = _matrices(tile)[1]
    transformed = namespace(weights).matmul(np.kron(g, g).astype(weights.dtype), weights.reshape(9, -1))
    return transformed.reshape(-1, *weights.shape[2:])


def convolve(x: Array, weights: Array, window: Window, tile: int) -> Array:
    return _convolve(
        x,
        _transform_weights(weights, tile),
        lax.stop_gradient(weights) if not isinstance(weights, np.ndarray) else weights,
        window,
        tile,
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def _convolve(x: Array, transformed: Array, weights: Array, window: Window, tile: int) -> Array:
    return _forward(x, transformed, weights, window, tile)[0]


def _forward(x: Array, transformed: Array, weights: Array, window: Window, tile: int) -> tuple[Array, tuple]:
    v = _transform_input(x, window, tile)
    return _transform_output(v @ transformed, x.shape[0], window.output_size(x.shape[1:3]), tile), (v, weights)


def _backward(window: Window, tile: int, residuals: tuple, g: Array) -> tuple[Array, Array, None]:
    v, weights = residuals
    g = lax.optimization_barrier(g)
    (a, b), (c, d) = window.padding
    dx = convolve(
        g, weights[::-1, ::-1].swapaxes(2, 3), window._replace(padding=((2 - a, 2 - b), (2 - c, 2 - d))), tile
    )
    return dx, jnp.einsum("ktc,ktf->kcf", v, _transform_gradient(g, tile)), None


_convolve.defvjp(_forward, _backward)
