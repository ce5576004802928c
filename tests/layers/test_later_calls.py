"""Later eager calls of `Linear` and `MLP` skip some checks, which changes no answer."""

import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

X = tf.constant(np.random.default_rng(0).normal(size=(4, 3)), tf.float32)
RANDOM_BIAS = {"b": tf.random_normal_initializer()}


def called(cls=snt.Linear, **options):
    linear = cls(2, **{"initializers": RANDOM_BIAS, **options})
    linear(X)
    return linear


def by_numpy(linear, x):
    b, w = (variable.numpy() for variable in linear.variables)
    return np.asarray(x) @ w + b


def double(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_a_call_follows_the_weights_and_the_batch_size():
    linear = called()
    linear.w.assign(linear.w + 1)
    assert_close(linear(X[:1]), by_numpy(linear, X[:1]))
    assert linear.input_shape == (1, 3)


def test_an_array_is_read_at_the_call():
    linear, x = called(), X.numpy()
    with tf.GradientTape() as tape:
        outputs = linear(x)
    x[:] = 0
    assert_close(outputs, by_numpy(linear, X))
    assert_close(tape.gradient(outputs, linear.w)[:, 0], X.numpy().sum(0))


def test_without_a_bias():
    linear = called(use_bias=False, initializers=None)
    assert_close(linear(X), X.numpy() @ linear.w.numpy())


def test_first_and_second_derivatives():
    linear, results = called(), []
    for call in (linear, lambda x: tf.matmul(x, linear.w) + linear.b):
        with tf.GradientTape() as outer:
            outer.watch(X)
            with tf.GradientTape() as inner:
                inner.watch(X)
                loss = tf.reduce_sum(tf.sin(call(X)))
            first = inner.gradient(loss, [X, *linear.variables])
            norm = tf.linalg.global_norm(first)
        results.append(first + outer.gradient(norm, [X, *linear.variables]))
    for fast, plain in zip(*results, strict=True):
        assert_close(fast, plain)


def test_a_getter_acts_in_its_block_and_no_longer():
    linear = snt.Linear(2, initializers=RANDOM_BIAS)
    for _ in range(2):
        with snt.use_getter(double):
            doubled = linear(X)
        assert_close(doubled, 2 * by_numpy(linear, X))
        assert_close(linear(X), by_numpy(linear, X))
        assert isinstance(linear.w, tf.Variable)


def test_a_getter_that_is_set_on_the_scope_later():
    linear = called()
    linear.variable_scope.set_custom_getter(double)
    assert_close(linear(X), 2 * by_numpy(linear, X))


def test_observers_see_the_call():
    linear, seen = called(), []
    with snt.observe_connections(seen.append):
        linear(X)
    assert [subgraph.module for subgraph in seen] == [linear]


def test_a_parent_counts_the_variables_of_a_child_that_was_called_before():
    linear = called()
    parent = snt.Module(lambda x: linear(x))
    parent(X)
    assert [v.name for v in parent.variables] == ["linear/b:0", "linear/w:0"]


def test_another_build_runs_in_every_call(monkeypatch):
    class Negated(snt.Linear):
        def _build(self, inputs):
            return -super()._build(inputs)

    subclass, patched, plain = called(Negated), called(), called()
    assert_close(subclass(X), -by_numpy(subclass, X))
    patched._build = tf.negative
    assert_close(patched(X), -X)
    monkeypatch.setattr(snt.Linear, "_build", lambda self, x: -x)
    assert_close(plain(X), -X)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_uses_its_own_weights(clone):
    linear = called()
    twin, expected = clone(linear), by_numpy(linear, X)
    linear.w.assign(tf.zeros_like(linear.w))
    assert_close(twin(X), expected)


def test_other_inputs_are_converted_or_refused():
    linear = called()
    for x in (X[None, :3], X.numpy().tolist()):
        assert_close(linear(x), by_numpy(linear, x))
    assert_close(linear(inputs=X), by_numpy(linear, X))
    for x in (X[0], X[:, :2], tf.cast(X, tf.float64)):
        with pytest.raises((ValueError, snt.IncompatibleShapeError), match="linear"):
            linear(x)


@pytest.mark.parametrize("activate_final", [False, True])
@pytest.mark.parametrize(
    ("activation", "in_numpy"), [(tf.nn.relu, lambda x: np.maximum(x, 0)), (tf.tanh, np.tanh)]
)
def test_mlp(activation, in_numpy, activate_final):
    mlp = snt.nets.MLP([5, 6], activation, activate_final, RANDOM_BIAS)
    mlp(X)
    expected = by_numpy(mlp.layers[1], in_numpy(by_numpy(mlp.layers[0], X[:2])))
    assert_close(mlp(X[:2]), in_numpy(expected) if activate_final else expected)
    assert mlp.input_shape == (2, 3)
    with pytest.raises(snt.IncompatibleShapeError, match="mlp/linear_0"):
        mlp(X[:, :2])


def gradients(f, weights):
    with tf.GradientTape() as tape:
        tape.watch(X)
        outputs = tf.sin(f(X))
    return [outputs, *tape.gradient(outputs, [X, *weights])]


def tangent(f, weights):
    with tf.autodiff.ForwardAccumulator([X, *weights], [X, *map(tf.cos, weights)]) as forward:
        outputs = f(X)
    return [forward.jvp(outputs)]


def jacobian(f, weights):
    with tf.GradientTape() as tape:
        outputs = f(X)
    return tape.jacobian(outputs, weights)


def running_functions_eagerly(f, weights):
    tf.config.run_functions_eagerly(True)
    try:
        return gradients(tf.function(f), weights)
    finally:
        tf.config.run_functions_eagerly(False)


WRAPPERS = {
    "map": lambda f, weights: gradients(lambda x: tf.vectorized_map(f, x[:, None]), weights),
    "remat": lambda f, weights: gradients(snt.remat(f), weights),
    "function": lambda f, weights: gradients(tf.function(f, autograph=False), weights),
    "tangent": tangent,
    "jacobian": jacobian,
    "eagerly": running_functions_eagerly,
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_wrappers_give_the_answer_of_plain_ops_and_leave_later_calls_right(wrap):
    mlp = snt.nets.MLP([5, 2], initializers=RANDOM_BIAS)
    mlp(X)
    weights = b0, w0, b1, w1 = mlp.variables

    def plain(x):
        return tf.nn.relu(x @ w0 + b0) @ w1 + b1

    for actual, expected in zip(wrap(mlp, weights), wrap(plain, weights), strict=True):
        assert_close(actual, expected)
    w0.assign(2 * w0)
    assert_close(mlp(X), plain(X))


def test_given_weights_a_summary_and_an_export_leave_nothing_behind(tmp_path):
    linear = snt.Linear(2, initializers=RANDOM_BIAS)
    snt.summary(linear, X)
    assert_close(linear(X), by_numpy(linear, X))
    assert_close(snt.call_with(linear, {"w": 0 * linear.w}, X)[0], linear.variables[0])
    root = tf.Module()
    root.linear, root.serve = linear, tf.function(linear, [tf.TensorSpec(X.shape)])
    tf.saved_model.save(root, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert_close(loaded.serve(X), by_numpy(linear, X))
    assert_close(linear(X), by_numpy(linear, X))


def test_mlp_keeps_its_dropout():
    mlp = snt.nets.MLP([100, 1], use_dropout=True)
    assert len({float(mlp(X, True)[0, 0]) for _ in range(3)}) == 3


def test_mlp_notices_a_change_to_one_of_its_layers():
    mlp = snt.nets.MLP([5, 6])
    before = mlp(X)
    mlp.layers[1].variable_scope.set_custom_getter(double)
    assert_close(mlp(X), 2 * before)
    mlp.layers[1] = tf.negative
    assert_close(mlp(X), -np.maximum(by_numpy(mlp.layers[0], X), 0))
