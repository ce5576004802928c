"""Scaling and clipping gradients."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt


def value_and_gradient(function, x):
    x = tf.convert_to_tensor(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return y, tape.gradient(y, x)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_every_float_type_keeps_its_values_even_infinite_ones(dtype):
    x = np.array([1.5, -np.inf], dtype.as_numpy_dtype)
    for function in (lambda x: snt.scale_gradient(x, 0.5), lambda x: snt.clip_gradient(x, 0, 0.5)):
        y, gradient = value_and_gradient(function, x)
        assert function(x).dtype == gradient.dtype == dtype
        assert (y.numpy().tolist(), gradient.numpy().tolist()) == ([1.5, -np.inf], [0.5, 0.5])


def test_a_tensor_scale_inside_a_loop_with_an_unknown_batch_size(mode):
    def loop(x):
        def body(step, x):
            return step + 1, snt.scale_gradient(x, step)

        return tf.while_loop(lambda step, _: step < 4, body, (2.0, x), maximum_iterations=2)[1]

    x = np.ones(2, np.float32)
    y, gradient = mode.run(lambda x: value_and_gradient(loop, x), x, unknown_batch=True)
    assert (y.tolist(), gradient.tolist()) == ([1, 1], [6, 6])


def test_a_variable_scale_is_read_on_every_call():
    x, scale = tf.Variable([1.0, 2.0]), tf.Variable(2.0)

    @tf.function
    def gradient():
        with tf.GradientTape() as tape:
            y = tf.gather(snt.scale_gradient(x, scale), [1])
        return tape.gradient(y, x)

    assert gradient().numpy().tolist() == [0, 2]
    scale.assign(5.0)
    assert gradient().numpy().tolist() == [0, 5]
