"""In a graph a partitioned variable is of TensorFlow's own class, and eagerly it has arithmetic."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops.variables import PartitionedVariable

import sestet as snt
from tests.conformance.catalogue import CATALOGUE
from tests.support import Mode

v1 = tf.compat.v1


def in_halves(shape, dtype):
    return [min(2, shape[0])] + [1] * (len(shape) - 1)


def ones_in_halves():
    layer = snt.Linear(2, initializers={"w": tf.ones_initializer()}, partitioners={"w": in_halves})
    layer(tf.ones([1, 4]))
    return layer


def test_in_a_graph_it_is_of_tensorflows_class():
    with tf.Graph().as_default():
        module = snt.Module(lambda: type(v1.get_variable("a", [4], partitioner=in_halves)))
        assert module() is module() is type(ones_in_halves().w) is PartitionedVariable


def test_eagerly_it_has_arithmetic_also_after_pickling():
    layer = ones_in_halves()
    for each in layer, pickle.loads(pickle.dumps(layer)):
        assert isinstance(each.w, PartitionedVariable)
        np.testing.assert_array_equal(1 - 3 * each.w, np.full([4, 2], -2))


GETTERS = [name for name in CATALOGUE if name.startswith("custom_getters.")]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AddBias", "BatchNorm", "Conv2D", "GRU", "LSTM", *GETTERS])
def test_layers_and_getters_take_it_in_a_graph(name):
    entry = CATALOGUE[name]
    with Mode("graph") as mode, v1.variable_scope("", partitioner=in_halves):
        module = entry.make()
        outputs = mode.run(lambda *inputs: entry.outputs(module, inputs), *entry.example())
        assert any("/part_0" in each.name for each in v1.global_variables())
    assert all(np.isfinite(each).all() for each in outputs)
