"""Classifiers and detectors as files for other runtimes, each checked before it is left on disk."""

import contextlib
import functools
import json
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jdarknet import ops
from jdarknet.exporting import check
from jdarknet.exporting.runtimes import Run, open_program
from jdarknet.exporting.writers import WRITERS, Source, half_onnx
from jdarknet.formats import exports
from jdarknet.formats.errors import DarknetError
from jdarknet.formats.files import PathLike, replacing
from jdarknet.layers.base import Layer
from jdarknet.layers.int8 import Quantizable
from jdarknet.network.editing import without_batch_norm
from jdarknet.network.functions import apply
from jdarknet.network.graph import INPUT, Network
from jdarknet.network.predictor import inference
from jdarknet.network.variables import Params, State
from jdarknet.ops.arrays import Array, Examples
from jdarknet.ops.suppression import fixed_nms
from jdarknet.tasks.detect import last_head
from jdarknet.tasks.task import readout_of

TOLERANCE = 1e-4
HALF_TOLERANCE = 2e-2


def results_of(net: Network, thresh: float, heads: Sequence[Array], x: Examples) -> Sequence[Array]:
    """What a file without NMS gives, from the outputs of the heads."""
    return readout_of(net).wrap(net, lambda _: tuple(heads), thresh)(x)


def _format(net: Network, path: PathLike, nms: bool, half: bool) -> str:
    kind = exports.format_of(path)
    if kind is None:
        raise DarknetError(f"{path}: the name must end in one of {', '.join(exports.FORMATS)}")
    if half and kind != "ONNX":
        raise DarknetError(f"{path}: `half` is only for .onnx files")
    if nms and kind == "ncnn":
        raise DarknetError(f"{path}: ncnn has no layer that sorts, so its files cannot include NMS")
    if any(map(_is_int8, net.layers)) and (half or kind in ("ncnn", "LiteRT")):
        route = "`half`" if half else kind
        raise DarknetError(f"{path}: {route} is for float networks; this one is int8, and exports as plain .onnx")
    for second in exports.files_of(path)[1:]:  # which the caller did not name
        if second.exists() and not exports.is_ncnn_arrays(second):
            raise DarknetError(
                f"would overwrite {second}, which is no part of an ncnn export; move it, or write elsewhere"
            )
    return kind


def _is_int8(layer: Layer) -> bool:
    return isinstance(layer, Quantizable) and layer.rounds_weights


def _require_half_range(net: Network, params: Params, state: State, x: np.ndarray) -> None:
    """A CPU computes float16 layers in float32, so the self-check would not meet the overflow that a GPU does."""

    @jax.jit
    def peaks(params: Params, state: State) -> list[Array]:
        return [abs(y).max() for y in apply(net, params, state, x, layers=range(len(net.nodes)))[0]]

    with ops.lowering_for("plain"):
        for index, peak in enumerate(jax.device_get(peaks(params, state))):
            if peak > np.finfo(np.float16).max:
                raise DarknetError(f"layer {index} reaches {peak:.1e}, which overflows float16; leave out `half`")


def export(
    net: Network,
    params: Params,
    state: State,
    path: PathLike,
    nms: bool = False,
    thresh: float = 0.25,
    names: Sequence[str] | None = None,
    *,
    half: bool = False,
) -> float:
    """Writes a file for another runtime, which takes `images` in [0, 1]. See docs/export.md.

    Args:
        net: a classifier or a detector.
        params: from `load`.
        state: likewise.
        path: its suffix chooses the format: .onnx, .stablehlo, .param (ncnn, with a .bin beside it) or .tflite.
        nms: give a detector's final detections, above `thresh`, in place of every box and score.
        thresh: see `nms`.
        names: class names, for the ONNX metadata.
        half: in an ONNX file, float16 for all but the input, the heads and the outputs.

    Returns:
        The largest difference that the self-check found, relative to the size of the values.

    Raises:
        DarknetError: if that is more than 1e-4, or with `half` 2e-2. No file is written then.

    Example:
        >>> jd.export(net, params, state, "shapes.stablehlo") < 1e-4
        True
    """
    kind = _format(net, path, nms, half)
    writer, tolerance = (half_onnx, HALF_TOLERANCE) if half else (WRITERS[kind], TOLERANCE)
    net = net.with_settings(precision="float32")
    net, params, state = without_batch_norm(net, params, state, _is_int8)  # its scales join those of the filters
    readout, overlap = readout_of(net), last_head(net).overlap if nms else ()
    classes = readout.class_count(net)
    if names is not None and len(names) != classes:
        raise DarknetError(f"there are {len(names)} names for {classes} classes")
    metadata = {"names": json.dumps(list(names or map(str, range(classes)))), "resize": readout.fit(net)}
    shape, cuts = net.settings.input_shape, check.cuts(net)
    forward = inference(net, params, state, packed=False, layers=[*net.heads, *cuts])
    results = functools.partial(results_of, net, thresh)

    def suppressed(boxes: Array, scores: Array) -> Sequence[Array]:
        return fixed_nms(boxes, scores, thresh, 0.45, *overlap)

    def everything(planes: Examples) -> check.Outputs:
        maps, count = forward(x := planes.transpose(0, 2, 3, 1)), len(net.heads)
        raw = results(maps[:count], x)
        rounded = check.rounded_inputs(net, state, {INPUT: x, **dict(zip(cuts, maps[count:]))})
        return check.Outputs(maps[count:], raw, suppressed(*raw) if nms else (), rounded)

    def wanted(planes: Examples) -> Sequence[Array]:
        outputs = everything(planes)
        return outputs.suppressed or outputs.raw

    probes = check.probes(shape)
    if half:
        _require_half_range(net, params, state, probes)
    planes = probes.transpose(0, 3, 1, 2)
    with jax.default_matmul_precision("highest"), contextlib.ExitStack() as stack:
        partials = [stack.enter_context(replacing(file)) for file in exports.files_of(path)]

        def written(function: Callable[[Examples], Sequence[Array]], outputs: list[str]) -> Run:
            with ops.lowering_for("export"):
                contents = writer(Source(function, planes.shape[1:], outputs, metadata))
            for partial, content in zip(partials, contents):
                partial.write_bytes(content)
            return open_program(kind, partials, f"{path} was not written: {kind} cannot run it").run

        with ops.lowering_for("export"):
            leaves, tree = jax.tree.flatten(jax.eval_shape(everything, planes))
        numbered = [f"checked_{index}" for index in range(len(leaves))]
        theirs = jax.tree.unflatten(tree, written(lambda x: jax.tree.leaves(everything(x)), numbered)(planes))
        error = check.largest_error(net, params, state, probes, theirs, results, suppressed)
        if not error <= tolerance:
            raise DarknetError(f"{path} was not written: it differs from jdarknet by {error:.1e} of a map's size")
        written(wanted, [*readout.names, *["classes"] * nms])(planes)
    return error
