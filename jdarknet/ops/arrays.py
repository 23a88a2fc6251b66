"""The types of arrays, with their shapes, and the check of a shape that a user gives."""

import contextlib
from collections.abc import Iterator, Sequence
from types import EllipsisType, ModuleType

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray, Real

Array = jax.Array
AnyArray = jax.Array | np.ndarray
Key = PRNGKeyArray

type Scalar = Float[Array, ""]
type Floats = Float[Array, "..."]
type Map = Float[Array, "batch height width channels"]
type Rows = Float[Array, "batch features"]
type PerChannel = Float[Array, " channels"]
type Filters = Float[AnyArray, "height width inputs filters"]
type Boxes = Float[Array, "... 4"]  # cx, cy, w, h
type Examples = Real[AnyArray, "..."]  # a network's input or its truth: [B, ...], or [T, B, ...]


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
