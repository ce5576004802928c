"""Keras cells in `RNNCellWrapper`."""

import copy
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt

WIDTH = 64
ONES = tf.ones([3, 2, WIDTH])
unrolls = pytest.mark.parametrize("unroll", [snt.dynamic_unroll, snt.static_unroll])


def showing_cell(dropout=0.5):
    """A cell whose output, for inputs of ones, is its mask."""
    options = {"kernel_initializer": "identity", "recurrent_initializer": "zeros"}
    return keras.layers.SimpleRNNCell(WIDTH, None, dropout=dropout, **options)


def run(core, unroll=snt.dynamic_unroll, x=ONES):
    return unroll(core, x, core.initial_state(2), is_training=True)[0]


def both_ways(core, x, state, **flags):
    outputs = snt.BidirectionalRNN(core, core, backward_order="computation")(
        x, (state, state), **flags
    )["outputs"]
    return outputs["forward"], None


@pytest.mark.parametrize("unroll", [snt.dynamic_unroll, snt.static_unroll, both_ways])
@pytest.mark.parametrize("mode", [lambda f: f, tf.function, tf.function(jit_compile=True)])
def test_a_mask_lasts_for_one_unroll(unroll, mode):
    core = snt.RNNCellWrapper(showing_cell, 0.25)
    core(ONES[0], core.initial_state(2))
    masks = mode(lambda: run(core, unroll))
    first, second = masks().numpy(), masks().numpy()
    assert_allclose(np.unique(first), [0, 4 / 3])
    assert 0.5 < np.mean(first > 0) < 0.95
    assert (first == first[0]).all()
    assert (first != second).any()


def test_each_turn_of_a_traced_training_loop_has_its_own_mask():
    core = snt.RNNCellWrapper(showing_cell)
    run(core)
    loop = tf.function(lambda: tf.map_fn(lambda x: run(core, x=x), tf.stack([ONES, ONES])))
    with snt.use_seed(0):
        seeded = loop()
    for first, second in loop().numpy(), seeded.numpy():
        assert (first == first[0]).all()
        assert (first != second).any()


@pytest.mark.slow
def test_a_seed_gives_the_same_masks_however_the_core_is_run():
    core = snt.RNNCellWrapper(showing_cell)

    def masks(seed, unroll, mode=lambda f: f):
        with snt.use_seed(seed):
            return mode(lambda: tf.stack([run(core, unroll), run(core, unroll)]))().numpy()

    expected = masks(1, snt.dynamic_unroll)
    assert (expected[0] != expected[1]).any()
    assert (expected != masks(2, snt.dynamic_unroll)).any()
    assert_array_equal(masks(1, snt.static_unroll), expected)
    assert_array_equal(masks(1, snt.dynamic_unroll, tf.function), expected)
    assert_array_equal(masks(1, snt.dynamic_unroll, tf.function(jit_compile=True)), expected)


@pytest.mark.parametrize("stack", ["keras", "sestet"])
def test_stacked_cells_have_masks_of_their_own(stack):
    if stack == "keras":
        core = snt.RNNCellWrapper(keras.layers.StackedRNNCells, [showing_cell(), showing_cell()])
    else:
        cores = [snt.RNNCellWrapper(showing_cell) for _ in range(2)]
        core = snt.DeepRNN(cores, skip_connections=False)
    with snt.use_seed(0):
        first, second = run(core).numpy(), tf.function(lambda: run(core))().numpy()
    assert 0.15 < np.mean(first == 4) < 0.35  # One mask for both would keep a half.
    assert (second == second[0]).all()
    assert (first != second).any()


@unrolls
@pytest.mark.parametrize("kind", [keras.layers.GRUCell, keras.layers.LSTMCell])
def test_a_stack_of_one_cell_is_that_cell(unroll, kind):
    cell = kind(3)
    stacked = run(snt.RNNCellWrapper(keras.layers.StackedRNNCells, [cell]), unroll)
    expected = keras.layers.RNN(cell, return_sequences=True)(tf.transpose(ONES, [1, 0, 2]))
    assert_allclose(stacked, tf.transpose(expected, [1, 0, 2]), atol=1e-6)


@pytest.mark.parametrize("kind", [keras.layers.GRUCell, keras.layers.LSTMCell])
@pytest.mark.parametrize("rate", ["dropout", "recurrent_dropout"])
def test_gated_cells_drop_out_in_training_only(kind, rate):
    cell = kind(32, **{rate: 0.5})
    core, x = snt.RNNCellWrapper(lambda: cell), ONES / 8
    traced = tf.function(lambda: run(core, x=x))
    assert (traced().numpy() != traced().numpy()).any()
    outputs, _ = snt.dynamic_unroll(core, x, core.initial_state(2), is_training=False)
    expected = keras.layers.RNN(cell)(tf.transpose(x, [1, 0, 2]))
    assert_allclose(outputs[-1], expected, atol=1e-6)


@pytest.mark.parametrize("mode", [lambda f: f, tf.function])
@pytest.mark.parametrize("whole", [False, True])
def test_remat_recomputes_with_the_same_masks(mode, whole):
    core = snt.RNNCellWrapper(showing_cell)
    run(core)

    def masks_and_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            if whole:
                masks = snt.remat(snt.Module(lambda x: run(core, x=x)))(x)
            else:
                masks = run(snt.remat(core), x=x)
        return masks, tape.gradient(masks, x)

    masks, gradient = mode(masks_and_gradient)(ONES)
    assert_array_equal(np.unique(masks), [0, 2])
    assert_array_equal(gradient, masks)


def test_a_cell_still_works_in_keras_and_in_copies():
    cell = showing_cell()
    core = snt.RNNCellWrapper(lambda: cell)
    run(core)
    masks = keras.layers.RNN(cell, return_sequences=True)(ONES, training=True).numpy()
    assert (masks == masks[:, :1]).all()
    assert_array_equal(np.unique(masks), [0, 2])
    for other in copy.deepcopy(core), pickle.loads(pickle.dumps(core)):
        assert (run(other).numpy() != run(other).numpy()).any()
