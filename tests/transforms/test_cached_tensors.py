"""A dry run leaves no symbolic tensor in what a module's `_build` has cached."""

import collections
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import sestet as snt

v1 = tf.compat.v1
X = np.random.default_rng(0).normal(size=(6, 8)).astype(np.float32)
Pair = collections.namedtuple("Pair", "value size")

DRY_RUNS = {
    "summary": lambda net: snt.summary(net, X),
    "to_dot": lambda net: snt.to_dot(net, X),
    "build": lambda net: snt.build(net, tf.TensorSpec([None, 8])),
    "variable_specs": lambda net: snt.variable_specs(net, X),
    "keras": lambda net: snt.as_keras_layer(net)(keras.Input([8])),
}


class Caching(snt.AbstractModule):
    """Keeps `compute(x)` of its first call in every kind of place."""

    in_class = None

    def __init__(self, compute):
        super().__init__()
        self.compute, self.plain, self.pair, self.new_dict = compute, None, None, None
        self.list, self.nested, self.deque = [], {"by_size": {}}, collections.deque()
        self.record = types.SimpleNamespace(value=None)

    def _build(self, x):
        value = self.compute(x)
        if self.in_class is None:
            self.in_class = value
        if self.plain is None:
            self.plain = value
        if self.pair is None:
            self.pair = Pair(value, 8)
        if self.new_dict is None:
            self.new_dict = {"value": value, "size": 8}
        if self.record.value is None:
            self.record.value = value
        for each in self.list, self.deque:
            if not each:
                each.append(value)
        cached = [self.in_class, self.plain, self.pair.value, self.new_dict["value"], self.list[0]]
        cached += [self.deque[0], self.record.value, self.nested["by_size"].setdefault(8, value)]
        return snt.Linear(2, use_bias=False)(x * tf.add_n(cached) / len(cached))


@pytest.mark.parametrize("dry_run", DRY_RUNS.values(), ids=DRY_RUNS)
@pytest.mark.parametrize(
    "compute", [lambda x: tf.sin(tf.range(8.0)), lambda x: tf.reduce_mean(x, 0)], ids=["fixed", "x"]
)
def test_the_next_call_is_as_if_it_were_the_first(dry_run, compute):
    net = Caching(compute)
    dry_run(snt.Sequential([net]))
    outputs = net(X)
    assert_allclose(outputs, (X * compute(X).numpy()) @ net.variables[0].numpy(), atol=1e-5)


class Flagged(snt.AbstractModule):
    """Does not look at its cache to tell whether it has one."""

    linear = None

    def _build(self, x):
        if self.linear is None:
            self.linear = snt.Linear(8, use_bias=False)
            self.mask = tf.linalg.band_part(tf.ones([8, 8]), -1, 0)
            self.ragged = tf.RaggedTensor.from_row_lengths(tf.range(3.0), [1, 2])
        self.last_inputs = x
        return self.linear(x) @ self.mask + tf.reduce_sum(self.ragged)


def flagged_by_numpy(w):
    return X @ w @ np.tril(np.ones([8, 8])) + 3


@pytest.mark.parametrize("dry_run", DRY_RUNS.values(), ids=DRY_RUNS)
def test_a_constant_behind_a_flag_keeps_its_value(dry_run):
    net = Flagged()
    dry_run(net)
    assert not hasattr(net, "last_inputs")
    inputs = tf.constant(X)
    assert_allclose(net(inputs), flagged_by_numpy(net.linear.w.numpy()), atol=1e-5)
    dry_run(net)
    assert net.last_inputs is inputs


def test_a_cached_weight_of_a_getter_is_taken_out():
    class Keeping(snt.AbstractModule):
        w = None

        def _build(self, x):
            if self.w is None:
                self.w = self.add_variable("w", [8, 2])
            return x @ self.w

    net = Keeping(custom_getter=snt.custom_getters.lora(1))
    snt.summary(net, X)
    assert net.w is None
    assert_allclose(net(X), X @ snt.variables_by_path(net)["w"].numpy(), atol=1e-5)


def test_a_tensor_of_the_enclosing_function_stays():
    net = Caching(lambda x: tf.reduce_mean(x, 0))
    snt.build(net, X)

    @tf.function(autograph=False)
    def run(x):
        first = net(x)
        snt.summary(net, x)
        return first, net(2 * x)

    first, second = run(X)
    assert_allclose(second, 2 * first, atol=1e-5)


@pytest.mark.parametrize("use_resource", [False, True])
def test_in_a_graph_the_tensors_of_the_real_call_stay(use_resource):
    def double(getter, *args, **kwargs):
        return 2 * getter(*args, **kwargs)

    with tf.Graph().as_default(), v1.Session() as session:
        with v1.variable_scope("model", use_resource=use_resource):
            net = Flagged(custom_getter=double)
        inputs = tf.constant(X)
        net(inputs)
        w = net.linear.w
        snt.summary(net, X)
        assert net.last_inputs is inputs
        assert net.linear.w is w
        session.run(v1.global_variables_initializer())
        assert_allclose(session.run(net(inputs)), flagged_by_numpy(session.run(w)), atol=1e-5)
