"""Trains a Darknet network with an ordinary optax optimiser: is the left or the right half of an image brighter?"""

import jax
import optax

import jdarknet as jd
from jdarknet.layers import Connected, Convolutional, Maxpool, Softmax

features = [Convolutional(filters=8, size=3, pad=True, batch_normalize=True, activation="leaky"), Maxpool(stride=2)]
net = jd.Network(
    jd.Settings(width=8, height=8, channels=1), [*features, Connected(output=2, activation="linear"), Softmax()]
)
params, state = jd.init(net, jax.random.key(0))
tx = optax.adamw(3e-3)
opt_state = tx.init(params)


def batch(key, size):
    x = jax.random.uniform(key, (size, 8, 8, 1))
    return x, x.reshape(size, 8, 2, 4).sum((1, 3)).argmax(1)


@jax.jit
def step(params, state, opt_state, key):
    x, labels = batch(key, 64)
    (loss, state), grads = jax.value_and_grad(jd.loss, 1, has_aux=True)(
        net, params, state, x, jax.nn.one_hot(labels, 2)
    )
    updates, opt_state = tx.update(grads, opt_state, params)
    return optax.apply_updates(params, updates), state, opt_state, loss


for key in jax.random.split(jax.random.key(1), 1000):
    params, state, opt_state, loss = step(params, state, opt_state, key)

x, labels = batch(jax.random.key(2), 1000)
(probabilities,), _ = jd.apply(net, params, state, x)
print(f"loss {loss:.3f}, accuracy {(probabilities.argmax(1) == labels).mean():.3f}")
