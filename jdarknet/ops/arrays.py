"""The types of arrays, with their shapes, and the check of a shape that a user gives."""

import contextlib
from collections.abc import Iterator, Sequence
from types import EllipsisType, ModuleType
from typing import TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray, Real

Array: TypeAlias = jax.Array
AnyArray: TypeAlias = jax.Array | np.ndarray
Key: TypeAlias = PRNGKeyArray

Scalar: TypeAlias = Float[Array, ""]
Floats: TypeAlias = Float[Array, "..."]
Map: TypeAlias = Float[Array, "batch height width channels"]
Rows: TypeAlias = Float[Array, "batch features"]
PerChannel: TypeAlias = Float[Array, " channels"]
Filters: TypeAlias = Float[AnyArray, "height width inputs filters"]
Boxes: TypeAlias = Float[Array, "... 4"]  # cx, cy, w, h
Examples: TypeAlias = Real[AnyArray, "..."]  # a network's input or its truth: [B, ...], or [T, B, ...]


def require_shape(name: str, array: AnyArray, shape: Sequence[int | EllipsisType | None], wanted: str) -> None:
    """Raises a `ValueError` unless the array has the shape, in which None is any size and ... any axes."""
    try:
        chex.assert_shape(array, shape)
    except AssertionError:
        raise ValueError(f"{name} must have shape {wanted}, not {np.shape(array)}") from None


@contextlib.contextmanager
def numpy_promotion() -> Iterator[None]:
    """For code that broadcasts and mixes types, whatever its caller forbids. It also serves as a decorator."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def namespace(*arrays: AnyArray) -> ModuleType:
    """`numpy` if all the arrays are on the host, else `jax.numpy`: for formulas that NMS and the loader share."""
    return np if all(isinstance(array, np.ndarray | np.generic) for array in arrays) else jnp
