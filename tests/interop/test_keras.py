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


@pytest.mark.slow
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


def test_a_parent_tf_module_counts_held_layers_but_trains_no_frozen_one():
    parent = tf.Module()
    parent.net = holder = Holder()
    holder(X32)
    assert set(map(id, parent.trainable_variables)) == set(map(id, holder.variables))
    holder.built.trainable = False
    assert set(map(id, parent.trainable_variables)) == set(map(id, holder.trainable_variables))
    assert len(parent.trainable_variables) == 3


@pytest.mark.parametrize("traced", [False, True])
def test_a_keras_layer_made_in_every_call_gets_the_fix(traced):
    module = snt.Module(lambda x: keras.layers.Dense(2)(x))

    def twice(x):
        return module(x), module(x)

    with pytest.raises(ValueError, match=r"self\.dense = keras\.layers\.Dense"):
        (tf.function(twice) if traced else twice)(X32)


def test_a_variable_that_layers_share_is_trained_and_penalised_once():
    ones = {"w": tf.ones_initializer()}
    child = snt.Linear(1, use_bias=False, initializers=ones, regularizers={"w": tf.reduce_sum})
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    frozen = snt.as_keras_layer(child, trainable=False)
    towers = [snt.as_keras_layer(snt.Sequential([each])) for each in (child, child, dense)]
    inputs = keras.Input([3])
    model = keras.Model(inputs, [layer(inputs) for layer in (*towers, dense)])
    frozen(X)
    assert model.losses == [3]
    weights = model.trainable_weights
    keras.optimizers.SGD(0.25).apply([tf.ones([3, 1]) for _ in weights], weights)
    np.testing.assert_array_equal([child.w, dense.kernel], np.full([2, 3, 1], 0.75))


def test_a_mixed_policy_stores_float32():
    fresh, wide, narrow = (snt.Linear(1) for _ in range(3))
    wide(X32), narrow(tf.cast(X32, tf.bfloat16))
    for module, stored in (fresh, "float32"), (wide, "float32"), (narrow, "bfloat16"):
        layer = snt.as_keras_layer(module, dtype="mixed_bfloat16")
        outputs = layer(X32)
        assert outputs.dtype == tf.bfloat16
        assert [weight.dtype for weight in layer.weights] == [stored] * 2
        expected = X32 @ tf.cast(module.variables[1], tf.float32)
        np.testing.assert_allclose(tf.cast(outputs, tf.float32), expected, atol=0.2)


def test_a_module_that_another_method_connected_shows_all_its_weights():
    class Coder(snt.AbstractModule):
        @snt.reuse_variables
        def encode(self, x):
            return snt.Linear(2, name="encoder")(x)

        def _build(self, pair):
            return snt.Linear(3, name="decoder")(self.encode(pair[0] + pair[1]))

    coder = Coder()
    coder.encode(X32)
    layer = snt.as_keras_layer(coder)
    layer.build([(None, 3), (None, 3)])
    assert len(layer.trainable_weights) == 4


def test_control_flow_on_tensors_in_a_functional_model():
    def absolute(x):
        if tf.reduce_sum(x) < 0:
            x = -x
        return x

    model = functional(snt.as_keras_layer(snt.Module(absolute)))
    np.testing.assert_array_equal(model.predict_on_batch(-X32), X32)


def test_a_held_keras_layer_is_built_under_a_strategy():
    strategy, dense = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), keras.layers.Dense(2)
    with strategy.scope():
        functional(snt.as_keras_layer(snt.Sequential([dense])))
    first, second = strategy.experimental_local_results(dense.kernel.value)
    assert first.numpy().all()
    np.testing.assert_array_equal(first, second)
