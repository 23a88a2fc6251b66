"""OpenCV 4's Darknet importer, over jdarknet: write `dnn.readNetFromDarknet` in place of `cv2.dnn.readNetFromDarknet`.

The names are OpenCV's, so that its scripts run. `DetectionModel` resizes and suppresses with the caller's own `cv2`.
"""

import time
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jdarknet import ops
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike
from jdarknet.layers import Region
from jdarknet.layers.base import Layer
from jdarknet.layers.head import Decoding, DetectionHead
from jdarknet.network.loading import load_on_host
from jdarknet.network.predictor import inference, slice_size, specialize
from jdarknet.ops.arrays import Array
from jdarknet.tasks.detect import last_head
from jdarknet.tasks.proposals import rows_of


def _key(head: Layer, name: str, default: float) -> float:
    if not (head.origin and (option := head.origin.options.get(name))):
        return default
    try:
        return float(option.text)
    except ValueError:
        raise head.fault(f"{name}={option.text} is not a number", name) from None


def _lowest_score(head: Layer) -> float:
    """OpenCV's heads zero the scores below this."""
    return _key(head, "thresh", 0.001 if isinstance(head, Region) else 0.2)


def _own_nms(head: Layer) -> float:
    """The overlap at which OpenCV's heads suppress by themselves, unless it is 0."""
    return 0.4 if isinstance(head, Region) else _key(head, "nms_threshold", 0)


def _layer_name(index: int, layer: Layer) -> str:
    return "detection_out" if isinstance(layer, Region) else f"{layer.sections[0]}_{index}"


class _OnAnyDevice:
    def setPreferableBackend(self, backend: int) -> Self:
        """JAX chooses the device."""
        return self

    setPreferableTarget = setPreferableBackend


class Net(_OnAnyDevice):
    """As in OpenCV, it holds its input, so threads cannot share one. They can share a `DetectionModel`."""

    def __init__(self, cfg: PathLike, weights: PathLike) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".* reads (thresh|nms_threshold) in \[yolo\]")  # OpenCV does
            net, params, state = load_on_host(cfg, weights)
        if net.is_recurrent or len(net.settings.input_shape) != 3:
            raise DarknetError(f"{cfg}: OpenCV takes neither recurrent networks nor flat inputs; use `jd.predictor`")
        forward = inference(net, params, state)

        def output(layer: Layer, y: Array, size: tuple[int, ...]) -> Array:
            if not isinstance(layer, DetectionHead):
                return y[..., None, None] if y.ndim == 2 else y.transpose(0, 3, 1, 2)
            rows = rows_of([(layer, y)], Decoding(size, net.rules, _lowest_score(layer), None))
            return jnp.where((np.arange(rows.shape[2]) < 5)[None, None] | (rows > _lowest_score(layer)), rows, 0)

        def outputs(blob: Array) -> list[Array]:
            ys = forward(blob.transpose(0, 2, 3, 1))
            return [output(net.layers[index], y, blob.shape[2:]) for index, y in zip(net.heads, ys)]

        self.network, self.run = net, specialize(outputs, slice_size(net))
        self._blob: np.ndarray | None = None
        self._seconds = 0.0

    def empty(self) -> bool:
        return False

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(_layer_name(index, layer) for index, layer in enumerate(self.network.layers))

    def getUnconnectedOutLayers(self) -> np.ndarray:
        """Places in `getLayerNames`, counted from 1."""
        return np.array(self.network.heads, np.int32) + 1

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(_layer_name(index, self.network.layers[index]) for index in self.network.heads)

    def setInput(self, blob: np.ndarray, name: str = "", scalefactor: float = 1.0, mean: Any = 0) -> None:
        """[B, C, H, W], as from `cv2.dnn.blobFromImage`."""
        if np.ndim(blob) != 4:
            raise ValueError(f"a blob has shape [B, C, H, W], not {np.shape(blob)}")
        means = np.pad(np.ravel(mean), (0, blob.shape[1]))[: blob.shape[1], None, None]  # OpenCV fills up with zeros
        self._blob = np.subtract(blob, means, dtype=np.float32) * np.float32(scalefactor)

    def forward(self, names: str | Iterable[str] | None = None) -> Any:
        """A detection head gives a row for each box: cx, cy, w and h as shares, objectness, and the scores."""
        if self._blob is None:
            raise ValueError("call `setInput` before `forward`")
        known, began = self.getUnconnectedOutLayersNames(), time.perf_counter()
        if names is None or isinstance(names, str):
            return self.forward([names or known[-1]])[0]
        if unknown := set(names := list(names)) - set(known):
            raise ValueError(f"{unknown.pop()!r} is none of the outputs {known}; `jd.apply` gives inner layers")
        heads = [self.network.layers[index] for index in self.network.heads]
        outputs = dict(zip(known, map(_as_opencv_gives, heads, self.run(self._blob))))
        self._seconds = time.perf_counter() - began
        return tuple(outputs[name] for name in names)

    def getPerfProfile(self) -> tuple[int, np.ndarray]:
        """The ticks that the last `forward` took. Layers are fused, and have no times of their own."""
        import cv2

        return round(self._seconds * cv2.getTickFrequency()), np.zeros((0, 1))


def _as_opencv_gives(head: Layer, output: Array) -> np.ndarray:
    batch = np.array(output)
    if not isinstance(head, DetectionHead):
        return batch
    for rows in batch if _own_nms(head) else ():
        slots, classes = np.nonzero(scores := rows[:, 5:])
        kept = ops.nms(rows[slots, :4], scores[slots, classes], classes, _own_nms(head))
        scores[np.delete(slots, kept), np.delete(classes, kept)] = 0
    return batch[0] if len(batch) == 1 else batch


def readNetFromDarknet(cfgFile: PathLike, darknetModel: PathLike) -> Net:
    return Net(cfgFile, darknetModel)


def readNet(model: PathLike, config: PathLike = "", framework: str = "") -> Net:
    """The two files may come in either order."""
    if not config:
        raise DarknetError(f"{model}: a Darknet model is two files, its cfg and its weights")
    return Net(model, config) if Path(model).suffix.lower() == ".cfg" else Net(config, model)


class DetectionModel(_OnAnyDevice):
    def __init__(self, model: Net | PathLike, config: PathLike = "") -> None:
        self._net = model if isinstance(model, Net) else readNet(model, config)
        self._across_classes = False
        last_head(self._net.network)
        self.setInputParams()

    def setInputParams(
        self,
        scale: float = 1.0,
        size: Sequence[int] | None = None,
        mean: Any = 0,
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        """`size` is the width and the height; by default the cfg's."""
        settings = self._net.network.settings
        size = size or (settings.width, settings.height)
        self._blobbing = {"scalefactor": scale, "size": size, "mean": mean, "swapRB": swapRB, "crop": crop}

    def _set(self, **changes: Any) -> Self:
        self._blobbing |= changes
        return self

    def setInputSize(self, width: int | Sequence[int] = 0, height: int = 0, *, size: Sequence[int] = ()) -> Self:
        return self._set(size=size or ((width, height) if height else width))

    def setInputScale(self, scale: float) -> Self:
        return self._set(scalefactor=scale)

    def setInputMean(self, mean: Any) -> Self:
        return self._set(mean=mean)

    def setInputSwapRB(self, swapRB: bool) -> Self:
        return self._set(swapRB=swapRB)

    def setInputCrop(self, crop: bool) -> Self:
        return self._set(crop=crop)

    def setNmsAcrossClasses(self, value: bool) -> Self:
        self._across_classes = value
        return self

    def detect(self, frame: np.ndarray, confThreshold: float = 0.5, nmsThreshold: float = 0.0) -> tuple[Any, Any, Any]:
        """Class numbers, scores, and boxes of left, top, width and height; three empty tuples if there are none."""
        import cv2

        heads = (np.asarray(y)[0] for y in self._net.run(cv2.dnn.blobFromImage(frame, **self._blobbing)))
        rows = np.concatenate([rows[rows[:, 4] >= confThreshold] for rows in heads])  # no score is above objectness
        rows = rows[rows[:, 5:].max(1) >= confThreshold]
        classes, scores = rows[:, 5:].argmax(1).astype(np.int32), rows[:, 5:].max(1)
        boxes = _whole_pixels(rows[:, :4], frame.shape[1::-1])
        if nmsThreshold:
            groups, kept = np.zeros_like(classes) if self._across_classes else classes, []
            for members in (np.flatnonzero(groups == group) for group in np.unique(groups)):
                best = cv2.dnn.NMSBoxes(boxes[members].tolist(), scores[members].tolist(), confThreshold, nmsThreshold)
                kept += [members[index] for index in best]
            classes, scores, boxes = classes[kept], scores[kept], boxes[kept]
        return (classes, scores, boxes) if len(boxes) else ((), (), ())


def _whole_pixels(boxes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """OpenCV moves a box that passes the left or the top edge, and cuts one that passes the others."""
    centres, sides = np.hsplit((boxes * np.array(size * 2, np.float32)).astype(np.int32), 2)
    corners = np.clip(centres - sides // 2, 0, np.subtract(size, 1))
    return np.hstack([corners, np.clip(sides, 1, size - corners)]).astype(np.int32)
