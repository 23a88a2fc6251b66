"""The head of Gaussian YOLOv3, which also predicts how unsure it is of each coordinate."""

import math
from collections.abc import Mapping
from typing import ClassVar

import jax.numpy as jnp

from jdarknet.layers.base import Layer, Scope
from jdarknet.layers.dialect import ALEXEYAB
from jdarknet.layers.head import Grid
from jdarknet.layers.yolo import Yolo
from jdarknet.ops.arrays import Array


class GaussianYolo(Yolo):
    """[yolo] with entries x, σx, y, σy, w, σw, h, σh. Scores are multiplied by 1 - mean σ.

    With error e, n = exp(-e²/2σ²)/(√(2π)(σ+0.3)) and k = ½(2-wh)·n/(n+1e-9), a mean's δ is k·e/σ² unless an IoU
    loss replaces it, and σ's is k·(e²/σ³ - 1/(σ+0.3)).

    Attributes:
        uc_normalizer: multiplies the δ of each σ.
    """

    sections = ("Gaussian_yolo",)
    only = ALEXEYAB
    inert = ()
    refused: ClassVar[Mapping[str, str]] = {**Layer.refused, "yolo_point": "center"}
    coords = 8

    uc_normalizer: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "new_coords", "focal_loss", "objectness_smooth":
            if getattr(self, name):
                raise self.fault(f"{name} is not supported in [Gaussian_yolo]", name)

    def _means(self, y: Array) -> Array:
        return y[..., 0:8:2]

    def _confidence(self, y: Array) -> Array:
        return super()._confidence(y) * (1 - y[..., 1:8:2].mean(-1, keepdims=True))

    def _printed_cost(self, scope: Scope, delta: Array, mean_miss: Array) -> Array:
        return (delta**2).sum()

    def _averaged(self, object_delta: Array) -> Array:
        return jnp.ones(object_delta.shape, bool)

    def _box_delta(self, y: Array, grid: Grid, truth: Array, weights: Array) -> Array:
        sigma = y[:, 1:8:2]
        z = self._errors(y, grid, truth) / sigma
        density = jnp.exp(-z * z / 2) / (math.sqrt(2 * math.pi) * (sigma + 0.3))
        k = (2 - truth[:, 2:3] * truth[:, 3:]) / 2 * density / (density + 1e-9)
        means = k * z / sigma if self.iou_loss == "mse" else self._iou_delta(y, grid, truth)
        sigmas = k * (z * z / sigma - 1 / (sigma + 0.3))
        return self._limited(jnp.stack([weights * means, self.uc_normalizer * sigmas], -1).reshape(-1, 8))
