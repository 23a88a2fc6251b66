"""Formulas that serve both the host, as in NMS, and compiled programs."""

from typing import Any

import jax.numpy as jnp
import numpy as np

Array = Any  # a JAX or NumPy array


def namespace(*arrays: Array) -> Any:
    """`numpy` if all the arrays are on the host, else `jax.numpy`."""
    return np if all(isinstance(array, np.ndarray | np.generic) for array in arrays) else jnp
