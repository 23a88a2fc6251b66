"""What stops a network that runs from being trained, found before the first step."""

import math

from jdarknet.layers.base import Loss
from jdarknet.network.graph import Network
from jdarknet.tasks.task import task_of


def training_problems(net: Network, *, has_own_loss: bool = False, has_own_batches: bool = False) -> list[str]:
    settings, faults = net.settings, []
    if not has_own_loss and not any(isinstance(layer, Loss) for layer in net.layers):
        faults.append(
            net.layers[-1].fault("the network has no loss: end it with [softmax], [cost] or a detection head")
        )
    if settings.max_batches == 0:
        faults.append(settings.fault("max_batches is 0, so there is nothing to train", "max_batches"))
    if settings.subdivisions > settings.batch:
        faults.append(settings.fault(f"subdivisions exceeds batch={settings.batch}", "subdivisions"))
    if settings.time_steps > 1 and not net.is_recurrent:
        faults.append(settings.fault("time_steps needs a recurrent layer", "time_steps"))
    for node in net.nodes if settings.mini_batch == 1 else ():
        if math.prod(node.shape[:-1]) == 1 and any(name.endswith("rolling_mean") for name in node.slots):
            message = f"{node.name} would normalise a single value; raise batch/subdivisions"
            faults.append(settings.fault(message, "batch"))
            break
    return net.training_faults() + [str(fault) for fault in faults] + ([] if has_own_batches else _with_batches(net))


def _with_batches(net: Network) -> list[str]:
    settings, faults = net.settings, []
    if settings.channels not in (0, 1, 3, 4):
        faults.append(settings.fault("images have 1, 3 or 4 channels", "channels"))
    if settings.contrastive and settings.mini_batch % 2:
        faults.append(settings.fault("contrastive=1 makes pairs, so batch/subdivisions must be even", "batch"))
    if net.class_tree and (settings.mosaic or settings.mixup or settings.cutmix or settings.label_smooth_eps):
        faults.append(settings.fault("a softmax tree cannot be trained on mixed or smoothed labels"))
    return [str(fault) for fault in faults] + task_of(net).problems(net)
