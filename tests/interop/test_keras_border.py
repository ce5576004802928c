"""What crosses between Keras and modules: `trainable`, `training`, shapes and constraints."""

import collections
import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt

X = np.random.default_rng(0).normal(5, 1, size=(8, 3)).astype(np.float32)
IS_OLDEST_KERAS = keras.__version__.startswith("3.10.")


def ones_linear():
    return snt.Linear(2, use_bias=False, initializers={"w": tf.ones_initializer()})


def fit(model):
    model.compile("sgd", "mse")
    model.fit(X, X[:, :1], verbose=0)


def step(optimizer, module):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(module(X))
    weights = module.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


class TestFreezing:
    @pytest.mark.parametrize("when", ["constructed", "unbuilt", "built"])
    def test_fit_moves_nothing_in_a_frozen_layer_until_it_thaws(self, when):
        held = keras.layers.BatchNormalization()
        module = snt.Sequential([ones_linear(), snt.BatchNormV2(), snt.Module(held)])
        layer = snt.as_keras_layer(module, trainable=when != "constructed")
        if when == "unbuilt":
            layer.trainable = False
        model = keras.Sequential([keras.Input([3]), layer, keras.layers.Dense(1)])
        if when == "built":
            layer.trainable = False
        before = [each.numpy() for each in module.variables]
        fit(model)
        for variable, value in zip(module.variables, before, strict=True):
            assert_array_equal(variable, value)
        layer.trainable = True
        fit(model)
        assert held.beta.numpy().all()
        assert module.layers[1].moving_mean.numpy().all()

    def test_freezing_keeps_the_order_in_a_weights_file(self, tmp_path):
        source, target = (snt.Sequential([snt.BatchNormV2(), snt.Linear(3)]) for _ in range(2))
        saved = keras.Sequential([keras.Input([3]), snt.as_keras_layer(source, trainable=False)])
        loaded = keras.Sequential([keras.Input([3]), snt.as_keras_layer(target)])
        for number, variable in enumerate(source.variables):
            variable.assign(tf.fill(variable.shape, float(number)))
        saved.save_weights(tmp_path / "m.weights.h5")
        loaded.load_weights(tmp_path / "m.weights.h5")
        for name, variable in snt.variables_by_path(source).items():
            assert_array_equal(snt.variables_by_path(target)[name], variable)

    def test_a_thawed_layer_does_not_train_a_shared_variable_twice(self):
        module, inputs = ones_linear(), keras.Input([3])
        layers = snt.as_keras_layer(module, trainable=False), snt.as_keras_layer(module)
        model = keras.Model(inputs, [layer(inputs) for layer in layers])
        layers[0].trainable = True
        weights = model.trainable_weights
        keras.optimizers.SGD(0.25).apply([tf.ones([3, 2]) for _ in weights], weights)
        assert_array_equal(module.w, np.full([3, 2], 0.75))

    def test_a_frozen_layer_leaves_the_next_one_in_training(self):
        class Model(keras.Model):
            def __init__(self):
                super().__init__()
                inner = snt.Sequential([keras.layers.Dropout(0.5)])
                self.frozen = snt.as_keras_layer(inner, trainable=False)
                self.dropout = keras.layers.Dropout(0.5)

            def call(self, x):
                return self.dropout(self.frozen(x))

        assert set(Model()(tf.ones([1, 99]), training=True).numpy().flat) == {0, 2}


class TestTraining:
    @pytest.mark.parametrize(
        "wrap",
        [
            lambda layer: layer,
            snt.Module,
            snt.BatchApply,
            lambda layer: snt.Sequential([tf.identity, layer]),
            lambda layer: snt.Module(keras.Sequential([layer])),
            lambda layer: snt.as_keras_layer(snt.Module(lambda x: layer(x))),
        ],
    )
    @pytest.mark.parametrize("kind", [bool, tf.constant])
    def test_is_training_reaches_a_keras_layer_in_a_sequential(self, wrap, kind):
        net, x = snt.Sequential([wrap(keras.layers.Dropout(0.5))]), tf.ones([1, 1, 99])
        assert set(net(x, is_training=kind(True)).numpy().flat) == {0, 2}
        assert_array_equal(net(x, is_training=kind(False)), x)
        assert_array_equal(net(x, is_training=kind(True), training=False), x)

    def test_is_training_reaches_a_keras_layer_in_a_deep_rnn(self):
        core = snt.DeepRNN([snt.GRU(99), keras.layers.Dropout(0.5)], skip_connections=False)
        dropped, whole = (
            core(X, core.initial_state(8), is_training=flag)[0].numpy() for flag in (True, False)
        )
        assert set((dropped / whole).flat) == {0, 2}

    def test_a_symbolic_flag_is_refused_only_by_a_layer_that_needs_it(self):
        def run(layer):
            net = snt.Sequential([layer], name="net")
            return tf.function(lambda flag: net(X, is_training=flag))(tf.constant(True))

        assert_array_equal(run(keras.layers.ReLU()), X)
        with pytest.raises(snt.NotSupportedError, match=r"net.* symbolic tensor for is_training"):
            run(keras.layers.Dropout(0.5))

    def test_a_build_may_call_the_flag_training(self):
        layer = snt.as_keras_layer(snt.Module(lambda x, training: x * float(training)))
        assert_array_equal(layer(X, training=True), X)
        assert_array_equal(layer(X), 0 * X)


class TestShapes:
    def test_the_output_shape_is_found_without_running_the_module(self):
        norm = snt.BatchNormV2()
        layer = snt.as_keras_layer(snt.Sequential([norm, snt.Linear(2)]))
        assert layer.compute_output_shape((None, 3)) == (None, 2)
        assert layer.compute_output_shape((7, 3)) == (7, 2)
        assert not norm.moving_mean.numpy().any()

    def test_nested_outputs_keep_their_structure_and_types(self):
        pair = collections.namedtuple("Pair", "best sum")
        module = snt.Module(lambda x: {"all": x[0], "pair": pair(tf.argmax(x[0], 1), x[0] + x[1])})
        layer = snt.as_keras_layer(module)
        expected = {"all": (None, 3), "pair": pair((None,), (None, 3))}
        assert layer.compute_output_shape([(None, 3), (None, 1)]) == expected
        assert layer([keras.Input([3]), keras.Input([1])])["pair"].best.dtype == "int64"

    def test_integer_inputs_are_remembered(self):
        layer = snt.as_keras_layer(snt.Embed(5, 4))
        layer(np.array([[1, 2]]))
        assert layer.compute_output_shape((None, 6)) == (None, 6, 4)

    def test_time_distributed_applies_a_module_to_each_step(self):
        each_step = keras.layers.TimeDistributed(snt.as_keras_layer(ones_linear()))
        model = keras.Sequential([keras.Input([4, 3]), each_step])
        assert model.output_shape == (None, 4, 2)
        steps = X.reshape(2, 4, 3)
        assert_allclose(model(steps), steps @ np.ones([3, 2]), rtol=1e-6)


class TestOptimizers:
    @pytest.mark.parametrize("prepare", [lambda module: module, copy.deepcopy, snt.Module])
    def test_the_constraint_of_a_held_layer_applies_in_a_custom_loop(self, prepare):
        dense = keras.layers.Dense(1, kernel_constraint="non_neg", kernel_initializer="zeros")
        module = snt.Sequential([dense])
        module(X)
        module = prepare(module)
        step(keras.optimizers.SGD(1.0), module)
        bias, kernel = module.trainable_variables
        assert_array_equal(kernel, np.zeros([3, 1]))
        assert_array_equal(bias, [-8])

    def test_a_constraint_can_be_lifted(self):
        dense = keras.layers.Dense(1, kernel_constraint="non_neg", kernel_initializer="zeros")
        module = snt.Sequential([dense])
        step(keras.optimizers.SGD(1.0), module)
        dense.kernel.constraint = None
        step(keras.optimizers.SGD(1.0), module)
        assert_allclose(dense.kernel[:, 0], -X.sum(0), rtol=1e-6)

    def test_each_replica_has_the_constraint(self):
        dense = keras.layers.Dense(1, kernel_constraint="non_neg", use_bias=False)
        module = snt.Sequential([dense])
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            module(X)
        assert module.trainable_variables[0].constraint is dense.kernel.constraint

    @pytest.mark.parametrize(
        "name",
        [
            name
            for name, value in vars(keras.optimizers).items()
            if isinstance(value, type) and keras.Optimizer in value.__mro__[1:]
        ],
    )
    def test_an_optimizer_treats_a_module_as_it_does_a_keras_layer(self, name):
        def make():
            kind = getattr(keras.optimizers, name)
            if name == "MultiOptimizer":
                return kind(keras.optimizers.OptimizerMap(keras.optimizers.SGD()))
            return kind(keras.optimizers.SGD()) if name == "LossScaleOptimizer" else kind()

        if name == "Muon" and IS_OLDEST_KERAS:
            pytest.skip("This release's Muon cannot step Keras's own layers either.")
        module, optimizer = ones_linear(), make()
        dense = keras.layers.Dense(2, use_bias=False, kernel_initializer="ones")
        step(optimizer, module)
        step(make(), dense)
        assert_allclose(module.w, dense.kernel, rtol=1e-6)

    def test_adafactor_builds_itself_in_a_function_and_leaves_the_names_alone(self):
        module, optimizer = ones_linear(), keras.optimizers.Adafactor()
        module(X)
        if IS_OLDEST_KERAS:  # It names its slots `w:0`, which a function refuses as a scope.
            optimizer.build(module.trainable_variables)

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(module(X))
            weights = module.trainable_variables
            optimizer.apply(tape.gradient(loss, weights), weights)

        step()
        assert (module.w != 1).numpy().any()
        assert "/" in module.w.name

    def test_slots_are_named_as_for_a_plain_variable(self):
        module, names = ones_linear(), []
        module(X)
        plain = tf.Variable(module.w, name=module.w.name.removesuffix(":0"))
        for weights in module.trainable_variables, [plain]:
            optimizer = keras.optimizers.Adam()
            optimizer.build(weights)
            names.append([each.name for each in optimizer.variables])
        assert names[0] == names[1]
