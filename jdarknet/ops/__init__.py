"""Arrays in, arrays out: Darknet's rules, each usable alone under `jit`, `vmap`, `grad` and `scan`."""

from jdarknet.ops.activations import ACTIVATIONS, activate, activate_with_dropout, register_activation
from jdarknet.ops.binary import Binarizer, binarize, binarize_weights, binary_conv, register_estimator, xnor_conv
from jdarknet.ops.boxes import box_iou, iou_delta
from jdarknet.ops.convolution import conv
from jdarknet.ops.costs import SECRET_NUM, cost, register_cost, with_delta
from jdarknet.ops.derivatives import straight_through
from jdarknet.ops.int8 import quantize, quantize_weights
from jdarknet.ops.noise import dropblock, dropout
from jdarknet.ops.normalization import batch_norm
from jdarknet.ops.pooling import avgpool, maxpool
from jdarknet.ops.resampling import upsample
from jdarknet.ops.suppression import nms
from jdarknet.ops.target import lowering_for

__all__ = [
    "ACTIVATIONS",
    "SECRET_NUM",
    "Binarizer",
    "activate",
    "activate_with_dropout",
    "avgpool",
    "batch_norm",
    "binarize",
    "binarize_weights",
    "binary_conv",
    "box_iou",
    "conv",
    "cost",
    "dropblock",
    "dropout",
    "iou_delta",
    "lowering_for",
    "maxpool",
    "nms",
    "quantize",
    "quantize_weights",
    "register_activation",
    "register_cost",
    "register_estimator",
    "straight_through",
    "upsample",
    "with_delta",
    "xnor_conv",
]
