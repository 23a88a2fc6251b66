"""A network as plain data in a folder, from which every peer builds its own."""

import dataclasses
import pickle
from pathlib import Path
from typing import Any

import numpy as np


def write_model(cfg: Path, overrides: dict[str, object], batch: int, folder: Path) -> dict[str, Any]:
    """Writes random weights whose batch-norm statistics fit them, an input, a truth, and our outputs."""
    import jax

    import jdarknet as jd

    net = jd.load_cfg(cfg, {**overrides, "net.batch": batch, "net.subdivisions": 1})
    rng, key, settings = np.random.default_rng(0), jax.random.key(0), net.settings
    leading = (settings.time_steps,) * net.is_recurrent
    x = rng.integers(0, 256, (*leading, batch, *settings.input_shape)).astype(np.float32) / 255
    params, state = jd.init(net, key)
    calibration = rng.random((*leading, 8 if net.is_recurrent else 2, *settings.input_shape), np.float32)
    with jd.ops.lowering_for("plain"):
        params, state = jax.device_get((params, jd.apply(net, params, state, calibration, train=True, key=key)[1]))
        # Peers stop before the heads, whose work only jdarknet does.
        ends = [index - net.layers[index].is_head for index in net.heads]
        expected = jax.device_get(jd.apply(net, params, state, x, layers=ends)[0])
    jd.save_cfg(net.with_settings(batch=1), folder / "net.cfg")
    jd.save_weights(net, params, state, folder / "net.weights")
    # OpenCV's importer adds 1e-6 to a variance where Darknet adds 1e-5.
    shifted = jax.tree.map_with_path(lambda path, x: x + 9e-6 if path[-1].key == "rolling_variance" else x, state)
    jd.save_weights(net, params, shifted, folder / "opencv.weights")
    if net.detection_heads:
        truth = np.concatenate([np.zeros((batch, 16, 1)), rng.uniform(0.1, 0.6, (batch, 16, 4))], 2)
    else:
        truth = np.eye(net.nodes[-1].shape[-1])[rng.integers(0, net.nodes[-1].shape[-1], x.shape[: len(leading) + 1])]
    layers = [
        {field.name: getattr(node.layer, field.name) for field in dataclasses.fields(node.layer)[1:]}
        | {"kind": node.layer.sections[0], "sources": node.sources, "inputs": node.inputs, "shape": node.shape}
        | {"arrays": params.get(node.name, {}) | state.get(node.name, {})}
        for node in net.nodes[: max(ends) + 1]
    ]
    (folder / "layers.pickle").write_bytes(pickle.dumps((layers, ends)))
    np.savez(folder / "data.npz", x=x, truth=truth.astype(np.float32))
    flops = x.size // np.prod(settings.input_shape) * net.flops
    return {"expected": expected, "flops": flops, "size": settings.input_shape}


def read_layers(folder: Path) -> tuple[list[dict[str, Any]], list[int]]:
    """The layers, and which of them are outputs."""
    return pickle.loads((folder / "layers.pickle").read_bytes())


def read_input(folder: Path, name: str = "x") -> np.ndarray:
    """Channels first, as the peers like it."""
    array = np.load(folder / "data.npz")[name]
    return np.ascontiguousarray(array.transpose(0, 3, 1, 2)) if array.ndim == 4 else array


def folded(layer: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases with batch norm folded in."""
    arrays = layer["arrays"]
    if "scales" not in arrays:
        return arrays["weights"], arrays["biases"]
    scale = arrays["scales"] / np.sqrt(arrays["rolling_variance"] + 1e-5)
    return arrays["weights"] * scale, arrays["biases"] - arrays["rolling_mean"] * scale


def pool_geometry(layer: dict[str, Any]) -> tuple[int, int, int]:
    """The size, and the padding that is read before and after."""
    size = layer["size"] or layer["stride"]
    before = (size - 1 if layer["padding"] is None else layer["padding"]) // 2
    reach = max((out - 1) * layer["stride"] + size - n for out, n in zip(layer["shape"][:2], layer["inputs"][0]))
    return size, before, max(reach - before, 0)
