"""Training a model on a mesh and its twin on one device, to compare the two."""

import contextlib

import numpy as np
import tensorflow as tf

import sestet as snt
from sestet._core import dtensors
from tests.meshes import gathered, on_mesh

WIDTH = 128
INPUTS = np.random.default_rng(0).normal(size=[4, WIDTH]).astype(np.float32)


class Gated(snt.AbstractModule):
    """A user's module with a weight that is split by default, and an op that needs whole rows."""

    def __init__(self, custom_getter=None, name="gated"):
        super().__init__(custom_getter=custom_getter, name=name)

    def _build(self, inputs, is_training=True):
        value, gate = tf.split(snt.Linear(2 * WIDTH)(inputs), 2, axis=1)
        return value * tf.tanh(gate)


def seeded_call(model, inputs):
    with snt.use_seed(3), snt.custom_getters.training():
        return model(inputs)


def called(make, call=seeded_call, inputs=INPUTS):
    """The module that `make` gives, after a first call that always starts from the same seed."""
    tf.keras.utils.set_random_seed(0)
    model = make()
    call(model, tf.constant(inputs))
    return model


def assert_train_alike(sharded, plain, mesh, traced=True, split=True, tolerance=2e-5, **options):
    found = _train(sharded, mesh, traced, split, **options)
    expected = _train(plain, None, False, False, **options)
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        assert_close(found[key], value, tolerance, key)


def _train(model, mesh, traced, split, call=seeded_call, inputs=INPUTS, after=None):
    """The losses and gradients of two steps, and then all variables, as arrays by name."""
    paths = {id(v): path for path, v in snt.variables_by_path(model).items()}
    weights, optimizer = model.trainable_variables, tf.keras.optimizers.SGD(0.05, momentum=0.9)
    if mesh is not None:
        optimizer = snt.shard_optimizer(optimizer, model)
        inputs = on_mesh(inputs, mesh, "batch" if split else None)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.cast(call(model, x), tf.float32) - 1))
        found = zip(tape.gradient(loss, weights), weights, strict=True)
        pairs = [(tf.convert_to_tensor(each), v) for each, v in found if each is not None]
        optimizer.apply_gradients(pairs)
        if after:
            after(model)
        return {"loss": loss, **{f"gradient of {paths[id(v)]}": each for each, v in pairs}}

    step, results = tf.function(step) if traced else step, {}
    for number in range(2):
        with running_on(mesh):
            outputs = step(tf.convert_to_tensor(inputs))
        results.update({f"{key} {number}": gathered(each) for key, each in outputs.items()})
    return {**results, **{key: gathered(v) for key, v in snt.variables_by_path(model).items()}}


def running_on(mesh):
    return contextlib.nullcontext() if mesh is None else dtensors.on(mesh)


def assert_close(found, expected, tolerance=2e-5, name=""):
    """The tolerance is a share of the largest number, since sums are taken in another order."""
    found, expected = (gathered(each).astype(np.float64) for each in (found, expected))
    bound = tolerance * max(np.abs(expected).max(), 1e-2)
    np.testing.assert_allclose(found, expected, rtol=0, atol=bound, err_msg=name)
