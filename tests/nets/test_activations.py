"""The activations that the architectures have by default."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.nets.architectures.activations import gelu, silu, tanh_gelu


def exact_gelu(x):
    return np.array([0.5 * each * math.erfc(-each / math.sqrt(2)) for each in x.tolist()])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_gelu_is_exact_to_rounding_and_has_no_error_that_grows_in_the_tail(jit_compile):
    x = np.concatenate([np.linspace(-10, 10, 2001), -np.logspace(1, 30, 30)]).astype(np.float32)
    y = tf.function(gelu, jit_compile=jit_compile)(x)
    np.testing.assert_allclose(y, exact_gelu(x), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("dtype", "rtol"), [(tf.bfloat16, 0.2), (tf.float64, 1e-6)])
def test_gelu_keeps_the_negative_tail_in_other_types(dtype, rtol):
    """Even in float64, `tf.nn.gelu` has a constant that was rounded to float32."""
    x = np.array([-2.0, -3.0, -4.0, -6.0])
    y = tf.cast(gelu(tf.constant(x, dtype)), tf.float64)
    np.testing.assert_allclose(y, exact_gelu(x), rtol=rtol)


@pytest.mark.parametrize("activation", [gelu, silu, tanh_gelu])
def test_a_keras_file_can_name_it(activation, tmp_path):
    x = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
    model = keras.Sequential([snt.as_keras_layer(snt.nets.MLP([4, 2], activation))])
    expected = model(x)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), expected)
