"""Layer normalisation against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt


def normalized(x, axis):
    x = x.astype(np.float64)
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


@settings(max_examples=25)
@given(st.lists(st.integers(1, 4), min_size=2, max_size=4), st.data())
def test_any_axes(shape, data):
    axis = tuple(data.draw(st.sets(st.integers(-len(shape), -1), min_size=1)))
    x = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(snt.LayerNorm(axis)(x), normalized(x, axis), atol=1e-9)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_large_inputs_of_every_float_type(dtype):
    x = np.array([[300, -300, 100]]).astype(dtype.as_numpy_dtype)
    norm = snt.LayerNorm()
    outputs = norm(x)
    assert outputs.dtype == dtype
    assert norm.gamma.dtype == norm.beta.dtype == (dtype if dtype.size > 2 else tf.float32)
    np.testing.assert_allclose(tf.cast(outputs, tf.float64), normalized(x, 1), atol=1e-2)


def test_unknown_batch_size(mode):
    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    norm = snt.LayerNorm(slice(1, None), scale=False, offset=False)
    outputs = mode.run(norm, x, unknown_batch=True)
    np.testing.assert_allclose(outputs, normalized(x, (1, 2)), atol=1e-5)
    assert (norm.gamma, norm.beta, norm.variables) == (None, None, ())
