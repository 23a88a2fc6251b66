"""Classifiers and detectors as ONNX or StableHLO files, each checked before it is left on disk."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from jdarknet import ops
from jdarknet.exporting import check
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, replacing
from jdarknet.layers.base import Shape
from jdarknet.network.graph import Network
from jdarknet.network.predictor import inference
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
        The largest difference that the self-check found, relative to the size of the values.

    Raises:
        DarknetError: if that is more than 1e-4. No file is written then.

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
    shape, forward = net.settings.input_shape, inference(net, params, state, layers=[*net.heads, *check.cuts(net)])

    def results(heads: Sequence[Array], x: Examples) -> Sequence[Array]:
        return readout.wrap(net, lambda _: tuple(heads), thresh)(x)

    def suppressed(boxes: Array, scores: Array) -> Sequence[Array]:
        return fixed_nms(boxes, scores, thresh, 0.45, *overlap)

    def everything(planes: Examples) -> check.Outputs:
        maps, count = forward(x := planes.transpose(0, 2, 3, 1)), len(net.heads)
        raw = results(maps[:count], x)
        return check.Outputs(maps[count:], raw, suppressed(*raw) if nms else ())

    def wanted(planes: Examples) -> Sequence[Array]:
        outputs = everything(planes)
        return outputs.suppressed or outputs.raw

    probes = check.probes(shape)
    planes = probes.transpose(0, 3, 1, 2)
    with jax.default_matmul_precision("highest"), replacing(path) as partial:
        with ops.lowering_for("export"):
            leaves, tree = jax.tree.flatten(jax.eval_shape(everything, planes))
            numbered = [f"checked_{index}" for index in range(len(leaves))]
            run = write(lambda x: jax.tree.leaves(everything(x)), planes.shape[1:], numbered, metadata, partial)
            theirs = jax.tree.unflatten(tree, run(planes))
        error = check.largest_error(net, params, state, probes, theirs, results, suppressed)
        if not error <= TOLERANCE:
            raise DarknetError(f"{path} was not written: it differs from jdarknet by {error:.1e} of a map's size")
        with ops.lowering_for("export"):
            write(wanted, planes.shape[1:], [*readout.names, *["classes"] * nms], metadata, partial)(planes)
    return error
