"""Partitioned tables, clipped gradients, and arguments that have no meaning."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet import sonnet1
from tests.defaults.support import filled, normal

IN_ORDER, IN_TURN = [0, 1, 2, 3, 4, 5, 6], [0, 3, 5, 1, 4, 6, 2]  # Seven ids in three parts.


def numbered(kind=snt.Embed, axis=0, **options):
    """A table in three parts, in which each row holds its own number."""

    def start(shape, dtype, partition_info):
        first = partition_info.var_offset[0]
        return tf.cast(
            tf.range(first, first + shape[0])[:, None] + tf.zeros(shape, tf.int32), dtype
        )

    thirds = tf.compat.v1.fixed_size_partitioner(3, axis)
    return kind(
        7, 3, initializers={"embeddings": start}, partitioners={"embeddings": thirds}, **options
    )


def through_a_tensor(getter, *args, **kwargs):
    return tf.convert_to_tensor(getter(*args, **kwargs))


@pytest.mark.parametrize("getter", [None, through_a_tensor])
def test_a_partitioned_table_asks_which_ids_its_parts_hold(getter):
    with pytest.raises(ValueError, match=r'partition_strategy="div".*partition_strategy="mod"'):
        numbered(custom_getter=getter)([0])


@pytest.mark.parametrize(("strategy", "rows"), [("div", IN_ORDER), ("mod", IN_TURN)])
def test_each_strategy_reads_its_rows(mode, strategy, rows):
    assert_array_equal(mode.run(numbered(partition_strategy=strategy), np.arange(7))[:, 0], rows)


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"densify_gradients": True}, IN_ORDER),
        ({"axis": 1}, IN_ORDER),
        ({"partition_strategy": "mod", "densify_gradients": True}, IN_TURN),
        ({"partition_strategy": "mod", "custom_getter": through_a_tensor}, IN_TURN),
        ({"kind": sonnet1.Embed}, IN_TURN),
        ({"kind": sonnet1.Embed, "densify_gradients": True}, IN_ORDER),
        ({"kind": sonnet1.Embed, "partition_strategy": "div"}, IN_ORDER),
    ],
)
def test_the_rows_of_a_partitioned_table_with_other_options(options, rows):
    assert_array_equal(numbered(**options)(tf.range(7)), np.transpose([rows] * 3))


def test_a_file_of_a_table_in_runs_suits_a_whole_table(tmp_path):
    parts, whole = numbered(partition_strategy="div"), snt.Embed(7, 3)
    expected, _ = parts(tf.range(7)), whole([0])
    snt.save_weights(parts, tmp_path / "table.safetensors")
    snt.load_weights(whole, tmp_path / "table.safetensors")
    assert_array_equal(whole(tf.range(7)), expected)


@pytest.mark.parametrize("name", ["table.safetensors", "table.npz"])
@pytest.mark.parametrize("options", [{"kind": sonnet1.Embed}, {"partition_strategy": "mod"}])
def test_a_file_of_a_table_with_dealt_ids_only_suits_one_like_it(tmp_path, name, options):
    dealt, twin, whole = numbered(**options), numbered(partition_strategy="mod"), snt.Embed(7, 3)
    expected, _, before = (each(tf.range(7)) for each in (dealt, twin, whole))
    path = snt.save_weights(dealt, tmp_path / name)
    with pytest.raises(ValueError, match="dealt to 3 part"):
        snt.load_weights(whole, path)
    assert_array_equal(whole(tf.range(7)), before)
    snt.load_weights(filled(twin), path)
    assert_array_equal(twin(tf.range(7)), expected)
    with pytest.raises(ValueError, match="dealt to 1 part"):
        snt.load_weights(twin, snt.save_weights(whole, tmp_path / "whole.safetensors"))


@pytest.mark.parametrize(("library", "expected"), [(snt, [1, 0.5, 0]), (sonnet1, [5, 0, 0])])
def test_clipping_a_gradient_with_repeated_indices(mode, library, expected):
    def gradient(table):
        with tf.GradientTape() as tape:
            tape.watch(table)
            rows = tf.gather(library.clip_gradient(table, -1.0, 1.0), [0] * 5 + [1, 1])
            loss = rows * [1, 1, 1, 1, 1, 2, -1.5]
        return tf.convert_to_tensor(tape.gradient(loss, table))

    assert_allclose(mode.run(gradient, np.zeros(3, np.float32)), expected)


def gradient_around(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


@pytest.mark.parametrize(
    "change", [lambda x: snt.clip_gradient(x, -1.0, 1.0), lambda x: snt.scale_gradient(x, 0.1)]
)
def test_a_function_that_was_traced_before_a_map_still_changes_its_gradient(mode, change):
    traced = tf.function(lambda x: 10 * change(x))
    concrete = traced.get_concrete_function(tf.TensorSpec([]))

    def gradients(x):
        outside = gradient_around(lambda x: tf.vectorized_map(concrete, x), x)
        return outside, tf.vectorized_map(lambda x: gradient_around(concrete, x), x)

    assert_allclose(mode.run(gradients, np.ones(2, np.float32)), np.ones([2, 2]), rtol=1e-6)


def test_such_a_function_with_a_tensor_for_a_bound_is_refused():
    traced = tf.function(lambda x: 10 * snt.clip_gradient(x, -1.0, tf.abs(x)))
    assert gradient_around(traced, tf.constant(2.0)) == 2
    with pytest.raises(snt.NotSupportedError, match="Pass Python numbers"):
        gradient_around(lambda x: tf.vectorized_map(traced, x), tf.ones([2]))


def test_a_saved_model_clips(tmp_path):
    root = tf.Module()
    root.f = tf.function(lambda x: 10 * snt.clip_gradient(x, -1.0, 1.0), [tf.TensorSpec([])])
    tf.saved_model.save(root, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert gradient_around(loaded.f, tf.constant(2.0)) == 1
    with pytest.raises(TypeError, match="shape"):  # A saved gradient takes one example's shape.
        gradient_around(lambda x: tf.vectorized_map(loaded.f, x), tf.ones([2]))


@pytest.mark.parametrize("start", [0, 0.0, [1.0, 0.0], tf.zeros_initializer()])
def test_a_multiplier_cannot_start_at_zero(start):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="starts at 0"):
        snt.Module(lambda: snt.get_lagrange_multiplier([2], initializer=start))()


def test_in_sonnet1_a_multiplier_of_zero_is_one():
    assert_allclose(snt.Module(lambda: sonnet1.get_lagrange_multiplier(initializer=0))(), 1, 1e-6)
    penalty = snt.Module(lambda: sonnet1.OptimizationConstraints().add_leq(3.0, initializer=0)())
    assert_allclose(penalty(), 3, 1e-6)


@pytest.mark.parametrize("dim", [4, -5])
def test_only_sonnet1_wraps_the_axes_of_a_bias_around(dim):
    with pytest.raises(ValueError, match="only the axes 1 to 2"):
        snt.AddBias(bias_dims=[dim])(normal(1, 2, 3))
    old = sonnet1.AddBias(bias_dims=[dim])
    for layer in old, old.transpose():
        layer(normal(1, 2, 3))
        assert layer.b.shape == [2, 1]


@pytest.mark.parametrize("anew", [False, True])
def test_concat_linear_needs_all_of_its_inputs(mode, anew):
    layer = snt.Module(lambda x: snt.ConcatLinear(2)(x)) if anew else snt.ConcatLinear(2)
    inputs = [normal(1, 2), normal(1, 2, seed=1)]
    expected = mode.run(layer, inputs)
    with pytest.raises(ValueError, match="got 1 inputs"):
        mode.run(layer, inputs[:1])
    assert_array_equal(mode.run(layer, inputs), expected)


def test_in_sonnet1_a_missing_input_counts_as_zeros():
    layer, x = sonnet1.ConcatLinear(2), normal(1, 2)
    assert_array_equal(layer([x, 0 * x]), layer([x]))


def test_only_sonnet1_reads_a_size_of_zero_as_the_default():
    with pytest.raises(ValueError, match="embed_dim"):
        snt.Embed(16, 0)
    assert sonnet1.Embed(16, 0).embed_dim == 12
