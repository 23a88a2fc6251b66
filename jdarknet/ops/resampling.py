"""Moving values between positions and channels."""

import functools

import jax
from jax import lax

from jdarknet.ops.arrays import Floats, Map, require_shape


def upsample(x: Map, stride: int = 2) -> Map:
    """Nearest-neighbour enlargement.

    Args:
        x: [B, H, W, C].
        stride: how often each position is repeated along both axes. A negative stride sums blocks.

    Returns:
        [B, H·stride, W·stride, C].

    Example:
        >>> jd.ops.upsample(jnp.ones((1, 4, 4, 3))).shape
        (1, 8, 8, 3)
    """
    require_shape("x", x, [None] * 4, "[B, H, W, C]")
    batch, height, width, channels = x.shape
    if stride < 0:
        rows, columns = height // -stride, width // -stride
        blocks = x[:, : rows * -stride, : columns * -stride].reshape(batch, rows, -stride, columns, -stride, channels)
        return blocks.sum((2, 4))
    return repeat_pixels(x, stride)


@functools.partial(jax.jit, static_argnames="stride")  # ONNX export finds it by this name
def repeat_pixels(x: Map, stride: int) -> Map:
    batch, height, width, channels = x.shape
    blocks = lax.broadcast_in_dim(x, (batch, height, stride, width, stride, channels), (0, 1, 3, 5))
    return blocks.reshape(batch, height * stride, width * stride, channels)


def space_to_depth(x: Map, stride: int) -> Map:
    """Channel c at offset (dy, dx) of a block becomes channel (dy·stride + dx)·C + c."""
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height // stride, stride, width // stride, stride, channels)
    return blocks.swapaxes(2, 3).reshape(batch, height // stride, width // stride, stride * stride * channels)


def depth_to_space(x: Map, stride: int) -> Map:
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height, width, stride, stride, channels // stride**2)
    return blocks.swapaxes(2, 3).reshape(batch, height * stride, width * stride, channels // stride**2)


def reinterpret(x: Floats, shape: tuple[int, ...]) -> Floats:
    """Gives each image the shape (H, W, C) or (N,), keeping the order that its values have in Darknet: C, H, W."""
    if x.shape[1:] == shape:
        return x
    if x.ndim == 4:
        x = x.transpose(0, 3, 1, 2)
    if len(shape) == 1:
        return x.reshape(x.shape[0], *shape)
    return x.reshape(x.shape[0], shape[2], *shape[:2]).transpose(0, 2, 3, 1)
