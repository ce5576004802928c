"""Spectral norm is right from its first call, and keeps still in evaluation."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet import sonnet1
from tests.defaults.support import normal
from tests.support import in_modes

getters = snt.custom_getters
W = np.eye(32, dtype=np.float32) * np.float32([2] + [1] * 31)  # Its singular values are 2, 1, 1...
EYE = np.eye(32, dtype=np.float32)
START = {"w": tf.compat.v1.constant_initializer(W)}


def with_function(library=snt, **options):
    def build(x):
        weight = tf.compat.v1.get_variable("w", W.shape, initializer=START["w"])
        return library.spectral_norm(x @ weight, **options)["w_bar"]

    return snt.Module(build)


def with_getter(**options):
    return snt.Linear(32, False, START, custom_getter=getters.spectral_norm(**options))


def with_wrapper(library=snt):
    return library.wrap_with_spectral_norm(snt.Linear)(32, False, START)


every_form = pytest.mark.parametrize("make", [with_function, with_getter, with_wrapper])


def told(layer, **options):
    return snt.Module(lambda x, is_training=None: layer(x, **options))


def has_moved(mode, model, is_training):
    """Whether a call changes the vector, once that has been put far from where it converges."""
    step = mode.compile(
        lambda x: model(x, is_training(x) if callable(is_training) else is_training)
    )
    step(EYE)
    (vector,) = model.non_trainable_variables
    mode.assign(vector, normal(1, 32))
    step(EYE)
    return not np.array_equal(mode.evaluate(vector), normal(1, 32))


@every_form
def test_the_first_evaluation_has_norm_one(mode, make):
    model = told(make())
    np.testing.assert_allclose(mode.run(lambda x: model(x, False), EYE), W / 2, atol=1e-4)


@in_modes("graph", "eager")
def test_the_start_fits_a_random_weight(mode):
    layers = [snt.Linear(64, custom_getter=getters.spectral_norm(update=False)) for _ in range(4)]
    weights = mode.run(lambda x: [each(x) for each in layers], np.eye(64, dtype=np.float32))
    np.testing.assert_allclose([np.linalg.norm(each, 2) for each in weights], 1, atol=0.04)


def test_each_layer_of_a_stack_starts_from_its_own_weight(mode):
    stack = snt.LayerStack(lambda: with_getter(update=False), 2)
    np.testing.assert_allclose(mode.run(stack, EYE), W @ W / 4, atol=1e-4)


def test_a_weight_whose_start_is_computed_in_the_call(mode):
    def build():
        return tf.compat.v1.get_variable("w", initializer=W * tf.random.uniform([], 1, 2))

    model = snt.Module(build, getters.spectral_norm(update=False))
    np.testing.assert_allclose(mode.run(model), W / 2, atol=1e-4)


@in_modes("graph")
def test_a_weight_outside_all_modules(mode):
    with tf.compat.v1.variable_scope("s", custom_getter=getters.spectral_norm(update=False)):
        weight = tf.compat.v1.get_variable("w", W.shape, initializer=START["w"])
    np.testing.assert_allclose(mode.evaluate(weight), W / 2, atol=1e-4)


def test_the_vector_follows_a_weight_that_a_checkpoint_restores_without_it(tmp_path):
    plain, normalised = snt.Linear(32, False), with_getter(update=False)
    plain(EYE), normalised(EYE)
    plain.w.assign(W[::-1, ::-1])
    tf.train.Checkpoint(m=normalised).read(tf.train.Checkpoint(m=plain).write(str(tmp_path / "c")))
    np.testing.assert_allclose(normalised(EYE), W[::-1, ::-1] / 2, atol=1e-4)


@in_modes("graph", "eager")
def test_the_vector_follows_a_weight_that_is_loaded_without_it(mode):
    layer, flipped = with_getter(update=False), W[::-1, ::-1]
    step = mode.compile(layer)
    step(EYE)
    assert snt.load_weights(layer, {"w": flipped}, strict=False, check_getters=False) == ["u0"]
    np.testing.assert_allclose(step(EYE), flipped / 2, atol=1e-4)


def test_a_getter_that_is_added_later_starts_from_the_present_weight():
    linear = snt.Linear(32, False)
    linear(EYE)
    linear.w.assign(W)
    linear = snt.adapt(linear, getters.spectral_norm(update=False))
    np.testing.assert_allclose(linear(EYE), W / 2, atol=1e-4)


@every_form
def test_the_vector_moves_unless_a_caller_evaluates(mode, make):
    flags = None, True, False, lambda x: x[0, 0] > 0, lambda x: x[0, 0] < 0
    flags = flags[-2:] if mode.name == "xla" else flags  # Compiling is slow.
    expected = [True, True, False, True, False][-len(flags) :]
    assert [has_moved(mode, told(make()), each) for each in flags] == expected


@in_modes("graph", "eager")
@pytest.mark.parametrize("moves", [False, True])
def test_an_explicit_setting_wins(mode, moves):
    layers = with_function(update=moves), with_getter(update=moves)
    models = *map(told, layers), told(with_wrapper(), enable_power_iteration=moves)
    assert [has_moved(mode, each, not moves) for each in models] == [moves] * 3


def test_an_evaluation_does_not_use_up_the_iteration_of_read_once():
    model = told(with_wrapper())
    model(EYE)
    (vector,) = model.non_trainable_variables
    vector.assign(normal(1, 32))
    with snt.read_once():
        model(EYE, False), model(EYE, True), model(EYE)
    once = normal(1, 32) @ W.T @ W
    np.testing.assert_allclose(vector, once / np.linalg.norm(once), atol=1e-6)


def test_keras_moves_the_vector_in_fit_only():
    layer = snt.Linear(16, custom_getter=getters.spectral_norm(start_iters=0))
    model, x = keras.Sequential([keras.Input([16]), snt.as_keras_layer(layer)]), normal(4, 16)
    (vector,) = layer.non_trainable_variables
    before = vector.numpy()
    np.testing.assert_array_equal(model.predict(x, verbose=0), model.predict(x, verbose=0))
    np.testing.assert_array_equal(vector, before)
    model.compile("sgd", "mse")
    model.fit(x, x, verbose=0)
    np.testing.assert_allclose(np.linalg.norm(vector), 1, atol=1e-5)


@in_modes("graph", "eager")
@pytest.mark.parametrize("make", [with_function, with_wrapper])
def test_sonnet1_starts_at_random_and_ignores_is_training(mode, make):
    model = told(make(sonnet1))
    assert np.linalg.norm(mode.run(model, EYE), 2) > 1.02
    assert has_moved(mode, model, False)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda flag: with_wrapper()(EYE, enable_power_iteration=flag),
        lambda flag: with_getter(update=flag),
    ],
)
def test_a_symbolic_setting_is_refused(misuse):
    with pytest.raises(TypeError, match="as is_training"):
        tf.function(misuse, autograph=False)(tf.constant(True))


def test_the_vector_starts_from_a_weight_on_other_devices():
    devices = iter(["/cpu:0", "/cpu:1", "/cpu:0"])

    def spread(op):
        return next(devices) if op.type == "VarHandleOp" else op.device

    config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
    split = {"w": tf.compat.v1.fixed_size_partitioner(2)}
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        with tf.compat.v1.device(spread):
            linear = snt.wrap_with_spectral_norm(snt.Linear)(4, False, partitioners=split)
            weight = linear(tf.eye(4), enable_power_iteration=False)
        session.run(tf.compat.v1.global_variables_initializer())
        np.testing.assert_allclose(np.linalg.norm(session.run(weight), 2), 1, atol=0.02)
