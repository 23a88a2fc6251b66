"""AlexeyAB's `darknet.py`, over jdarknet: write `from jdarknet import darknet` in place of `import darknet`.

Boxes are (centre x, centre y, width, height), in pixels. The names are that binding's, so that its scripts run.
"""

import ctypes
import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER as POINTER
from ctypes import c_float as c_float
from typing import Any, NamedTuple

import jax
import numpy as np

from jdarknet import ops
from jdarknet.augment import resize
from jdarknet.data.images import read_image
from jdarknet.formats.datafile import read_data
from jdarknet.formats.files import PathLike
from jdarknet.network.loading import load_on_host
from jdarknet.ops.target import default_device
from jdarknet.results.drawing import Colour, Mark, colour_of, marked
from jdarknet.tasks import proposals
from jdarknet.tasks.classify import classifier
from jdarknet.tasks.detect import detector

type Name = PathLike | bytes
type Box = tuple[float, ...]
type Found = tuple[str, Any, Box]  # a name, a confidence and a box

_device: jax.Device | None = None


class Handle:
    """A loaded network. Each of its uses is prepared when it is first needed."""

    def __init__(self, cfg: Name, weights: Name) -> None:
        net, params, state = load_on_host(os.fsdecode(cfg), os.fsdecode(weights))
        net = net.with_settings(letter_box=False)  # the binding always stretches
        self.settings, self.device = net.settings, _device or default_device()
        self.detector = functools.cache(lambda hier: detector(net, params, state, hier=hier))
        self.proposer = functools.cache(functools.partial(proposals.proposer, net, params, state))
        self.classifier = functools.cache(lambda: classifier(net, params, state, "stretch"))


@dataclasses.dataclass
class IMAGE:
    """`data` is RGB: an array [h, w, c], or a pointer to floats that stand a channel at a time."""

    w: int
    h: int
    c: int
    data: Any


@dataclasses.dataclass
class METADATA:
    classes: int
    names: list[bytes]


@dataclasses.dataclass
class Proposals:
    """The rows of `proposals.proposer`, with boxes in pixels."""

    rows: np.ndarray


class DETNUMPAIR(NamedTuple):
    num: int
    dets: Proposals


def set_gpu(index: int) -> None:
    """For the networks that are loaded from now on."""
    global _device
    _device = jax.local_devices()[index] if index >= 0 else jax.devices("cpu")[0]


def load_net_custom(cfg: Name, weights: Name, clear: int = 0, batch_size: int = 1) -> Handle:
    return Handle(cfg, weights)


def load_meta(data_file: Name) -> METADATA:
    names = read_data(os.fsdecode(data_file)).names("names", "labels")
    return METADATA(len(names), [name.encode() for name in names])


def load_network(
    config_file: Name, data_file: Name, weights: Name, batch_size: int = 1
) -> tuple[Handle, list[str], dict[str, Colour]]:
    names = [name.decode() for name in load_meta(data_file).names]
    return Handle(config_file, weights), names, class_colors(names)


def network_width(net: Handle) -> int:
    return net.settings.width


def network_height(net: Handle) -> int:
    return net.settings.height


def make_image(width: int, height: int, channels: int) -> IMAGE:
    return IMAGE(width, height, channels, np.zeros((height, width, channels), np.uint8))


def copy_image_from_bytes(image: IMAGE, data: bytes | ctypes.c_char_p) -> None:
    if isinstance(data, ctypes.c_char_p):
        data = ctypes.string_at(data, image.h * image.w * image.c)
    if len(data) != image.h * image.w * image.c:
        raise ValueError(f"an image of {image.w}×{image.h}×{image.c} cannot be filled from {len(data):,} bytes")
    image.data = np.frombuffer(bytes(data), np.uint8).reshape(image.h, image.w, image.c)


def load_image(path: Name, width: int = 0, height: int = 0) -> IMAGE:
    pixels = read_image(os.fsdecode(path))
    if width and height:
        pixels = np.asarray(resize(pixels, (height, width)))
    return IMAGE(pixels.shape[1], pixels.shape[0], pixels.shape[2], pixels)


def _pixels(image: IMAGE, count: int = 1) -> np.ndarray:
    """[count, H, W, C]."""
    if isinstance(image.data, np.ndarray):
        return image.data.reshape(count, image.h, image.w, image.c)
    planes = np.ctypeslib.as_array(ctypes.cast(image.data, POINTER(c_float)), (count, image.c, image.h, image.w))
    return planes.transpose(0, 2, 3, 1)


def detect_image(
    network: Handle,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Found]:
    """Each confidence is a percentage as text, and the list is sorted by that text."""
    if isinstance(class_names, METADATA):
        raise TypeError("this is the call of an older darknet.py; pass the class names that `load_network` gives")
    with jax.default_device(network.device):
        found = network.detector(hier_thresh)(_pixels(image)[0], thresh=thresh, nms=1)
    if nms:  # by plain IoU, whatever the cfg's nms_kind
        found = found[ops.nms(found.xywh, found.scores, found.classes, nms)]
    names = [class_names[kind] for kind in found.classes]
    rows = zip(names, found.scores.tolist(), map(tuple, found.xywh.tolist()))
    return sorted(decode_detection(rows), key=lambda row: row[1])


def predict_image(network: Handle, image: IMAGE) -> list[float]:
    """A classifier's probabilities."""
    with jax.default_device(network.device):
        return network.classifier()(_pixels(image)[0]).tolist()


def network_predict_batch(
    network: Handle,
    images: IMAGE,
    batch_size: int,
    width: int,
    height: int,
    thresh: float,
    hier_thresh: float,
    class_map: None = None,
    relative: int = 0,
    letter_box: int = 0,
) -> list[DETNUMPAIR]:
    """The images have the network's size, whatever their IMAGE says. `width` and `height` scale the boxes."""
    if class_map or letter_box:
        raise NotImplementedError("a class map or a letterbox needs `jd.detector`")
    sized = dataclasses.replace(images, w=network_width(network), h=network_height(network))
    with jax.default_device(network.device):
        batch = network.proposer(thresh, hier_thresh)(_pixels(sized, batch_size))
    pairs = []
    for rows in (proposals.proposed(slots, thresh) for slots in batch):
        rows[:, :4] *= 1 if relative else (width, height) * 2
        rows[:, 5:] *= rows[:, 5:] > thresh
        pairs.append(DETNUMPAIR(len(rows), Proposals(rows)))
    return pairs


def do_nms_obj(detections: Proposals, num: int, classes: int, thresh: float) -> None:
    detections.rows = proposals.suppressed(detections.rows, thresh)


def remove_negatives(detections: Proposals, class_names: Sequence[str], num: int) -> list[Found]:
    rows = detections.rows
    return [
        (class_names[kind], float(rows[row, 5 + kind]), tuple(rows[row, :4].tolist()))
        for row, kind in np.argwhere(rows[:, 5:] > 0).tolist()
    ]


def decode_detection(detections: Iterable[Found]) -> list[Found]:
    return [(name, str(round(100 * score, 2)), box) for name, score, box in detections]


def print_detections(detections: Iterable[Found], coordinates: bool = False) -> None:
    """As in the binding, what is printed as left_x and top_y is the centre."""
    print("\nObjects:")
    for name, confidence, (x, y, width, height) in detections:
        box = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {width:.0f}   height:  {height:.0f})"
        print(f"{name}: {confidence}%{box if coordinates else ''}")


def bbox2points(bbox: Box) -> tuple[int, ...]:
    """Left, top, right and bottom."""
    x, y, width, height = bbox
    return tuple(map(round, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)))


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    return {name: colour_of(kind) for kind, name in enumerate(names)}


def draw_boxes(detections: Iterable[Found], image: np.ndarray, colors: Mapping[str, Colour]) -> np.ndarray:
    """Draws in the array itself, and returns it."""
    canvas, marks = np.atleast_3d(image)[..., :3], []
    for name, confidence, box in detections:
        edges = np.clip(bbox2points(box), 0, canvas.shape[1::-1] * 2).tolist()
        colour, kind = tuple(colors[name])[: canvas.shape[2]], list(colors).index(name)
        marks.append(Mark(edges, colour, name, kind, f"[{float(confidence):.2f}]"))
    canvas[:] = marked(canvas, marks)
    return image


def _free(*_: object) -> None:
    """Python frees the memory."""


load_net = load_net_custom
free_image = free_batch_detections = free_network_ptr = _free
