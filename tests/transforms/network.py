"""A block with batch norm, spectral norm and dropout, and the ways in which the tests run it."""

import numpy as np
import tensorflow as tf

import sestet as snt

v1 = tf.compat.v1
WIDTH = 4
X = np.random.default_rng(0).standard_normal((6, WIDTH), np.float32)


class Block(snt.AbstractModule):
    def __init__(self, name="block", dropout=True, **options):
        super().__init__(name=name, **options)
        self.dropout = dropout

    def _build(self, x, is_training=True):
        getter = {"w": snt.custom_getters.spectral_norm(update=is_training, start_iters=0)}
        y = snt.Linear(5, custom_getter=getter)(x)
        y = tf.tanh(snt.BatchNormV2(decay_rate=0.5, scale=True)(y, is_training))
        mlp = snt.nets.MLP([6, WIDTH], activation=tf.tanh, use_dropout=self.dropout)
        return x * v1.get_variable("gain", [WIDTH], x.dtype) + mlp(y, is_training)


def eagerly(f):
    return f


def under_xla(f):
    return tf.function(f, jit_compile=True)


def in_a_session(f):
    def run(*args):
        with tf.Graph().as_default(), v1.Session() as session:
            results = f(*tf.nest.map_structure(lambda x: tf.constant(np.asarray(x)), args))
            session.run(v1.global_variables_initializer())
            return session.run(results)

    return run


MODES = [eagerly, tf.function, under_xla]


def values_of(module):
    return {path: v.numpy() for path, v in snt.variables_by_path(module).items()}


def assign(module, values):
    found = snt.variables_by_path(module)
    assert found.keys() == values.keys()
    for path, variable in found.items():
        variable.assign(values[path])


def step(module, call, x=X):
    """The outputs and gradients of a call, with the variables after it."""
    weights = {path: v for path, v in snt.variables_by_path(module).items() if v.trainable}
    x = tf.convert_to_tensor(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        outputs = call(x)
        loss = tf.reduce_sum(tf.sin(outputs))
    gradients = tape.gradient(loss, {**weights, "x": x})
    after = {path: tf.identity(v) for path, v in snt.variables_by_path(module).items()}
    return outputs, gradients, after


def assert_close(actual, expected, tolerance=5e-5):
    tf.nest.assert_same_structure(actual, expected, check_types=False)
    for left, right in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(left, right, rtol=tolerance, atol=tolerance)
