"""Darknet's nightmare: changes a picture so that a layer sees more of whatever it sees most.

python scripts/nightmare.py net.cfg net.weights photo.jpg 10
"""

import argparse
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

import jdarknet as jd

parser = argparse.ArgumentParser(description=__doc__)
for name in "cfg", "weights", "image":
    parser.add_argument(name)
parser.add_argument("layer", type=int)
parser.add_argument("--iters", type=int, default=10)
parser.add_argument("--octaves", type=int, default=4)
parser.add_argument("--rate", type=float, default=0.04)
parser.add_argument("--out", default="nightmare.png")
arguments = parser.parse_args()

net, params, state = jd.load(arguments.cfg, arguments.weights)
net = dataclasses.replace(net, layers=net.layers[: arguments.layer + 1])


def excitement(picture, octave):
    """Its gradient pushes up every output that is more than one deviation above the mean."""
    size = [32 * max(round(side * 0.75**octave / 32), 1) for side in picture.shape[:2]]
    (y,), _ = jd.apply(net, params, state, jax.image.resize(picture, (*size, 3), "linear")[None], layers=[-1])
    return jnp.where(y > y.mean() + y.std(), y * y / 2, 0).sum()


@functools.partial(jax.jit, static_argnames="octave")
def dream(picture, shift, octave):
    """The shift keeps the network's strides from printing a grid."""
    gradient = jax.grad(lambda picture: excitement(jnp.roll(picture, shift, (0, 1)), octave))(picture)
    towards_grey = 0.1 * (0.5 - picture)
    return jnp.clip(picture + arguments.rate * jax.nn.standardize(gradient + towards_grey, None), 0, 1)


picture = np.asarray(Image.open(arguments.image).convert("RGB"), np.float32) / 255
before, rng = excitement(picture, 0), np.random.default_rng(0)
for _ in range(arguments.iters):
    picture = dream(picture, rng.integers(-8, 8, 2), int(rng.integers(arguments.octaves)))
Image.fromarray(np.uint8(np.round(255 * picture))).save(arguments.out)
print(f"Saved {arguments.out}: the layer is {excitement(picture, 0) / before:.2f} times as excited")
