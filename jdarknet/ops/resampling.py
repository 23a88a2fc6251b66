"""Moving values between positions and channels."""

import functools

import jax
from jax import lax

from jdarknet.ops.arrays import Array


def upsample(x: Array, stride: int = 2) -> Array:
    """Repeats each position of [B, H, W, C] `stride` times along both axes. A negative stride sums blocks."""
    batch, height, width, channels = x.shape
    if stride < 0:
        rows, columns = height // -stride, width // -stride
        blocks = x[:, : rows * -stride, : columns * -stride].reshape(batch, rows, -stride, columns, -stride, channels)
        return blocks.sum((2, 4))
    return repeat_pixels(x, stride)


@functools.partial(jax.jit, static_argnames="stride")  # ONNX export finds it by this name
def repeat_pixels(x: Array, stride: int) -> Array:
    batch, height, width, channels = x.shape
    blocks = lax.broadcast_in_dim(x, (batch, height, stride, width, stride, channels), (0, 1, 3, 5))
    return blocks.reshape(batch, height * stride, width * stride, channels)


def space_to_depth(x: Array, stride: int) -> Array:
    """Channel c at offset (dy, dx) of a block becomes channel (dy·stride + dx)·C + c."""
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height // stride, stride, width // stride, stride, channels)
    return blocks.swapaxes(2, 3).reshape(batch, height // stride, width // stride, stride * stride * channels)


def depth_to_space(x: Array, stride: int) -> Array:
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height, width, stride, stride, channels // stride**2)
    return blocks.swapaxes(2, 3).reshape(batch, height * stride, width * stride, channels // stride**2)


def reinterpret(x: Array, shape: tuple[int, ...]) -> Array:
    """Gives each image the shape (H, W, C) or (N,), keeping the order that its values have in Darknet: C, H, W."""
    if x.shape[1:] == shape:
        return x
    if x.ndim == 4:
        x = x.transpose(0, 3, 1, 2)
    if len(shape) == 1:
        return x.reshape(x.shape[0], *shape)
    return x.reshape(x.shape[0], shape[2], *shape[:2]).transpose(0, 2, 3, 1)
