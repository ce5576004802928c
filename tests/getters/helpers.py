"""Small models and helpers for the tests of getters."""

import contextlib

import numpy as np
import tensorflow as tf

import sestet as snt

v1, getters = tf.compat.v1, snt.custom_getters
X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


class Gain(getters.WeightGetter):
    """A user's getter: a learned factor for each column of a frozen weight."""

    freezes = True

    def __init__(self, strength=1.0):
        self.strength = strength

    def settings(self):
        return {"strength": self.strength}

    def transform(self, weight, request):
        return weight * (1 + self.strength * request.add_variable("gain", weight.shape[-1:]))


def noisy(getter, *args, **kwargs):
    weight = getter(*args, **kwargs)
    return weight + tf.random.stateless_normal(weight.shape, snt.next_seed())


def doubled(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


def built(module, *inputs):
    module(*inputs or [tf.constant(X)])
    return module


def mlp(**options):
    return built(snt.nets.MLP([5, 2], activation=tf.tanh, **options))


def trainable_paths(module):
    trainable = set(map(id, module.trainable_variables))
    return [path for path, v in snt.variables_by_path(module).items() if id(v) in trainable]


def values_of(module, mode=None):
    variables = snt.variables_by_path(module)
    return mode.evaluate(variables) if mode else {path: v.numpy() for path, v in variables.items()}


def shake(module, part="", mode=None, seed=1):
    """Gives random values to the floating-point variables that have `part` in their paths."""
    generator = np.random.default_rng(seed)
    done = [
        v.assign(generator.normal(0, 0.5, v.shape).astype(v.dtype.as_numpy_dtype))
        for path, v in snt.variables_by_path(module).items()
        if part in path and v.dtype.is_floating
    ]
    if mode:
        mode.evaluate(done)
    return values_of(module, mode)


def in_session(mode):
    return mode.session.as_default() if mode.session else contextlib.nullcontext()


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance)


def gradients(f, variables):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(f()))
    return [tf.convert_to_tensor(each) for each in tape.gradient(loss, list(variables))]


def all_close(actual, expected, tolerance=1e-5):
    for pair in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        close(*pair, tolerance)
