"""Modules that rearrange tensors or wrap other modules."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
CASES = [
    (lambda: snt.BatchApply(lambda x: x[:, :2]), X[..., :2]),
    (lambda: snt.MergeDims(0, 2), X.reshape(6, 4)),
    (lambda: snt.SliceByDim([2], [1], [2]), X[..., 1:3]),
    (lambda: snt.TileByDim([0], [2]), np.concatenate([X, X])),
    (lambda: snt.SelectInput(0), X),
    (lambda: snt.Residual(tf.identity), 2 * X),
    (lambda: lambda x: snt.split_leading_dim(snt.merge_leading_dims(x), x), X),
]


def test_unknown_batch_size(mode):
    modules = [make() for make, _ in CASES]
    outputs = mode.run(lambda x: [module(x) for module in modules], X, unknown_batch=True)
    for output, (_, expected) in zip(outputs, CASES, strict=True):
        np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_arrays_of_every_float_type(dtype):
    for make, expected in CASES:
        output = make()(X.astype(dtype.as_numpy_dtype))
        assert output.dtype == dtype
        np.testing.assert_array_equal(tf.cast(output, tf.float32), expected)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=4), st.data())
def test_splitting_undoes_merging_even_with_empty_axes(shape, data):
    n_dims = data.draw(st.integers(1, len(shape)))
    x = np.arange(np.prod(shape)).reshape(shape)
    merged = snt.merge_leading_dims(x, n_dims)
    assert merged.shape == (np.prod(shape[:n_dims]), *shape[n_dims:])
    np.testing.assert_array_equal(snt.split_leading_dim(merged, x, n_dims), x, strict=True)


def test_known_sizes_stay_known():
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.float32, [2, None, 3, 4, None])
        assert snt.merge_leading_dims(x).shape.as_list() == [None, 3, 4, None]
        assert snt.MergeDims(2, 2)(x).shape.as_list() == [2, None, 12, None]
        assert snt.BatchApply(tf.tanh)(x).shape.as_list() == [2, None, 3, 4, None]


def test_settings_pass_through_as_they_are():
    settings = {"flag": True, "rate": np.float32(0.5), "dtype": tf.int32, "mask": None}
    seen = {}
    outputs = snt.BatchApply(lambda x, **given: (seen.update(given), x))(X, **settings)
    assert outputs[0] is None
    assert all(seen[key] is value for key, value in settings.items())
    assert (snt.merge_leading_dims(None), snt.merge_leading_dims(2.5)) == (None, 2.5)


def test_a_sequential_passes_keywords_only_to_wrappers_whose_module_takes_them():
    def scale(x, gain):
        return x * gain

    layers = [wrap(inner) for wrap in (snt.BatchApply, snt.Residual) for inner in (scale, tf.abs)]
    np.testing.assert_array_equal(snt.Sequential(layers)(X, gain=2.0), 12 * X)


def test_a_wrapped_function_may_branch_on_tensors():
    def rectify(x):
        return x if tf.reduce_sum(x) > 0 else -x

    net = snt.Residual(snt.BatchApply(rectify))
    np.testing.assert_array_equal(tf.function(lambda x: net(x))(tf.constant(-X)), 0 * X)


def test_slices_and_multiples_may_be_vectors_in_a_function():
    @tf.function
    def cut_and_repeat(numbers):
        return snt.TileByDim([0], numbers)(snt.SliceByDim([0], numbers, [1])([5, 6, 7]))

    assert cut_and_repeat(tf.constant([2])).numpy().tolist() == [7, 7]


def test_an_axis_named_from_both_ends_is_refused():
    with pytest.raises(ValueError, match=r"tile_by_dim: dims \[2, -1\] names an axis .* twice"):
        snt.TileByDim([2, -1], [2, 3])(X)
