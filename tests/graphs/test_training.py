"""Each feature trains in a session as it does eagerly, and resumes from a `Saver` in a new graph.

The batch size and the length are unknown, `is_training` is fed, and the global step is the seed.
"""

import functools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

v1, getters = tf.compat.v1, snt.custom_getters
RATE, WIDTH = 0.05, 4
BATCHES = [
    np.random.default_rng(i).normal(size=(*sizes, WIDTH)).astype(np.float32)
    for i, sizes in enumerate([(3, 2), (2, 5), (4, 3)])
]


class Block(snt.AbstractModule):
    """It has weights, a regularizer, moving statistics, dropout and a draw of its own."""

    def __init__(self, custom_getter=None):
        super().__init__(name="block", custom_getter=custom_getter)

    def _build(self, x, is_training):
        noise = 0.1 * tf.random.stateless_uniform(tf.shape(x), snt.next_seed())
        y = snt.Linear(WIDTH, regularizers={"w": lambda w: 0.1 * tf.nn.l2_loss(w)})(x)
        y = snt.Dropout(0.25)(tf.tanh(snt.BatchNorm()(y, is_training)), is_training)
        return x + y + noise


def built(module):
    module(tf.constant(BATCHES[0]), is_training=True)
    return module


def adapted(getter, base=Block):
    return snt.adapt(built(base()), getter)


def stack(remat=False, getter=None):
    return snt.LayerStack(lambda: Block(getter), 3, remat=remat)


MODELS = {
    "seeds": Block,
    "adapt": lambda: adapted(
        {"linear/w": getters.lora(2, dropout=0.2), ...: getters.non_trainable}
    ),
    "adapt with state": lambda: adapted(getters.spectral_norm()),
    "adapt a stack": lambda: adapted(getters.lora(2), stack),
    "quantized": lambda: adapted(getters.chain(getters.quantize(8), getters.lora(2))),
    "merged": lambda: snt.merged(adapted(getters.lora(2))),
    "remat": lambda: snt.remat(Block()),
    "remat with a getter": lambda: snt.remat(Block(getters.spectral_norm())),
    "stack": stack,
    "stack with remat": lambda: stack(True, getters.spectral_norm()),
}


def loss_of(model, x, is_training, seed):
    with snt.use_seed(seed):
        outputs = model(x, is_training=is_training)
    return tf.reduce_mean(outputs**2) + sum(snt.regularization_losses(model))


@functools.cache
def eager_run(name):
    """The initial weights, the loss of each step and of an evaluation, and the final weights."""

    def values():
        return {path: each.numpy() for path, each in snt.variables_by_path(model).items()}

    model = built(MODELS[name]())
    start, losses, optimizer = values(), [], v1.train.MomentumOptimizer(RATE, 0.9)
    for step, x in enumerate(BATCHES):
        with tf.GradientTape() as tape:
            losses.append(loss_of(model, tf.constant(x), True, step))
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(losses[-1], weights), weights, strict=True))
    return start, [*losses, loss_of(model, tf.constant(x), False, len(BATCHES))], values()


class Program:
    def __init__(self, name):
        self.model, step = MODELS[name](), v1.train.get_or_create_global_step()
        self.x = v1.placeholder(tf.float32, [None, None, WIDTH])
        self.is_training = v1.placeholder_with_default(True, [])
        self.loss = loss_of(self.model, self.x, self.is_training, step)
        optimizer = v1.train.MomentumOptimizer(RATE, 0.9)
        self.train = optimizer.minimize(self.loss, step, self.model.trainable_variables)
        self.saver = v1.train.Saver()

    def step(self, session, x):
        return session.run([self.loss, self.train], {self.x: x})[0]


def graph_run(name, start, folder):
    """The losses and the final weights. The last step runs in a second graph."""
    with tf.Graph().as_default(), v1.Session() as session:
        first = Program(name)
        session.run(v1.global_variables_initializer())
        snt.load_weights(first.model, start, check_getters=False)
        losses = [first.step(session, x) for x in BATCHES[:2]]
        path = first.saver.save(session, f"{folder}/model", write_meta_graph=False)

    with tf.Graph().as_default(), v1.Session() as session:
        second = Program(name)
        second.saver.restore(session, path)
        losses.append(second.step(session, BATCHES[2]))
        losses.append(session.run(second.loss, {second.x: BATCHES[2], second.is_training: False}))
        return losses, session.run(snt.variables_by_path(second.model))


def assert_as_eagerly(name, losses, weights):
    _, expected_losses, expected_weights = eager_run(name)
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-4, err_msg=name)
    assert weights.keys() == expected_weights.keys()
    for key, value in weights.items():
        np.testing.assert_allclose(value, expected_weights[key], atol=1e-4, err_msg=f"{name} {key}")


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_it_trains_and_resumes_with_the_eager_numbers(name, tmp_path):
    assert_as_eagerly(name, *graph_run(name, eager_run(name)[0], tmp_path))


@pytest.mark.slow
def test_the_same_with_v2_behaviour_off(tmp_path):
    """That cannot be undone, so it takes another process."""
    file = tmp_path / "runs.pickle"
    file.write_bytes(pickle.dumps({name: eager_run(name)[0] for name in MODELS}))
    subprocess.run([sys.executable, __file__, file], check=True)
    runs = pickle.loads(file.read_bytes())
    for name in MODELS:
        assert_as_eagerly(name, *runs[name])


if __name__ == "__main__":
    v1.disable_v2_behavior()
    file = Path(sys.argv[1])
    starts = pickle.loads(file.read_bytes())
    file.write_bytes(pickle.dumps({x: graph_run(x, starts[x], file.parent) for x in starts}))
