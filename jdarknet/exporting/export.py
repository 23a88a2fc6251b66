"""Classifiers and detectors as ONNX or StableHLO files, each checked before it is left on disk."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from jdarknet import ops
from jdarknet.augment.resizing import resize
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, replacing
from jdarknet.layers.base import Shape
from jdarknet.network.functions import apply
from jdarknet.network.graph import INPUT, Network
from jdarknet.network.predictor import Forward, inference, predictor
from jdarknet.network.variables import Params, State
from jdarknet.ops.arrays import Array, Examples
from jdarknet.ops.suppression import fixed_nms
from jdarknet.tasks.detect import last_head
from jdarknet.tasks.task import Readout, task_of

TOLERANCE = 1e-4
Function = Callable[[Examples], Sequence[Array]]


def _readout(net: Network) -> Readout:
    readout = task_of(net).readout
    if readout is None or net.is_recurrent or len(net.settings.input_shape) != 3:
        raise DarknetError("only classifiers and detectors of single images can be exported")
    return readout


def _on_planes(net: Network, forward: Forward, thresh: float) -> Function:
    """From NCHW images to boxes and scores, or to scores."""
    results = _readout(net).wrap(net, forward, thresh)
    return lambda x: results(x.transpose(0, 2, 3, 1))


def _write_onnx(function: Function, shape: Shape, outputs: list[str], metadata: dict, path: Path) -> Function:
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise DarknetError('ONNX export needs the "onnx" extra: pip install onnx onnxruntime') from None
    from jdarknet.exporting.onnx.translate import to_onnx

    model = to_onnx(function, shape, "images", outputs)
    onnx.helper.set_model_props(model, metadata)
    path.write_bytes(model.SerializeToString())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"images": x})


def _write_stablehlo(function: Function, shape: Shape, outputs: list[str], metadata: dict, path: Path) -> Function:
    example = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), np.float32)
    exported = jax.export.export(jax.jit(function), platforms=("cpu", "cuda"))(example)
    path.write_bytes(exported.serialize())
    return jax.export.deserialize(bytearray(path.read_bytes())).call


def _probes(net: Network, count: int) -> np.ndarray:
    """Blotches of several sizes, as NCHW."""
    rng, shape = np.random.default_rng(0), net.settings.input_shape
    return np.stack(
        [resize(rng.random((4 << n, 4 << n, shape[2]), np.float32), (shape[0], shape[1])) for n in range(count)]
    ).transpose(0, 3, 1, 2)


def _errors(ours: Sequence[Array], theirs: Sequence[Array]) -> np.ndarray:
    """For each image, the largest difference in any output, over that output's largest magnitude."""
    errors = []
    for expected, actual in zip(jax.device_get(ours), jax.device_get(theirs)):
        if np.isnan(expected).all():
            raise DarknetError("the network's outputs are not numbers, so there is nothing worth exporting")
        expected, actual = (np.nan_to_num(array.reshape(len(array), -1)).astype(float) for array in (expected, actual))
        errors.append(abs(actual - expected).max(1) / max(abs(expected).max(), 1e-30))
    return np.max(errors, axis=0)


def _with_small_logits(net: Network, params: Params, state: State, probes: np.ndarray) -> Params:
    """The same parameters, with each head's logits scaled down to about 1.

    The logistic, softmax and exp turn a logit's absolute error into the result's. Random weights can give logits in
    the thousands, which float32 itself rounds by more than the tolerance.
    """
    feeders = [net.nodes[net.feeder(head)[0]] for head in net.heads]
    feeders = [node for node in feeders if "weights" in node.slots and node.sources != (INPUT,)]
    inputs, _ = apply(net, params, state, probes.transpose(0, 2, 3, 1), layers=[node.sources[0] for node in feeders])
    sizes = {node.name: max(float(abs(x).max()), 1) for node, x in zip(feeders, inputs)}
    return params | {name: params[name] | {"weights": params[name]["weights"] / size} for name, size in sizes.items()}


def export(
    net: Network,
    params: Params,
    state: State,
    path: PathLike,
    nms: bool = False,
    thresh: float = 0.25,
    names: Sequence[str] | None = None,
) -> float:
    """Writes a .onnx or .stablehlo file that takes `images`, [batch, C, H, W] in [0, 1]. See docs/export.md.

    Args:
        net: a classifier or a detector.
        params: from `load`.
        state: likewise.
        path: its suffix chooses the format.
        nms: give a detector's final detections, above `thresh`, in place of every box and score.
        thresh: see `nms`.
        names: class names, for the ONNX metadata.

    Returns:
        How far the file's outputs are from `predictor`'s, relative to their size.

    Raises:
        DarknetError: if that is more than 1e-4, even with the logits scaled down. No file is written then.

    Example:
        >>> jd.export(net, params, state, "shapes.stablehlo") < 1e-4
        True
    """
    write = {".onnx": _write_onnx, ".stablehlo": _write_stablehlo}.get(Path(path).suffix)
    if write is None:
        raise DarknetError(f"{path}: the name must end in .onnx or .stablehlo")
    net = net.with_settings(precision="float32")
    readout, overlap = _readout(net), last_head(net).overlap if nms else ()
    classes = readout.class_count(net)
    if names is not None and len(names) != classes:
        raise DarknetError(f"there are {len(names)} names for {classes} classes")
    metadata = {"names": json.dumps(list(names or map(str, range(classes)))), "resize": readout.fit(net)}
    binary = any(layer.takes_signs for layer in net.layers)
    probes = _probes(net, 5 if binary else 2)

    def distance(expected: Sequence[Array], actual: Sequence[Array]) -> float:
        # Rounding before an xnor layer can flip a sign, and with it one image's outputs, in any two runtimes.
        errors = _errors(expected, actual)
        return float(np.median(errors) if binary else errors.max())

    def written(
        params: Params, path: Path, then: Callable = lambda *ys: ys, more: Sequence[str] = ()
    ) -> Sequence[Array]:
        function = _on_planes(net, inference(net, params, state), thresh)
        with ops.lowering_for("export"):
            return write(lambda x: then(*function(x)), probes.shape[1:], [*readout.names, *more], metadata, path)(
                probes
            )

    def predicted(params: Params) -> Sequence[Array]:
        return _on_planes(net, predictor(net, params, state), thresh)(probes)

    def suppress(boxes: Array, scores: Array) -> Sequence[Array]:
        return fixed_nms(boxes, scores, thresh, 0.45, *overlap)

    def require(error: float) -> None:
        if not error <= TOLERANCE:
            raise DarknetError(
                f"{path} was not written: its outputs differ from jdarknet's by {error:.1e} of their size"
            )

    with jax.default_matmul_precision("highest"), replacing(path) as partial:
        raw = written(params, partial)
        error = distance(predicted(params), raw)
        if not error <= TOLERANCE:
            scaled = _with_small_logits(net, params, state, probes)
            require(distance(predicted(scaled), written(scaled, partial)))
            written(params, partial)
        if nms:  # checked on the file's own boxes, and by score, as rounding may reorder equal ones
            require(distance(jax.jit(suppress)(*raw)[1:2], written(params, partial, suppress, ["classes"])[1:2]))
    return error
