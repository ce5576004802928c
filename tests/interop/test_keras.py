"""Modules in Keras, and Keras layers and `tf.Module`s in modules."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

X = np.random.default_rng(0).normal(5, 1, size=(32, 3))
Y = X.sum(1, keepdims=True)
X32 = X.astype(np.float32)


class Net(snt.AbstractModule):
    def __init__(self):
        super().__init__()
        self.norm = snt.BatchNorm(decay_rate=0.5)
        self.chain = snt.Sequential([snt.Linear(3) for _ in range(6)])
        self.dense = keras.layers.Dense(3)

    def _build(self, x, is_training):
        x = self.dense(self.chain(self.norm(x, is_training, test_local_stats=False)))
        return snt.Linear(1, regularizers={"b": lambda b: 100 + 0 * tf.reduce_sum(b)})(x)


class Subclassed(keras.Model):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def call(self, x, training=None):
        return self.layer(x, training=training)


def functional(layer):
    inputs = keras.Input([3])
    return keras.Model(inputs, layer(inputs))


@pytest.mark.parametrize("wrap", [functional, Subclassed, lambda layer: keras.Sequential([layer])])
def test_fit_save_and_load(wrap, tmp_path):
    net = Net()
    model = wrap(snt.as_keras_layer(net))
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mse"])
    history = model.fit(X, Y, batch_size=32, epochs=20, verbose=0).history
    assert history["mse"][-1] < history["mse"][0] / 2
    np.testing.assert_allclose(np.subtract(history["loss"], history["mse"]), 100, rtol=1e-4)
    assert {id(w.value) for w in model.trainable_weights} == set(map(id, net.trainable_variables))
    assert len(model.weights) == len(net.variables) == 19
    expected = model.predict(X + 1, verbose=0)
    np.testing.assert_allclose(net.norm.moving_mean[0], X.mean(0), rtol=1e-4)
    np.testing.assert_allclose(net(X32 + 1, False), expected, rtol=1e-4, atol=1e-4)

    model.save_weights(tmp_path / "model.weights.h5")
    other = wrap(snt.as_keras_layer(Net()))
    other(X)
    other.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_allclose(other(X + 1), expected, rtol=1e-4, atol=1e-4)


def test_building_and_a_frozen_layer_move_no_statistic():
    norm = snt.BatchNormV2(decay_rate=0.5, fused=False)
    layer = snt.as_keras_layer(norm, trainable=False)
    layer.build((None, 3))
    layer(X, training=True)
    np.testing.assert_array_equal(norm.moving_mean, [[0, 0, 0]])
    assert (len(layer.weights), layer.trainable_weights) == (3, [])


def test_several_inputs_of_their_own_types_and_a_constraint():
    class Lookup(snt.AbstractModule):
        def _build(self, ids, x, scale):
            table = self.add_variable("table", [4], initializer=-1.0, constraint=tf.abs)
            return scale * x * tf.gather(table, ids)

    lookup = Lookup()
    layer = snt.as_keras_layer(lookup, name="mine")
    np.testing.assert_array_equal(layer(np.array([3]), np.array([2.0]), scale=3), [-6])
    keras.optimizers.SGD(0.0).apply([tf.ones([4])], layer.weights)
    np.testing.assert_array_equal(lookup.variables[0], np.ones(4))
    assert snt.as_keras_layer(lookup)(np.array([0]), np.array([2.0]), scale=1) == 2


def test_misuse(monkeypatch):
    with pytest.raises(TypeError, match="module"):
        snt.as_keras_layer(tf.nn.relu)
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(snt.NotSupportedError, match="KERAS_BACKEND"):
        snt.as_keras_layer(snt.Linear(1))


def test_a_keras_that_copies_variables_is_refused(monkeypatch):
    def initialize_as_before_3_10(self, value):
        self._value = tf.Variable(value)

    monkeypatch.setattr(type(keras.Variable(0.0)), "_initialize", initialize_as_before_3_10)
    with pytest.raises(snt.NotSupportedError, match=r"keras>=3\.10"):
        snt.as_keras_layer(snt.Linear(1))(X32)


class Seven(keras.regularizers.Regularizer):
    def __call__(self, weight):
        return 7.0 + 0 * weight[0, 0]


class Holder(snt.AbstractModule):
    def __init__(self):
        super().__init__()
        self.built = keras.layers.Dense(3, kernel_regularizer=Seven())
        self.built.build((None, 3))
        self.lazy = [keras.layers.Dense(3)]
        self.plain = tf.Module()
        self.plain.gain = tf.Variable(tf.random.normal([]))

    def _build(self, x):
        return self.plain.gain * self.lazy[0](self.built(x))


@pytest.mark.parametrize("traced", [False, True])
def test_held_layers_are_counted_and_saved(tmp_path, traced):
    source, target = snt.Sequential([Holder()]), snt.Sequential([Holder()])
    expected = source(X32)
    assert len(source.trainable_variables) == 5
    assert snt.regularization_losses(source) == [7]
    source.layers[0].built.trainable = False
    assert len(source.non_trainable_variables) == 2
    path = tf.train.Checkpoint(model=source).write(str(tmp_path / "c"))
    tf.train.Checkpoint(model=target).read(path)
    np.testing.assert_allclose(
        (tf.function(target) if traced else target)(X32), expected, rtol=1e-5
    )


@pytest.mark.parametrize("traced", [False, True])
def test_a_keras_layer_made_in_every_call_gets_the_fix(traced):
    module = snt.Module(lambda x: keras.layers.Dense(2)(x))

    def twice(x):
        return module(x), module(x)

    with pytest.raises(ValueError, match=r"self\.dense = keras\.layers\.Dense"):
        (tf.function(twice) if traced else twice)(X32)
