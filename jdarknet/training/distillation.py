"""Learning from the probabilities of another network."""

import jax
import jax.numpy as jnp
import numpy as np

from jdarknet.layers.softmax import Softmax
from jdarknet.network.functions import LossFunction, loss_and_outputs
from jdarknet.network.graph import Network
from jdarknet.network.variables import Params, State
from jdarknet.network.walk import walk
from jdarknet.ops.arrays import Examples, Key, Scalar


def float_twin(net: Network) -> Network:
    """The same network with no binary or int8 layer, to be trained on the labels alone."""
    return net.in_floats().with_settings(distill=0.0, distill_temperature=type(net.settings).distill_temperature)


def _softmax_of(net: Network) -> tuple[Softmax, int]:
    """The last [softmax], and the layer that gives it its logits."""
    node = net.nodes[net.heads[-1]]
    if not isinstance(node.layer, Softmax):
        raise net.settings.fault("distillation needs networks that end in [softmax]", "distill")
    return node.layer, node.sources[0]


def distillation(teacher: Network, params: Params, state: State) -> LossFunction:
    """A loss for `train_step` or `train` that also follows a teacher's probabilities q, softened like the student's p:

        (1 - a)·loss + a·T²·KL(q ‖ p)

    a is `distill` in the student's [net], and T its `distill_temperature`.

    Args:
        teacher: a network with the student's input and classes, ending in [softmax].
        params: the teacher's. They are copied.
        state: likewise.

    Returns:
        A function like `loss`.

    Example:
        >>> layers = [jd.layers.Connected(output=3, activation="linear"), jd.layers.Softmax()]
        >>> teacher = jd.Network(jd.Settings(inputs=4), layers)
        >>> student = teacher.with_settings(distill=0.9, distill_temperature=4)
        >>> loss = jd.distillation(teacher, *jd.init(teacher, key))
        >>> run = jd.start_training(student, *jd.init(student, jax.random.key(1)))
        >>> run, metrics = jd.train_step(student, run, np.ones((1, 4)), np.eye(3)[:1], loss=loss)
    """
    their_params, their_state = jax.tree.map(np.array, (params, state))
    their_softmax, their_source = _softmax_of(teacher)

    def loss(
        net: Network, params: Params, state: State, x: Examples, truth: Examples, key: Key | None = None
    ) -> tuple[Scalar, State]:
        softmax, source = _softmax_of(net)
        share, temperature = net.settings.distill, net.settings.distill_temperature
        ours, theirs = net.nodes[net.heads[-1]].shape, teacher.nodes[teacher.heads[-1]].shape
        if ours != theirs:
            raise net.settings.fault(f"the teacher's output has shape {theirs}, and this network's {ours}", "distill")
        value, (logits,), state = loss_and_outputs(net, params, state, x, truth, key, layers=[source])
        (their_logits,) = walk(teacher, their_params, their_state, x, layers=[their_source]).outputs
        if net.is_recurrent:
            logits, their_logits = (jax.lax.collapse(each, 0, 2) for each in (logits, their_logits))
        log_p = softmax.log_probabilities(logits / temperature)
        log_q = their_softmax.log_probabilities(their_logits / temperature)
        divergence = (jnp.exp(log_q) * (log_q - log_p)).sum() / len(logits)
        return (1 - share) * value + share * temperature**2 * divergence, state

    return loss
