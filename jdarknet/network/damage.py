"""Recognising weights that no training could have left in working order."""

from collections.abc import Sequence

import numpy as np

from jdarknet.formats.errors import DamagedWeights, warn
from jdarknet.network.graph import Node
from jdarknet.network.variables import Params, State, lookup
from jdarknet.ops.normalization import EPSILON

_SUSPICIOUS_ZEROS = 256  # floats in a row, at the end of a file


def _fault(arrays: dict[str, np.ndarray]) -> str | None:
    variances = [array for name, array in arrays.items() if name.endswith("rolling_variance")]
    others = [array for name, array in arrays.items() if not name.endswith("rolling_variance")]
    # An infinite variance only silences its channel.
    if any(np.isnan(array).any() for array in variances) or not all(np.isfinite(array).all() for array in others):
        return "hold numbers that are not finite, as a diverged run leaves"
    if any((array <= -EPSILON).any() for array in variances):
        return "have negative variances, as happens when the weights are for another cfg of the same size"
    if variances and not any(array.any() for array in arrays.values()):
        return "are all zero, as in a damaged download"
    return None


def warn_of_damage(source: object, nodes: Sequence[Node], params: Params, state: State) -> bool:
    """Returns whether there is any."""
    faults: dict[str, list[str]] = {}
    for node in nodes:
        stored = [name for name, slot in node.slots.items() if slot.role != "counter"]
        if fault := _fault({name: np.asarray(lookup(params, state, node, name)) for name in stored}):
            faults.setdefault(fault, []).append(node.name)
    for fault, names in faults.items():
        warn(f"{source}: {len(names)} layer(s), from {names[0]} on, {fault}", DamagedWeights)
    return bool(faults)


def warn_of_zero_tail(source: object, floats: np.ndarray) -> None:
    """Zeros in the last layer alone may be meant, so they give a plain warning."""
    if len(floats) > _SUSPICIOUS_ZEROS and not floats[-_SUSPICIOUS_ZEROS:].any():
        count = np.argmax(floats[::-1] != 0) or len(floats)
        warn(f"{source}: its last {count:,} numbers are zero, as in a damaged download")
