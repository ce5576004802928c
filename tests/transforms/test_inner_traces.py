"""A `tf.function` has a trace for each set of getters, switches and transforms that it meets."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import tracing_compilation

import sestet as snt
from tests.support import in_modes

getters = snt.custom_getters
X = np.ones((1, 2), np.float32)
ONES = {"w": tf.ones_initializer()}


def double(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


class Traced(snt.AbstractModule):
    def __init__(self, **options):
        super().__init__(**options)
        self.traces = 0
        with self._enter_variable_scope():
            self.linear = snt.Linear(1, initializers=ONES)
        self.fast = tf.function(self.slow)

    def slow(self, x):
        self.traces += 1
        return self.linear(x)

    def _build(self, x):
        return self.fast(x)


@in_modes("graph", "eager", "function")
def test_nothing_stays_in_a_trace_or_is_kept_out_of_one(mode):
    switch = getters.Context(double)
    net = Traced(custom_getter=switch)
    mode.run(net, X)

    def run(x):
        results = [snt.call_with(net, {"linear/b": [5.0]}, x), net(x)]
        with switch:
            results.append(net(x))
            with snt.use_getter({"linear/w": double}):
                results.append(net(x))
        return [*results, net(x)]

    for x in (X, np.ones((3, 2), np.float32)):  # The second shape is first traced by `call_with`.
        assert [each[0, 0] for each in mode.run(run, x)] == [7, 2, 4, 8, 2]


def test_the_same_rules_find_the_same_trace_and_tensorflow_is_left_as_it_was():
    net, find_or_trace = Traced(), tracing_compilation._maybe_define_function
    net(X)

    def under_each():
        for block in (snt.use_getter(double), snt.use_getter({".*/w": double}), snt.use_seed(1)):
            with block:
                net(X)
        return net.traces

    assert under_each() == under_each()
    assert tracing_compilation._maybe_define_function is find_or_trace


def test_old_traces_are_dropped():
    net = Traced()
    net(X)
    for value in range(20):
        assert snt.call_with(net, {"linear/b": [float(value)]}, X) == 2 + value
    assert len(net.fast._function_captures._sestet_variants) == 16


def test_a_concrete_function_is_traced_once_for_a_block():
    net = Traced()
    net(X)
    with snt.use_getter(double):
        first, second = (net.fast.get_concrete_function(tf.constant(X)) for _ in range(2))
    assert first is second is not net.fast.get_concrete_function(tf.constant(X))


def test_defun_obeys_a_context():
    frozen = getters.Context(getters.stop_gradient)
    linear = snt.Linear(3, custom_getter=frozen)
    linear.defun()
    linear(X)
    with tf.GradientTape() as tape, frozen:
        y = linear(X)
    assert not np.any(tape.gradient(y, linear.variables[1], unconnected_gradients="zero"))


@pytest.mark.parametrize("trace", [lambda f: f, tf.function])
def test_blocks_reach_the_replicas(trace):
    strategy, switch = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), getters.Context(double)
    with strategy.scope():
        linear = snt.Linear(1, initializers=ONES, custom_getter=switch)
    run = trace(lambda: strategy.experimental_local_results(strategy.run(linear, (X,))))
    assert np.ravel(run()).tolist() == [2, 2]
    with switch, snt.use_getter(double):
        assert np.ravel(run()).tolist() == [8, 8]


@in_modes("graph", "eager", "function")
def test_children_made_in_an_inner_function_keep_their_names(mode):
    class Net(snt.AbstractModule):
        @tf.function
        def inner(self, x):
            return snt.Linear(3, name="named")(snt.Linear(3)(x))

        def _build(self, x):
            x = self.inner(x)
            return snt.Linear(3)(x)

    net = Net()
    first, second = mode.run(lambda x: (net(x), net(x)), X)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(mode.run(net, np.ones((2, 2), np.float32))[:1], first, rtol=1e-5)
    assert {path.split("/")[0] for path in snt.variables_by_path(net)} == {
        "linear",
        "linear_1",
        "named",
    }


def test_a_summary_sees_into_a_trace_and_through_call_with():
    net = Traced()
    net(X)
    outer = snt.Module(lambda x: snt.call_with(net, {"linear/b": x[0, :1]}, x))
    assert "linear (Linear)" in str(snt.summary(outer, X))
