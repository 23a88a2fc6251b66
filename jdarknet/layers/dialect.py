"""Where the two forks of Darknet compute different things from one cfg."""

from typing import NamedTuple

from jdarknet.formats.weights import Version


class Dialect(NamedTuple):
    name: str
    version: Version  # of the weights files that it writes
    dropout: float  # the default probability
    adam_eps: float
    adam_restarts: bool  # the bias correction counts steps from the start of the run, not from iteration 0
    frozen_layers_run: bool  # layers before stopbackward=1 still decay, and still use batch statistics
    batchnorm_bias: bool  # [batchnorm] has a bias
    classifier_letterbox: bool  # else the short side is resized and the centre cropped
    hsv_saturates: bool  # a detector's augmentation clips hue, saturation and value as bytes; else the hue wraps
    iou_normalizer: float  # the default
    yolo_accumulates: bool  # truths in one slot add their box deltas; else the last one wins
    yolo_ignore_needs_class: bool  # ignore_thresh applies only where a class scores above 0.25
    region_weighs_size: bool  # box deltas have the factor 2 - wh
    region_logistic_classes: bool  # with softmax=0; else classes stay raw
    region_cost_has_slope: bool  # the printed cost is taken after the logistic slope
    tree_descends: bool  # a hierarchy is followed from the root; else the last class above the threshold wins
    rnn_hidden: bool  # [rnn] has a hidden width of its own
    gru_inputs_first: bool  # in the weights file
    lstm_gates: str  # their order in the weights file


PJREDDIE = Dialect(
    name="pjreddie",
    version=Version(0, 2, 0),
    dropout=0.5,
    adam_eps=1e-7,
    adam_restarts=True,
    frozen_layers_run=True,
    batchnorm_bias=False,
    classifier_letterbox=True,
    hsv_saturates=False,
    iou_normalizer=1.0,
    yolo_accumulates=False,
    yolo_ignore_needs_class=False,
    region_weighs_size=True,
    region_logistic_classes=True,
    region_cost_has_slope=False,
    tree_descends=True,
    rnn_hidden=False,
    gru_inputs_first=False,
    lstm_gates="ifog",
)
ALEXEYAB = Dialect(
    name="alexeyab",
    version=Version(0, 2, 5),
    dropout=0.2,
    adam_eps=1e-6,
    adam_restarts=False,
    frozen_layers_run=False,
    batchnorm_bias=True,
    classifier_letterbox=False,
    hsv_saturates=True,
    iou_normalizer=0.75,
    yolo_accumulates=True,
    yolo_ignore_needs_class=True,
    region_weighs_size=False,
    region_logistic_classes=False,
    region_cost_has_slope=True,
    tree_descends=False,
    rnn_hidden=True,
    gru_inputs_first=True,
    lstm_gates="figo",
)
DIALECTS = {dialect.name: dialect for dialect in (PJREDDIE, ALEXEYAB)}


def dialect_of(version: Version) -> Dialect:
    """The fork that writes this header."""
    return ALEXEYAB if version == ALEXEYAB.version else PJREDDIE
