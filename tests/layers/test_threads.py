"""A call is not disturbed by one that another thread makes meanwhile, on other inputs."""

import concurrent.futures

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt

TOWER = {"value_size": 2, "num_heads": 2, "num_layers": 2, "mlp_hidden_sizes": [4]}


def normal(*shape):
    return tf.constant(np.random.default_rng(sum(shape)).normal(size=shape), tf.float32)


def in_another_thread(act):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(act).result()


@pytest.mark.parametrize(
    ("make", "ours", "theirs"),
    [
        (snt.BatchFlatten, (1, 4, 3), (1, 3, 4)),
        (lambda: snt.Conv2D(2, 3, stride=2), (1, 8, 8, 1), (1, 7, 7, 1)),
        (lambda: snt.nets.ConvNet2D([2], [3], [2], [snt.SAME]), (1, 8, 8, 1), (1, 7, 7, 1)),
    ],
    ids=["flatten", "conv", "convnet"],
)
def test_a_transpose_gives_the_shape_of_its_own_threads_input(make, ours, theirs):
    encoder = make()
    code = encoder(normal(*ours))
    decoder = encoder.transpose()
    assert in_another_thread(lambda: decoder(encoder(normal(*theirs)))).shape == theirs
    assert decoder(code).shape == ours


def test_a_thread_that_has_made_no_call_sees_the_last_one():
    flatten = snt.BatchFlatten()
    in_another_thread(lambda: flatten(normal(1, 4, 3)))
    assert flatten.input_shape == [4, 3]


def test_variable_specs_leaves_the_input_shape():
    flatten = snt.BatchFlatten()
    flatten(normal(1, 4, 3))
    snt.variable_specs(flatten, normal(1, 2, 2))
    assert flatten.input_shape == [4, 3]


def test_the_gates_are_each_threads_own():
    core = snt.RelationalMemory(2, 2)
    core(normal(1, 3), core.initial_state(1))
    gate = core.input_gate
    in_another_thread(lambda: core(normal(5, 3), core.initial_state(5)))
    assert_array_equal(core.input_gate, gate)


def test_the_compression_loss_is_each_threads_own():
    core = snt.nets.CompressiveTransformer(TOWER, 4, 4, 2)

    def loss(batch_size):
        state = tf.nest.map_structure(lambda x: normal(*x.shape), core.initial_state(batch_size))
        core(normal(batch_size, 2, 4), state, is_training=False)
        return float(core.compression_loss)

    ours = loss(1)
    assert in_another_thread(lambda: loss(3)) != ours
    assert float(core.compression_loss) == ours


def test_two_first_calls_of_a_tower_make_each_layer_once():
    inputs, theirs = normal(1, 3, 4), []

    class Interrupted(snt.nets.TransformerTower):
        def get_sublayers(self, is_training):
            if not theirs:
                theirs.append(None)
                theirs[0] = in_another_thread(lambda: self(inputs, is_training=False)[0])
            return super().get_sublayers(is_training)

    tower = Interrupted(**TOWER)
    assert_allclose(tower(inputs, is_training=False)[0], theirs[0], atol=1e-6)
