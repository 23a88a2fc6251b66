"""Fine-tunes a detector with an optax loop of one's own, and follows its mAP.

python scripts/fine_tune_detector.py photos.data photos.cfg yolov4-tiny.conv.29
"""

import argparse

import jax
import optax

import jdarknet as jd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a .data file, a data.yaml or a folder")
parser.add_argument("cfg")
parser.add_argument("weights", help="a backbone, or a whole model")
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--out", default="tuned.weights")
arguments = parser.parse_args()

net = jd.load_cfg(arguments.cfg, {"net.max_batches": arguments.steps}, weights=arguments.weights)
params, state, _ = jd.load_backbone(net, arguments.weights, jax.random.key(0))
data = jd.open_dataset(net, arguments.data)

rate = optax.warmup_cosine_decay_schedule(0, 3e-3, arguments.steps // 10, arguments.steps)
adamw = optax.adamw(rate, weight_decay=0.01, mask=jd.decay_mask(net))
tx = optax.selective_transform(adamw, freeze_mask=jd.freeze_mask(net))
opt_state = tx.init(params)


@jax.jit
def step(params, state, opt_state, x, truth, key):
    (loss, state), grads = jax.value_and_grad(jd.loss, 1, has_aux=True)(net, params, state, x, truth, key)
    updates, opt_state = tx.update(grads, opt_state, params)
    return optax.apply_updates(params, updates), state, opt_state, loss


for iteration, (x, truth) in enumerate(jd.batches(net, data.train), 1):
    params, state, opt_state, loss = step(params, state, opt_state, x, truth, jax.random.key(iteration))
    if iteration % 200 == 0 or iteration == arguments.steps:
        scores = jd.evaluate(net, params, state, data.valid)
        print(f"{iteration}: loss {loss:.3f}, mAP@0.50 {scores.score:.3f}, AP50:95 {scores.coco:.3f}")
jd.save_weights(net, params, state, arguments.out)
