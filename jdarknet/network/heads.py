"""How a detection head that has learnt nothing starts out."""

from collections.abc import Collection

import jax
import numpy as np

from jdarknet.layers.head import DetectionHead
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params

# A box that large weights blow up gets almost no gradient from an IoU loss, and may stay so.
_WEIGHT_SCALE = 0.01
# Nearly every box is background. At an even chance, unlearning that would take most of a short run.
_OBJECTNESS_LOGIT = -4.0


def with_quiet_heads(net: Network, params: Params, trained: Collection[int] = ()) -> Params:
    """Makes each head whose feeding layer is fresh predict its anchors, and no objects."""
    params = dict(params)
    for index, head in enumerate(net.layers):
        if isinstance(head, DetectionHead) and (feeder := net.feeder(index)[0]) not in trained:
            node = net.nodes[feeder]
            for name, slot in node.slots.items():
                if slot.role == "weight":
                    array = _WEIGHT_SCALE * np.asarray(params[node.name][name])
                elif name == "biases" and slot.shape == (head.wanted_inputs(),):
                    array = np.where(head.objectness_inputs(), np.float32(_OBJECTNESS_LOGIT), 0)
                else:
                    continue
                params[node.name] = params[node.name] | {name: jax.device_put(array)}
    return params
