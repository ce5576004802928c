"""A mistake that only shows when the ops run is an error, or under XLA gives NaN."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import sestet as snt
from tests.defaults.support import normal, text_model
from tests.support import in_modes

NAN = np.nan
FULL, TEMPORARY = snt.batched.VariableAllocation.FULL, snt.batched.VariableAllocation.TEMPORARY


def assert_shows(mode, message, expected, function, *inputs):
    if mode.name == "xla":
        assert_array_equal(mode.run(function, *inputs), expected)
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            mode.run(function, *inputs)


def is_nan(values):
    return tf.reduce_all(tf.math.is_nan(values), -1)


@pytest.mark.parametrize("stray", [2, -1])
def test_an_id_outside_the_table(mode, stray):
    embed = snt.Embed(existing_vocab=[[1.0], [2.0]])
    assert_shows(mode, r"ids must lie in \[0, 2\)", [[2], [NAN]], embed, np.array([1, stray]))


@in_modes("xla")
@pytest.mark.parametrize("getter", [snt.custom_getters.lora(1), snt.custom_getters.quantize(8)])
def test_an_id_outside_a_table_that_a_getter_computes(mode, getter):
    embed = snt.Embed(4, 2, custom_getter=getter)
    embed([0])
    assert_shows(mode, "", [False, True], lambda ids: is_nan(embed(ids)), np.array([3, 4]))


def test_ids_may_be_ragged_or_of_unknown_rank():
    embed = snt.Embed(existing_vocab=[[1.0], [2.0]])
    assert embed(tf.ragged.constant([[1, 0], []])).to_list() == [[[2], [1]], []]
    with pytest.raises(tf.errors.InvalidArgumentError, match="ids must lie"):
        embed(tf.ragged.constant([[1, 2], []]))
    traced = tf.function(embed, input_signature=[tf.TensorSpec(None, tf.int32)], jit_compile=True)
    assert_array_equal(traced([[1, 2]]), [[[2], [NAN]]])


def test_a_function_that_is_compiled_after_it_was_traced_keeps_its_check():
    embed = snt.Embed(existing_vocab=[[1.0], [2.0]])
    traced = tf.function(embed).get_concrete_function(tf.TensorSpec([1], tf.int32))
    assert np.isnan(tf.function(lambda x: traced(x), jit_compile=True)(tf.constant([2]))).all()


@in_modes("eager", "xla")
def test_a_position_past_the_table_in_decoding(mode):
    model = text_model(snt.nets.GPT2, max_positions=2)

    def step(lengths):
        cache = model._blocks[0].attention.initial_cache(2, 4)._replace(lengths=lengths)
        return is_nan(model([[1], [1]], cache=(cache,))[0][:, 0])

    assert_shows(mode, "positions: ids must lie", [False, True], step, np.int32([1, 2]))


@in_modes("function", "xla")
def test_an_additive_mask(mode):
    model = text_model(snt.nets.BERT)
    mask = np.float32([[0, -1e4]])
    assert_shows(mode, "mask == 0", [[True] * 2], lambda x: is_nan(model([[3, 0]], x)), mask)


@in_modes("function", "xla")
@pytest.mark.parametrize("argument", ["mask", "token_types"])
def test_one_column_for_a_whole_text(mode, argument):
    model = text_model(snt.nets.BERT)
    run = tf.function(
        lambda x: is_nan(model([[3, 0]], **{argument: x})),
        input_signature=[tf.TensorSpec([None, None], tf.int32)],
    )
    run.get_concrete_function()
    assert_shows(mode, "a column for each token", [[True] * 2], run, np.int32([[1]]))


def test_a_row_with_nothing_to_read(mode):
    attend = snt.AttentiveRead(snt.Linear(1))
    memory, mask = np.float32([[[1], [5]]] * 2), np.array([[False, False], [False, True]])

    def read(mask):
        return attend(memory, normal(2, 1), mask).read

    assert_shows(mode, "all false", [[NAN], [5]], read, mask)


def variable(alloc, dtype=tf.float32):
    return snt.batched.TensorFlowBackend().create_variable("x", alloc, (dtype, []), 2, 2)


def test_an_overflow_that_later_updates_cover_up(mode):
    def bottom(again):
        every = [True, True]
        x = variable(FULL).update(1.0, every).push(every).update(2.0, every)
        return x.push(again).update(3.0, every).pop(again).pop(every).read()

    assert_shows(mode, "stack overflow", [NAN, 1], bottom, np.array([True, False]))


def test_an_underflow_that_a_push_covers_up(mode):
    def top(mask):
        return variable(FULL).pop(mask).push(mask).update(4.0, [True, True]).read()

    assert_shows(mode, "stack underflow", [4, NAN], top, np.array([False, True]))


def test_a_stack_of_integers_reports_its_overflow_once_it_is_read_outside_xla():
    push = tf.function(lambda x: x.push([True, False]).push([True, True]), jit_compile=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"overflow.*\[0\]"):
        push(variable(FULL, tf.int32)).read()


@in_modes("function", "xla")
def test_reading_an_empty_temporary(mode):
    def read(fills):
        x = variable(TEMPORARY)
        return tf.cond(fills, lambda: x.update(1.0, None), lambda: x).read()

    assert_shows(mode, "empty TEMPORARY", [NAN, NAN], read, np.array(False))


@in_modes("function", "xla")
def test_a_slice_that_reaches_past_the_end(mode):
    def last_window(count):
        window = tf.zeros([2])
        for begin in tf.range(count):
            window = snt.SliceByDim([0], [begin], [2])(tf.range(3.0))
        return window

    assert_array_equal(mode.run(last_window, 2), [1, 2])
    assert_shows(mode, "(?i)slice", [NAN, NAN], last_window, 3)


def test_an_id_outside_a_feature_column(mode):
    ids = tf.feature_column.categorical_column_with_identity("id", 2)
    dense = snt.DenseFeatures([tf.feature_column.indicator_column(ids)])
    assert_array_equal(mode.run(dense, {"id": np.array([[1]])}), [[0, 1]])
    assert_shows(mode, "ids outside", [[NAN, NAN]], dense, {"id": np.array([[2]])})
