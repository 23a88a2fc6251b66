"""The update rule and the length of a new project."""

import math

from jdarknet.network.graph import Network

_BATCH, _EPOCHS, _FEWEST_ITERATIONS = 16, 80, 1500
_VALUES_AT_ONCE = 1 << 28  # layer outputs in one subdivision: a few GB in training


def scheduled(net: Network, images: int, pretrained: bool) -> Network:
    """Adam with a cosine decay: unlike SGD's, its steps do not grow with the number of boxes in an image."""
    values = sum(math.prod(node.shape) for node in net.nodes)
    iterations = max(round(_EPOCHS * images / _BATCH, -2), _FEWEST_ITERATIONS)
    rate = min(0.002 * math.sqrt(1e6 / net.floats), 0.002)  # larger networks take smaller steps
    return net.with_settings(
        batch=_BATCH,
        subdivisions=next((n for n in (1, 2, 4) if _BATCH // n * values <= _VALUES_AT_ONCE), 8),
        adam=True,
        b2=0.99,
        learning_rate=float(f"{rate:.1g}"),
        decay=0.0005,
        burn_in=100,
        power=2.0,
        policy="sgdr",
        max_batches=int(iterations),
        **dict.fromkeys(("steps", "scales", "sgdr_cycle")),
        ema_alpha=0.0,
    )
