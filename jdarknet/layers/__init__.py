"""Layer specs: frozen records of cfg keys that know their output shape, their arrays and their forward function."""

from jdarknet.layers.base import Layer, Loss, Scope, Shape, Slot, activation_key
from jdarknet.layers.connected import Connected
from jdarknet.layers.contrastive import Contrastive
from jdarknet.layers.convolutional import Convolutional, Deconvolutional, Local
from jdarknet.layers.cost import Cost, Logistic
from jdarknet.layers.crop import Crop
from jdarknet.layers.detection import Detection
from jdarknet.layers.elementwise import Activation, Dropout, Empty
from jdarknet.layers.gaussian_yolo import GaussianYolo
from jdarknet.layers.keys import key
from jdarknet.layers.lstm import ConvLstm, Lstm
from jdarknet.layers.merging import Implicit, Route, Sam, ScaleChannels, Shortcut
from jdarknet.layers.normalization import Batchnorm, L2norm, Normalization
from jdarknet.layers.pooling import Avgpool, LocalAvgpool, Maxpool
from jdarknet.layers.recurrent import History
from jdarknet.layers.region import Region
from jdarknet.layers.resampling import Reorg, Reorg3d, Upsample
from jdarknet.layers.rnn import Crnn, Gru, Rnn
from jdarknet.layers.softmax import Softmax
from jdarknet.layers.yolo import Yolo

__all__ = [
    "Activation",
    "Avgpool",
    "Batchnorm",
    "Connected",
    "Contrastive",
    "ConvLstm",
    "Convolutional",
    "Cost",
    "Crnn",
    "Crop",
    "Deconvolutional",
    "Detection",
    "Dropout",
    "Empty",
    "GaussianYolo",
    "Gru",
    "History",
    "Implicit",
    "L2norm",
    "Layer",
    "Local",
    "LocalAvgpool",
    "Logistic",
    "Loss",
    "Lstm",
    "Maxpool",
    "Normalization",
    "Region",
    "Reorg",
    "Reorg3d",
    "Rnn",
    "Route",
    "Sam",
    "ScaleChannels",
    "Scope",
    "Shape",
    "Shortcut",
    "Slot",
    "Softmax",
    "Upsample",
    "Yolo",
    "activation_key",
    "key",
]
