"""A detector, a classifier and a text model, each small enough to train in a second or two."""

import cv2
import jax
import numpy as np

import jdarknet as jd
from jdarknet.data.shapes import draw_shapes

DETECTOR = """[net] batch=4 subdivisions=2 width=32 height=32 channels=3 learning_rate=0.001 max_batches=4 hue=.1
[convolutional] filters=4 size=3 stride=4 pad=1 batch_normalize=1 activation=leaky
[convolutional] filters=16 activation=linear
[yolo] anchors=6,6,12,12 num=2 classes=3"""
CLASSIFIER = """[net] batch=8 subdivisions=2 width=8 height=8 channels=3 learning_rate=0.05 max_batches=30 max_crop=10
[convolutional] filters=4 size=3 pad=1 batch_normalize=1 activation=leaky [dropout] probability=.1
[avgpool] [connected] output=2 activation=linear [softmax]"""
TEXT = """[net] batch=8 inputs=256 time_steps=8 adam=1 learning_rate=0.03 max_batches=60
[gru] output=16 tanh=1 [connected] output=256 activation=linear [softmax]"""


def lines(text):
    return "\n".join(text.split()) + "\n"


def write_projects(folder):
    for name, text in ("det", DETECTOR), ("cls", CLASSIFIER), ("text", TEXT):
        (folder / f"{name}.cfg").write_text(lines(text))
    net = jd.load_cfg(folder / "det.cfg")
    jd.save_weights(net, *jd.init(net, jax.random.key(0)), folder / "det.weights")
    draw_shapes(folder / "shapes", 6, size=48)
    (folder / "train.txt").write_text("".join(f"shapes/{index:04}.jpg\n" for index in range(6)))
    (folder / "det.data").write_text("classes = 3\ntrain = train.txt\nvalid = train.txt\nnames = shapes/classes.txt\n")
    rng = np.random.default_rng(0)
    for channel, name in (0, "blue"), (2, "red"):
        (folder / "colours" / name).mkdir(parents=True)
        for index in range(6):
            image = rng.integers(0, 100, (10, 12, 3), np.uint8) + 150 * np.eye(3, dtype=np.uint8)[channel]
            cv2.imwrite(str(folder / "colours" / name / f"{index}.png"), image)
    (folder / "colours.names").write_text("blue\nred\n")
    (folder / "cls.data").write_text("classes = 2\ntrain = colours\nvalid = colours\nlabels = colours.names\ntop = 2\n")
    (folder / "text.txt").write_text("abcde" * 100)
