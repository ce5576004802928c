"""Under every wrapper, `dynamic_unroll`'s fast path gives a Python loop's answer, or an error."""

import contextlib
import copy
import functools
import pickle

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.rnn import devices, recurrence

X = tf.constant(np.random.default_rng(0).normal(size=(8, 2, 2)), tf.float32)
CORES = {
    "lstm": lambda: snt.LSTM(2),
    "gru": lambda: snt.GRU(2),
    "deep": lambda: snt.DeepRNN([snt.GRU(2), snt.Linear(2)], skip_connections=False),
}
RAGGED = [8, 5]
REFUSAL = "Pass whole_sequence=False"
traced = functools.partial(tf.function, autograph=False)


def connected(name):
    core = CORES[name]()
    core(X[0], core.initial_state(2))
    return core


def outputs_of(core, lengths=None, unroll=snt.dynamic_unroll, **options):
    return lambda x: unroll(core, x, core.initial_state(2), lengths, **options)[0]


def reference(core, lengths=None):
    return outputs_of(core, lengths, snt.static_unroll)


def assert_same(actual, expected):
    for ours, plain in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-5)


def gradient(f, weights=()):
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.add_n([tf.reduce_sum(tf.sin(y + 1)) for y in tf.nest.flatten(f(x))])
        return tape.gradient(loss, [x, *weights])

    return run


def tangent(f):
    def run(x):
        with tf.autodiff.ForwardAccumulator(x, tf.cos(x)) as forward:
            y = f(x)
        return forward.jvp(y)

    return run


def mapped(f):
    return lambda x: tf.vectorized_map(f, tf.stack([x, x + 1]))


def one_by_one(f):
    return lambda x: tf.nest.map_structure(lambda *ys: tf.stack(ys), f(x), f(x + 1))


def beforehand(f):
    return traced(f).get_concrete_function(X)


def in_branch(f):
    return traced(lambda x: tf.cond(x[0, 0, 0] < 9, lambda: f(x), lambda: x))


def in_loop(f):
    twice = functools.partial(tf.while_loop, lambda _: True, lambda y: [f(y)], maximum_iterations=2)
    return traced(lambda x: twice([x])[0])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "lengths"), [("lstm", None), ("deep", RAGGED)])
def test_gradients_of_a_vectorized_map(name, lengths):
    core = connected(name)
    weights = core.trainable_variables
    actual = gradient(mapped(outputs_of(core, lengths)), weights)(X)
    assert_same(actual, gradient(one_by_one(reference(core, lengths)), weights)(X))


@pytest.mark.slow
def test_gradients_within_a_vectorized_map():
    core = connected("lstm")
    weights = core.trainable_variables
    actual = mapped(gradient(outputs_of(core), weights))(X)
    assert_same(actual, one_by_one(gradient(reference(core), weights))(X))


@pytest.mark.slow
def test_a_map_of_an_earlier_trace_refuses_gradients_and_names_the_way_out():
    core = connected("gru")
    with pytest.raises(LookupError, match=REFUSAL):
        gradient(mapped(beforehand(outputs_of(core))))(X)
    actual = gradient(mapped(beforehand(outputs_of(core, whole_sequence=False))))(X)
    assert_same(actual, gradient(one_by_one(reference(core)))(X))


@pytest.mark.slow
def test_the_gradient_of_a_jacobian(runs):
    def slope(f, method, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(f(x))
        return method(tape, total, x)

    core = connected("lstm")
    actual = gradient(functools.partial(slope, outputs_of(core), tf.GradientTape.jacobian))
    expected = gradient(functools.partial(slope, reference(core), tf.GradientTape.gradient))
    assert_same(actual(X), expected(X))
    assert runs


@pytest.mark.slow
def test_second_derivatives_in_forward_mode():
    core = connected("lstm")
    assert_same(tangent(tangent(outputs_of(core)))(X), tangent(tangent(reference(core)))(X))


def test_forward_mode_in_a_function():
    core = connected("lstm")
    assert_same(traced(tangent(outputs_of(core)))(X), tangent(reference(core))(X))


@pytest.mark.slow
def test_forward_mode_through_the_backward_pass_alone(runs):
    def slope_of_gradient(f, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = f(x)
        return tangent(lambda upstream: tape.gradient(outputs, x, upstream))(x + 1)

    core = connected("lstm")
    actual = traced(slope_of_gradient)(outputs_of(core), X)
    assert_same(actual, slope_of_gradient(reference(core), X))
    assert runs


def test_recomputation():
    core = connected("deep")
    weights = core.trainable_variables
    actual = gradient(snt.remat(outputs_of(core, RAGGED)), weights)(X)
    assert_same(actual, gradient(reference(core, RAGGED), weights)(X))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "wrap", "repeats"), [("lstm", in_branch, 1), ("gru", in_loop, 2)])
def test_branches_and_loops(name, wrap, repeats, runs):
    core = connected(name)
    weights, plain = core.trainable_variables, reference(core)
    expected = gradient(plain if repeats == 1 else lambda x: plain(plain(x)), weights)(X)
    assert_same(gradient(wrap(outputs_of(core)), weights)(X), expected)
    assert runs


def test_getters_and_given_weights_act_on_a_core_that_has_taken_the_fast_path():
    core = connected("lstm")
    model = snt.Module(outputs_of(core))
    model(X)
    with snt.use_getter(lambda getter, *args, **kwargs: 2 * getter(*args, **kwargs)):
        through_getter = model(X)
    given = snt.call_with(model, {k: 2 * v for k, v in snt.variables_by_path(model).items()}, X)
    for weight in core.variables:
        weight.assign(2 * weight)
    assert_same([through_getter, given], [reference(core)(X)] * 2)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda core: pickle.loads(pickle.dumps(core))])
def test_a_copy_uses_its_own_weights(clone, runs):
    core = CORES["deep"]()
    outputs_of(core)(X)
    twin, expected = clone(core), gradient(reference(core), core.trainable_variables)(X)
    for weight in core.variables:
        weight.assign(0 * weight)
    assert_same(gradient(outputs_of(twin), twin.trainable_variables)(X), expected)
    assert len(runs) == 2


def test_a_call_after_a_summary(runs):
    core = CORES["gru"]()
    model = snt.Module(outputs_of(core))
    snt.summary(model, X)
    weights = model.trainable_variables
    assert_same(gradient(model, weights)(X), gradient(reference(core), weights)(X))
    assert runs


def test_an_export_needs_no_custom_gradients(tmp_path, runs):
    core = connected("lstm")
    root = tf.Module()
    root.core, root.function = core, traced(outputs_of(core))
    root.function(X)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(tmp_path), options=options)
    loaded = tf.saved_model.load(str(tmp_path))
    assert_same(gradient(loaded.function)(X), gradient(reference(core))(X))
    assert len(runs) == 1


def test_second_derivatives_while_functions_run_eagerly():
    core = connected("lstm")
    tf.config.run_functions_eagerly(True)
    try:
        actual = gradient(gradient(outputs_of(core)))(X)
    finally:
        tf.config.run_functions_eagerly(False)
    assert_same(actual, gradient(gradient(reference(core)))(X))


def test_the_fast_path_can_be_turned_off(runs):
    core = connected("gru")
    assert_same(outputs_of(core, RAGGED, whole_sequence=False)(X), reference(core, RAGGED)(X))
    assert not runs


@pytest.fixture
def broken(monkeypatch):
    """A list for the devices on which XLA is to fail."""
    names = []

    def check():
        if devices.current().endswith(tuple(names)):
            raise tf.errors.InternalError(None, None, "libdevice not found")

    def compiled(*key, original=recurrence._compiled):
        return [lambda *args, run=run: check() or run(*args) for run in original(*key)]

    monkeypatch.setattr(devices, "_compile_sample", lambda dtype: check())
    monkeypatch.setattr(recurrence, "_compiled", compiled)
    devices._compiles_on.cache_clear()
    yield names
    devices._compiles_on.cache_clear()


def on(device):
    return tf.device(device) if device else contextlib.nullcontext()


@pytest.mark.parametrize(
    ("failing", "weights", "outside", "inside", "is_traced", "is_fast"),
    [
        ("CPU:0", None, None, None, False, False),
        ("CPU:1", None, None, None, False, True),
        ("CPU:1", None, None, "CPU:1", False, False),
        ("CPU:1", "CPU:1", None, None, False, False),
        ("CPU:0", "CPU:1", None, "CPU:1", False, True),
        ("CPU:1", None, "CPU:1", None, True, False),
        ("CPU:1", None, None, "CPU:1", True, False),
        ("CPU:0", "CPU:1", "CPU:1", None, True, False),
        ("CPU:0", "CPU:1", None, "CPU:1", True, True),
    ],
)
def test_only_a_device_that_compiles_gets_the_fast_path(
    failing, weights, outside, inside, is_traced, is_fast, broken, runs
):
    broken.append(failing)
    with on(weights):
        layer = connected("gru")
    core = snt.DeepRNN([layer], skip_connections=False)

    def run(x):
        with on(inside):
            return outputs_of(core)(x)

    with on(outside):
        actual = traced(run)(X) if is_traced else gradient(run)(X)
    assert_same(actual, reference(core)(X) if is_traced else gradient(reference(core))(X))
    assert bool(runs) == is_fast
