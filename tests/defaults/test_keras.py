"""Keras layers in a module, and modules in Keras, keep to what Keras's own settings say."""

import copy
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from tests.defaults.support import ONES, normal

FREEZE = snt.custom_getters.non_trainable
X = np.ones([1, 2], np.float32)


def connected(module):
    module(X)
    return module


def mixed():
    return connected(snt.Sequential([keras.layers.Dense(2), snt.Linear(2)]))


def in_keras(module, **options):
    return keras.Sequential([keras.Input([2]), snt.as_keras_layer(module, **options)])


def penalised(**options):
    """On `X` it gives 2 and 2, for a penalty of 8."""
    penalty = keras.regularizers.L2(1)
    return keras.layers.Dense(2, kernel_initializer="ones", activity_regularizer=penalty, **options)


def test_non_trainable_freezes_keras_layers_in_the_new_module_only():
    net = mixed()
    model, frozen = in_keras(net), snt.adapt(net, FREEZE)
    assert (frozen.trainable_variables, in_keras(frozen).trainable_weights) == ((), [])
    with tf.GradientTape() as tape:
        frozen(X)
    # A Keras layer reads its own variables, so it is only left out of the lists.
    assert {*map(id, tape.watched_variables())} == {id(x.value) for x in net.layers[0].weights}
    assert len(net.trainable_variables) == len(model.trainable_weights) == 4


def test_non_trainable_freezes_bare_variables_in_a_graph():
    with tf.Graph().as_default():
        net = connected(snt.Module(lambda x: x * tf.Variable(2.0) + tf.Variable(0.0, False)))
        assert snt.adapt(net, FREEZE).trainable_variables == ()
        assert len(net.trainable_variables) == len(tf.compat.v1.trainable_variables()) == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_frozen_too_and_thaws_by_itself(clone):
    frozen = snt.adapt(mixed(), FREEZE)
    twin = clone(frozen)
    assert twin.trainable_variables == ()
    assert (len(snt.merged(twin).trainable_variables), len(frozen.trainable_variables)) == (4, 0)


def test_a_layer_stays_frozen_while_any_getter_freezes_it():
    child = mixed()
    net = connected(snt.Sequential([snt.adapt(child, FREEZE)]))
    again, other = snt.adapt(net, FREEZE), snt.adapt(net, snt.custom_getters.stop_gradient)
    assert [each.trainable_variables for each in (net, again, other)] == [()] * 3
    assert len(child.trainable_variables) == 4


def test_a_getter_that_fails_freezes_nothing():
    net = mixed()
    with pytest.raises(ZeroDivisionError):
        snt.adapt(net, {snt.Linear: lambda *args, **kwargs: 1 / 0, ...: FREEZE})
    assert len(net.trainable_variables) == 4


@pytest.mark.parametrize("is_global", [False, True])
def test_a_keras_layer_that_only_a_function_refers_to_keeps_its_settings(is_global):
    dense = keras.layers.Dense(2, kernel_initializer="ones", kernel_regularizer="l1")
    dense.trainable = False
    function = eval("lambda x: dense(x)", {"dense": dense}) if is_global else lambda x: dense(x)
    module = connected(snt.Module(function))
    assert (len(module.variables), module.trainable_variables) == (2, ())
    assert in_keras(module).trainable_weights == []
    dense.trainable = True
    assert len(module.trainable_variables) == 2
    assert_allclose(snt.regularization_losses(module), [0.04], rtol=1e-5)


@pytest.mark.parametrize("options", [{"run_eagerly": True}, {}, {"jit_compile": True}])
def test_an_activity_regularizer_within_a_module_trains_as_in_keras(options):
    layers = penalised(), penalised()
    ours, theirs = in_keras(snt.Sequential(layers[:1])), keras.Sequential([layers[1]])
    for model in ours, theirs:
        model.compile("sgd", "mse", **options)
        assert_allclose(model.evaluate(X, 2 * X, verbose=0), 8.0, rtol=1e-5)
        model.fit(X, 2 * X, epochs=2, verbose=0)
    assert_allclose(layers[0].kernel, layers[1].kernel, rtol=1e-5)


def test_each_loss_counts_once_wherever_its_layer_is():
    shared = penalised()

    def build(x):
        return keras.layers.ActivityRegularization(l1=1.0)(shared(x))

    inputs = keras.Input([2])
    inner = snt.as_keras_layer(snt.Module(build))
    outer = snt.as_keras_layer(snt.Sequential([inner]))
    model = keras.Model(inputs, shared(inputs) + outer(inputs))
    for _ in range(2):
        model(X)
        assert sorted(map(float, model.losses)) == [4.0, 8.0, 8.0]


def test_a_loss_that_cannot_leave_its_loop_is_refused():
    dense = penalised()
    dense.build([None, 2])
    with pytest.raises(snt.NotSupportedError, match="adds a loss inside a loop"):
        in_keras(snt.Module(lambda x: tf.map_fn(dense, x[None])[0]))


@pytest.mark.parametrize("compile_", [lambda f: f, tf.function, tf.function(jit_compile=True)])
def test_stateless_call_is_a_function_of_the_given_weights(compile_):
    model = in_keras(snt.Linear(1, False, ONES))

    @compile_
    def outputs_and_gradient(weight):
        with tf.GradientTape() as tape:
            tape.watch(weight)
            outputs, _ = model.stateless_call([weight], [], tf.constant([[1.0, 2.0]]))
        return outputs, tape.gradient(outputs, weight)

    outputs, gradient = outputs_and_gradient(tf.constant([[3.0], [4.0]]))
    assert_array_equal(outputs, [[11.0]])
    assert_array_equal(gradient, [[1.0], [2.0]])


@pytest.mark.parametrize("trainable", [True, False])
def test_stateless_call_returns_what_a_plain_call_would_assign(trainable):
    layers = [penalised(), keras.layers.BatchNormalization(), snt.BatchNormV2()]
    layers += [snt.wrap_with_spectral_norm(snt.Linear)(3)]
    model, x = in_keras(snt.Sequential(layers), trainable=trainable), tf.constant(normal(4, 2))
    before = model.get_weights()
    given = [
        [tf.convert_to_tensor(v) + 1 for v in each]
        for each in (model.trainable_variables, model.non_trainable_variables)
    ]
    outputs, state, losses = model.stateless_call(*given, x, training=True, return_losses=True)
    tf.nest.map_structure(assert_array_equal, model.get_weights(), before)

    model.set_weights([each + 1 for each in before])
    assert_allclose(outputs, model(x, training=True), atol=1e-5)
    assert len(losses) == 1
    assert_allclose(losses, model.losses, rtol=1e-5)
    for returned, variable in zip(state, model.non_trainable_variables, strict=True):
        assert_allclose(returned, variable.numpy(), atol=1e-5)


def test_stateless_call_refuses_a_variable_that_it_cannot_replace():
    class Scale(snt.AbstractModule):
        def __init__(self):
            super().__init__()
            self.gain = tf.Variable(2.0)

        def _build(self, x):
            return x * self.gain

    with pytest.raises(snt.NotSupportedError, match=r"stateless_call.*\['gain'\]"):
        in_keras(Scale()).stateless_call([3.0], [], X)
