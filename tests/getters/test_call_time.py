"""`use_getter` and `call_with`."""

import threading

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

v1 = tf.compat.v1
X = np.ones((1, 2), np.float32)
ONES = {"w": tf.ones_initializer(), "b": tf.ones_initializer()}


def times(factor):
    return lambda getter, *args, **kwargs: factor * tf.convert_to_tensor(getter(*args, **kwargs))


def plus_one(getter, *args, **kwargs):
    return getter(*args, **kwargs) + 1


def test_use_getter_applies_inside_the_block_beneath_the_modules_getters(mode):
    mlp = snt.nets.MLP([1, 1], initializers=ONES, custom_getter={"linear_1/b": times(10)})

    def run(x):
        before = mlp(x)
        with snt.use_getter({"linear_1/b": plus_one}):
            routed = mlp(x)
            with snt.use_getter(times(2)):
                nested = mlp(x)
        return before, routed, nested, mlp(x)

    np.testing.assert_array_equal(np.ravel(mode.run(run, X)), [13, 23, 52, 13])


def test_use_getter_inside_a_module_and_on_get_variable(mode):
    inner = snt.Module(lambda x: x * v1.get_variable("gain", initializer=1.0))

    def build(x):
        with snt.use_getter({"gain": times(3)}):
            return inner(x) * v1.get_variable("gain", initializer=1.0)

    np.testing.assert_array_equal(mode.run(snt.Module(build), X), 9 * X)


def test_use_getter_is_per_thread_and_ends_with_an_error():
    linear, seen = snt.Linear(1, initializers=ONES), []
    thread = threading.Thread(target=lambda: seen.append(linear(X)))
    with snt.use_getter(times(2)):
        thread.start()
        thread.join()
    with pytest.raises(snt.IncompatibleShapeError), snt.use_getter(times(2)):
        linear(X.T)
    assert seen[0] == linear(X) == 3
    for bad in (None, 3):
        with pytest.raises(TypeError, match="use_getter"), snt.use_getter(bad):
            pass


def test_call_time_getters_reach_a_defun_module():
    linear = snt.Linear(1, initializers=ONES)
    linear.defun()
    assert linear(X) == 3
    with snt.use_getter(times(2)):
        assert linear(X) == 6
    assert (snt.call_with(linear, {"b": [5.0]}, X), linear(X)) == (7, 3)


def test_call_with_is_differentiable_to_second_order(mode):
    mlp = snt.nets.MLP([1, 1], tf.tanh, initializers=ONES)
    mode.run(mlp, X)

    def derivatives(x, b):
        with tf.GradientTape() as outer:
            outer.watch(b)
            with tf.GradientTape() as inner:
                inner.watch(b)
                y = snt.call_with(mlp, {"linear_0/b": b}, x)
            slope = inner.gradient(y, b)
        return y[0], slope, outer.gradient(slope, b), mlp(x)[0]

    t = np.tanh(0.5)
    expected = [t + 1, 1 - t**2, -2 * t * (1 - t**2), np.tanh(3) + 1]
    result = mode.run(derivatives, X, np.float32([-1.5]))
    np.testing.assert_allclose(np.ravel(result), expected, rtol=1e-5)


@in_modes("graph", "eager")
def test_call_with_goes_through_getters_and_reaches_children_from_elsewhere(mode):
    halves = {"w": v1.fixed_size_partitioner(2)}
    net = snt.Sequential([snt.Linear(1, False, partitioners=halves, custom_getter=times(2))])
    mode.run(net, X)
    assert mode.run(lambda x: snt.call_with(net, {"linear/w": np.ones((2, 1))}, x), X) == 4


def test_call_with_refuses_what_would_have_no_effect():
    class Keeper(snt.AbstractModule):
        def __init__(self):
            super().__init__()
            self.kept = self.add_variable("kept", [])

        def _build(self, x):
            return snt.Linear(1)(x) * self.kept

    module = Keeper()
    with pytest.raises(snt.NotConnectedError):
        snt.call_with(module, {}, X)
    before = module(X)
    for values, error, message in [
        ({"linear/W": 0}, KeyError, "nearest names are .*'linear/w'"),
        ({"linear/b": tf.ones([2])}, ValueError, r"'linear/b' has shape \(1,\), not \(2,\)"),
        ({"linear/b": tf.ones([1], tf.float64)}, ValueError, "dtype float32, not float64"),
        ({"kept": 1.0}, KeyError, r"did not read \['kept'\]"),
        ([1.0], TypeError, "dict"),
    ]:
        with pytest.raises(error, match=message):
            snt.call_with(module, values, X)
    assert module(X) == before


def test_call_with_refuses_a_name_that_two_variables_have():
    first = snt.Linear(2)
    v1.reset_default_graph()
    net = snt.Sequential([first, snt.Linear(2)])
    net(X)
    with pytest.raises(KeyError, match="several"):
        snt.call_with(net, {"linear/b": [0.0, 0.0]}, X)
