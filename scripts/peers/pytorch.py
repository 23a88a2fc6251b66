"""A Darknet network as the PyTorch module that one would write for it."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from peers.model import folded, pool_geometry

ACTIVATIONS = {
    "linear": lambda x: x,
    "leaky": lambda x: F.leaky_relu_(x, 0.1),
    "relu": F.relu_,
    "relu6": F.relu6,
    "logistic": torch.sigmoid,
    "tanh": torch.tanh,
    "swish": F.silu,
    "mish": F.mish,
}


def _dense(layer: dict[str, Any], training: bool) -> nn.Module:
    """A convolution or a matrix product; with batch norm of its own only for training."""
    arrays = layer["arrays"]
    normalized = training and "scales" in arrays
    weights, biases = (arrays["weights"], arrays["biases"]) if normalized else folded(layer)
    if weights.ndim == 4:
        geometry = layer["size"], layer["stride"], layer["size"] // 2 if layer["pad"] else layer["padding"]
        product = nn.Conv2d(
            layer["inputs"][0][2], layer["filters"], *geometry, groups=layer["groups"], bias=not normalized
        )
        product.weight.data, norm = torch.tensor(weights.transpose(3, 2, 0, 1).copy()), nn.BatchNorm2d
    else:
        product = nn.Linear(*weights.shape, bias=not normalized)
        product.weight.data, norm = torch.tensor(weights.T.copy()), nn.BatchNorm1d
    if normalized:
        return nn.Sequential(product, norm(len(biases)))
    product.bias.data = torch.tensor(np.array(biases))
    return product


class Recurrent(nn.Module):
    def __init__(self, layer: dict[str, Any], training: bool) -> None:
        super().__init__()
        self.layer, self.parts = layer, nn.ModuleDict()
        for part in dict.fromkeys(name.split(".")[0] for name in layer["arrays"]):
            arrays = {
                name.split(".")[1]: array for name, array in layer["arrays"].items() if name.startswith(f"{part}.")
            }
            self.parts[part] = _dense({"arrays": arrays}, training)

    def forward(self, xs: torch.Tensor) -> torch.Tensor:
        part, kind, ys = self.parts, self.layer["kind"], []
        h = c = xs.new_zeros(xs.shape[1], self.layer.get("hidden") or self.layer["output"])
        for x in xs:
            if kind == "rnn":
                f = ACTIVATIONS[self.layer["activation"]]
                h = f(part["input"](x)) + f(part["self"](h))
                ys.append(f(part["output"](h)))
                continue
            gate = {
                name: part[f"input_{name}"](x) + part[f"state_{name}"](h)
                for name in ("zr" if kind == "gru" else "ifog")
            }
            if kind == "gru":
                candidate = part["input_h"](x) + part["state_h"](gate["r"].sigmoid() * h)
                h = torch.lerp(candidate.tanh() if self.layer["tanh"] else candidate.sigmoid(), h, gate["z"].sigmoid())
            else:
                c = gate["f"].sigmoid() * c + gate["i"].sigmoid() * gate["g"].tanh()
                h = gate["o"].sigmoid() * c.tanh()
            ys.append(h)
        return torch.stack(ys)


def _maxpool(layer: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    size, before, after = pool_geometry(layer)
    if after > before:
        return F.max_pool2d(F.pad(x, (before, after) * 2, value=-torch.inf), size, layer["stride"])
    return F.max_pool2d(x, size, layer["stride"], before)


def _shortcut(layer: dict[str, Any], y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    (_, width, channels), (_, other_width, other_channels) = layer["inputs"]
    if other_width != width:
        x = x[:, :, :: other_width // width, :: other_width // width]
    if other_channels != channels:
        x = F.pad(x, (0, 0, 0, 0, 0, channels - other_channels))
    return y + x


def _route(layer: dict[str, Any], *xs: torch.Tensor) -> torch.Tensor:
    if layer["groups"] > 1:
        xs = tuple(
            x[:, n * layer["group_id"] : n * (layer["group_id"] + 1)]
            for x, shape in zip(xs, layer["inputs"])
            for n in [shape[2] // layer["groups"]]
        )
    return torch.cat(xs, 1) if len(xs) > 1 else xs[0]


def _reorg(layer: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    (height, width, channels), s = layer["inputs"][0], layer["stride"]
    blocks = x.reshape(-1, channels // s**2, height, s, width, s).permute(0, 3, 5, 1, 2, 4)
    return blocks.reshape(-1, channels * s**2, height // s, width // s)


FUNCTIONS = {
    "maxpool": _maxpool,
    "avgpool": lambda layer, x: F.adaptive_avg_pool2d(x, 1),
    "shortcut": _shortcut,
    "route": _route,
    "reorg": _reorg,
    "upsample": lambda layer, x: F.interpolate(x, scale_factor=layer["stride"]),
    "scale_channels": lambda layer, factors, x: factors * x,
    "yolo": lambda layer, x: x,
}


class Darknet(nn.Module):
    def __init__(self, layers: list[dict[str, Any]], ends: list[int], training: bool) -> None:
        super().__init__()
        self.ends, self.owned = ends, nn.ModuleDict()
        for index, layer in enumerate(layers):
            if layer["kind"] in ("convolutional", "connected"):
                self.owned[str(index)] = _dense(layer, training)
            elif layer["kind"] in ("rnn", "gru", "lstm"):
                self.owned[str(index)] = Recurrent(layer, training)
            elif layer["kind"] == "dropout":
                self.owned[str(index)] = nn.Dropout(layer["probability"] or 0)
        for layer in layers:
            del layer["arrays"]
        self.layers, self.last_use = layers, {s: index for index, layer in enumerate(layers) for s in layer["sources"]}
        self.train(training)

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        values = {-1: x}
        for index, layer in enumerate(self.layers):
            xs = [values[source] for source in layer["sources"]]
            if str(index) in self.owned:
                y = self.owned[str(index)](
                    xs[0].flatten(1) if layer["kind"] == "connected" and xs[0].ndim == 4 else xs[0]
                )
            else:
                y = FUNCTIONS[layer["kind"]](layer, *xs)
            values = {i: v for i, v in values.items() if i in self.ends or self.last_use.get(i, 0) > index}
            values[index] = ACTIVATIONS["linear" if layer["kind"] == "rnn" else layer.get("activation", "linear")](y)
        return [values[index] for index in self.ends]
