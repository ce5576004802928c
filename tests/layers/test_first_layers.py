"""Linear, the reshaping modules, Sequential, TrainableVariable and the MLP."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet import sonnet1
from tests.support import in_modes

v1 = tf.compat.v1
X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
ONES = {"w": tf.ones_initializer()}


def double(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


def unknown(*shape):
    return v1.placeholder(tf.float32, shape or None)


def test_linear_with_an_unknown_batch_and_many_batch_axes(mode):
    linear = snt.Linear(5, initializers={"b": tf.ones_initializer()})
    outputs = mode.run(linear, X, unknown_batch=True)
    np.testing.assert_allclose(outputs, X @ mode.evaluate(linear.w) + 1, rtol=1e-5, atol=1e-6)
    assert (linear.input_shape[1:], linear.b.shape, linear.has_bias) == ((4, 3), (5,), True)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_float_types(dtype):
    x = X[0].astype(dtype.as_numpy_dtype)
    outputs = snt.nets.MLP([2, 1], tf.identity, initializers=ONES)(x)
    assert outputs.dtype == dtype
    np.testing.assert_allclose(tf.cast(outputs[:, 0], tf.float32), 2 * X[0].sum(1), atol=0.05)
    assert snt.TrainableVariable([2], dtype)().dtype == dtype


@in_modes("graph", "eager", "function")
def test_a_changed_input_size_leaves_linear_usable(mode):
    linear = snt.Linear(2.0)
    first = mode.run(linear, X[0])
    with pytest.raises(snt.IncompatibleShapeError, match=r"linear has .* size 3, .* \(3, 4\)"):
        mode.run(linear, X[0].T)
    np.testing.assert_array_equal(mode.run(linear, X[0]), first)


@pytest.mark.parametrize(
    "make", [lambda **kwargs: snt.Linear(2, **kwargs), lambda **kwargs: snt.nets.MLP([2], **kwargs)]
)
def test_clone_and_transpose_keep_every_argument(make):
    module = make(
        use_bias=False, initializers=ONES, regularizers={"w": tf.reduce_sum}, custom_getter=double
    )
    clone, transpose, x = module.clone(), module.transpose(), np.ones((1, 3), np.float32)
    np.testing.assert_array_equal([module(x), clone(x)], [[[6, 6]]] * 2)
    np.testing.assert_array_equal(transpose(module(x)), [[24, 24, 24]])
    for derived, suffix in [(clone, "_clone"), (transpose, "_transpose")]:
        assert derived.module_name == module.module_name + suffix
        assert snt.regularization_losses(derived) == [6]
        assert (derived.initializers, derived.partitioners) == (ONES, {})
        assert list(derived.regularizers) == ["w"]
        assert derived.variables[0] is not module.variables[0]


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda: snt.Linear(2)(unknown(2)), snt.IncompatibleShapeError),
        (lambda: snt.Linear(2, allow_many_batch_dims=False)(X), snt.IncompatibleShapeError),
        (lambda: snt.Linear(2)(unknown(2, None)), snt.IncompatibleShapeError),
        (lambda: snt.Linear(2)(unknown()), ValueError),
        (lambda: sonnet1.Linear(2, allow_many_batch_dims=True)(unknown(3)), ValueError),
        (lambda: snt.Linear(2)(tf.ones([2, 2], tf.int32)), ValueError),
        (lambda: snt.Linear(-2)(X[0]), ValueError),
        (lambda: snt.Linear("a")(X[0]), ValueError),
        (lambda: snt.Linear(2, False, initializers={"b": len}), KeyError),
        (lambda: snt.Linear(2).w, snt.NotConnectedError),
        (lambda: snt.Linear(2).transpose()(X[0]), snt.NotConnectedError),
        (lambda: snt.BatchReshape([-1, -1])(X), ValueError),
        (lambda: snt.BatchReshape([5, -1])(X), ValueError),
        (lambda: snt.BatchReshape([12], 0), ValueError),
        (lambda: snt.BatchReshape(12), TypeError),
        (lambda: snt.BatchFlatten(4)(X), ValueError),
        (lambda: snt.BatchFlatten()(unknown(2, None, 3)), ValueError),
        (lambda: snt.BatchFlatten()(unknown()), ValueError),
        (lambda: snt.BatchFlatten().input_shape, snt.NotConnectedError),
        (lambda: snt.Sequential(3), TypeError),
        (lambda: snt.Sequential([3]), TypeError),
        (lambda: snt.TrainableVariable(3), TypeError),
        (lambda: snt.TrainableVariable([2], tf.int32)(), TypeError),
        (lambda: snt.TrainableVariable([2]).w, snt.NotConnectedError),
        (lambda: snt.nets.MLP(3), TypeError),
        (lambda: snt.nets.MLP([]), ValueError),
        (lambda: snt.nets.MLP([2], activation=None), TypeError),
        (lambda: snt.nets.MLP([2]).input_shape, snt.NotConnectedError),
    ],
)
def test_misuse_gets_sonnets_exception_and_names_the_module(misuse, error):
    named = "linear|batch_|sequential|trainable_variable|mlp"
    with tf.Graph().as_default(), pytest.raises(error, match=named):
        misuse()


def test_linear_without_a_bias_has_no_b():
    linear = snt.Linear(1, use_bias=False)
    linear(X[0])
    assert not hasattr(linear, "b")


def test_reshaping_there_and_back(mode):
    reshape = snt.BatchReshape([-1, 2])
    back = reshape.transpose()
    there, again = mode.run(lambda x: (reshape(x), back(reshape(x))), X, unknown_batch=True)
    np.testing.assert_array_equal(there, X.reshape(2, 6, 2))
    np.testing.assert_array_equal(again, X)
    assert reshape.input_shape == [4, 3]


def test_flattening_edge_cases():
    shapes = [(2,), (2, 3), (0, 3, 2), (2, 0, 3)]
    flat = [snt.BatchFlatten()(np.ones(shape)).shape for shape in shapes]
    assert flat == [(2, 1), (2, 3), (0, 6), (2, 0)]


def test_sequential_unpacks_tuples_only():
    assert snt.Sequential([lambda a: (a, a), max, lambda a: [a, a], len])(1) == 2
    assert [snt.Sequential([])(*args) for args in [(), (1,), (1, 2)]] == [(), 1, (1, 2)]


def test_sequential_routes_keyword_arguments(mode):
    def flip(x, *, is_training):
        return -x if is_training else x

    inner = snt.Sequential([tf.nn.relu, snt.Module(flip), snt.Module(tf.identity)])
    net = snt.Sequential([snt.Sequential([tf.abs]), inner, snt.BatchFlatten()])
    outputs = mode.run(lambda x: net(x, is_training=True), X)
    np.testing.assert_array_equal(outputs, -abs(X).reshape(2, 12))
    with pytest.raises(TypeError, match=r"sequential_2 got the keyword argument 'is_trainig'"):
        net(X, is_training=True, is_trainig=True)


def test_sequential_has_its_layers_variables_but_not_in_its_scope(caplog):
    net = snt.Sequential([snt.Linear(1)])
    net(X[0])
    assert (len(net.variables), net.get_variables(), len(net.layers)) == (2, (), 1)
    assert "Use trainable_variables" in caplog.text


@in_modes("graph", "eager", "function")
def test_mlp_dropout(mode):
    mlp = snt.nets.MLP([4000], activate_final=True, initializers=ONES, use_dropout=True)
    x = np.ones((1, 1), np.float32)
    for outputs in (
        mode.run(lambda x: mlp(x, is_training=True, dropout_keep_prob=0.25), x),
        mode.run(mlp, x, True, 0.25),
    ):
        assert set(outputs.flat) == {0, 4}
        assert abs((outputs > 0).mean() - 0.25) < 0.05
    for outputs in (mode.run(lambda x: mlp(x, is_training=False), x), mode.run(mlp, x, False)):
        assert set(outputs.flat) == {1}


def test_mlp_properties():
    mlp = snt.nets.MLP(iter([5, 2]), tf.tanh)
    transpose = mlp.transpose(activate_final=True)
    mlp(X[0])
    assert (mlp.output_sizes, mlp.output_size, mlp.input_shape) == ((5, 2), 2, (4, 3))
    assert (transpose.output_sizes, transpose.activation) == ((5, 3), tf.tanh)
    assert (transpose.activate_final, transpose.use_bias, transpose.use_dropout) == (
        True,
        True,
        False,
    )


def test_a_bfloat16_bias_gets_the_gradient_of_a_large_batch():
    linear = snt.Linear(2)
    with tf.GradientTape() as tape:
        outputs = linear(tf.ones([1024, 1], tf.bfloat16))
    np.testing.assert_array_equal(tf.cast(tape.gradient(outputs, linear.b), tf.float32), [1024] * 2)
