"""Modules as users write them. The files in fixtures/ were saved from `Critic`."""

import numpy as np
import tensorflow as tf

import sestet as snt


class Critic(snt.AbstractModule):
    """Has children handed in, shared, made in the constructor and made in `_build`, and state."""

    def __init__(self, torso, name=None):
        super().__init__(name=name)
        self._torso = torso
        with self._enter_variable_scope():
            self._norm = snt.BatchNormV2(decay_rate=0.5)

    def _build(self, x, is_training=True):
        x = self._norm(self._torso(tf.tanh(self._torso(x))), is_training)
        x *= tf.compat.v1.get_variable("gain", [3])
        return snt.wrap_with_spectral_norm(snt.Linear)(2)(x) + self.offset()

    @snt.reuse_variables
    def offset(self):
        return self.add_variable("offset", [])


def critic(name=None):
    return Critic(snt.Linear(3, name="torso"), name=name)


class Accumulator(snt.RNNCore):
    state_size = output_size = tf.TensorShape([3])

    def _build(self, x, total):
        total += snt.Linear(3)(x)
        return tf.tanh(total), total


class Shift(snt.GridWarper):
    def _create_features(self):
        return np.arange(3, dtype=np.float32)

    def _build(self, x):
        return (self.psi + x)[..., None]


class Jitter(snt.AbstractModule):
    """Goes through all three doors."""

    def _build(self, x):
        size = self.add_variable("size", [], initializer=1.0, role="state")
        bits = tf.random.stateless_uniform(tf.shape(x), snt.next_seed(), None, None, tf.int32)
        noisy = x + size * tf.cast(bits % 3, x.dtype)
        snt.set_state("size", (size + tf.reduce_mean(tf.abs(x))) / 2)
        return snt.Linear(2)(noisy)


def recomputed(x):
    return snt.remat(snt.nets.MLP([8, 2], tf.tanh, use_dropout=True))(x, is_training=True)


def head(x):
    return snt.Linear(2)(x) * tf.compat.v1.get_variable("gain", [2])


def scaled(x):
    return snt.scale_gradient(x, tf.reduce_mean(x))


def clipped(x):
    return snt.clip_gradient(x, -0.1, 0.1)


def constrained(x):
    return snt.OptimizationConstraints().add_leq(tf.reduce_mean(x), 1.0, valid_range=(0.0, 5.0))()


def keras_core():
    return snt.RNNCellWrapper(tf.keras.layers.SimpleRNNCell, 2)


def saved_key(_):
    return "sn_wrapper/linear/w"


class ColumnGain(snt.custom_getters.WeightGetter):
    def transform(self, weight, request):
        return weight * request.add_variable("gain", weight.shape[-1:], initializer=1.0)


class CountedReads(snt.custom_getters.WeightGetter):
    def transform(self, weight, request):
        count = tf.identity(request.add_variable("count", [], is_state=True))
        request.set_state("count", count + 1)
        return weight + count


def read_twice(x):
    linear = snt.Linear(3, custom_getter=snt.custom_getters.weight_norm())
    with snt.read_once():
        return linear(linear(x))
