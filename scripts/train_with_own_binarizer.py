"""Replaces the gradient of the sign by Bi-Real Net's, 2 - 2|x|, and trains with it and with Darknet's."""

import dataclasses

import jax
import jax.numpy as jnp

import jdarknet as jd
from jdarknet.layers import Connected, Softmax

approx_sign = jd.ops.straight_through(lambda x: jnp.where(x >= 0, 1.0, -1.0), lambda x: jnp.maximum(2 - 2 * abs(x), 0))

layers = [Connected(output=64, batch_normalize=True, activation="linear", xnor=xnor) for xnor in (False, True)]
settings = jd.Settings(inputs=2, batch=64, adam=True, learning_rate=0.01, policy="poly", power=1, max_batches=2000)
darknet = jd.Network(settings, [*layers, Connected(output=2, activation="linear"), Softmax()])
bi_real = dataclasses.replace(darknet, binarizer=jd.ops.Binarizer(inputs=approx_sign))

points = jax.random.uniform(jax.random.key(0), (settings.max_batches + 16, settings.batch, 2), minval=-1)
inside = ((points**2).sum(-1) < 0.6).astype(int)
for name, net in ("Darknet", darknet), ("Bi-Real", bi_real):
    run = jd.start_training(net, *jd.init(net, jax.random.key(1)))
    for x, labels in zip(points[16:], inside[16:]):
        run, metrics = jd.train_step(net, run, x, jax.nn.one_hot(labels, 2))
    (probabilities,) = jd.predictor(net, run.params, run.state)(points[:16].reshape(-1, 2))
    accuracy = (probabilities.argmax(1) == inside[:16].ravel()).mean()
    print(f"{name}: flipped {metrics['flipped']:.4f}, accuracy {accuracy:.3f}")
