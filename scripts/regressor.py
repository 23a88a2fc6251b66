"""Darknet's regressor: numbers from an image. The cfg ends in [cost], and the numbers for images/a.jpg stand in
labels/a.txt. Images are stretched to the network's size.

    python scripts/regressor.py net.cfg train.txt valid.txt
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import jdarknet as jd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cfg")
parser.add_argument("train", type=Path, help="a list of images")
parser.add_argument("valid", type=Path)
arguments = parser.parse_args()
net = jd.load_cfg(arguments.cfg)


def example(path):
    image = Image.open(path).convert("RGB").resize((net.settings.width, net.settings.height))
    label = Path(path.replace("images", "labels")).with_suffix(".txt")
    return np.asarray(image), np.array(label.read_text().split(), np.float32)


def read(paths):
    images, truths = zip(*map(example, paths))
    return np.stack(images), np.stack(truths)


def batch(iteration):
    return read(np.random.default_rng(iteration).choice(training_paths, net.settings.batch))


training_paths = arguments.train.read_text().splitlines()
run = jd.train(net, batch, log=print)
x, truth = read(arguments.valid.read_text().splitlines())
(y,) = jd.predictor(net, run.params, run.state)(x)
print(f"mean error {abs(y - truth).mean():.3f}")
