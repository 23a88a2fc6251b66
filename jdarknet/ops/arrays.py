"""Code that serves both NumPy and JAX arrays.

Weights given as NumPy arrays are folded, transformed and packed on the host while a function is traced, and so only
once. The same lines run inside the compiled program when the weights are traced, as in training.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

Array = Any  # a JAX or NumPy array


def namespace(*arrays: Array) -> Any:
    """`numpy` if all the arrays are on the host, else `jax.numpy`."""
    return np if all(isinstance(array, np.ndarray | np.generic) for array in arrays) else jnp
