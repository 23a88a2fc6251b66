"""Darknet's segmenter: a map for each class. The cfg ends in [logistic], or in [cost] with type=seg. Each line of
mask/a.txt gives an object of images/a.jpg: its class, then the lengths of the runs off and on, in reading order.

    python scripts/segmenter.py net.cfg train.txt valid.txt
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
height, width, classes = net.nodes[-1].shape


def masks(path, size):
    planes = np.zeros((classes, size[1], size[0]), np.float32)
    for line in path.read_text().splitlines():
        kind, runs = line.split()
        ends = np.cumsum([int(length) for length in runs.split(",")])
        is_on = np.searchsorted(ends, np.arange(size[0] * size[1]), "right") % 2 == 1
        planes[int(kind)].flat[is_on] = 1
    return np.dstack([Image.fromarray(plane).resize((width, height), Image.Resampling.BOX) for plane in planes])


def example(path):
    image = Image.open(path).convert("RGB")
    truth = masks(Path(path.replace("images", "mask")).with_suffix(".txt"), image.size)
    return np.asarray(image.resize((net.settings.width, net.settings.height))), truth


def read(paths):
    images, truths = zip(*map(example, paths))
    return np.stack(images), np.stack(truths)


def batch(iteration):
    rng = np.random.default_rng(iteration)
    x, truth = read(rng.choice(training_paths, net.settings.batch))
    return (np.flip(x, 2), np.flip(truth, 2)) if rng.random() < 0.5 else (x, truth)


training_paths = arguments.train.read_text().splitlines()
run = jd.train(net, batch, log=print)
x, truth = read(arguments.valid.read_text().splitlines())
(y,) = jd.predictor(net, run.params, run.state)(x)
found, wanted = y > 0.5, truth > 0.5
print(f"IoU {np.count_nonzero(found & wanted) / np.count_nonzero(found | wanted):.3f}")
