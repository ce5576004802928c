"""Arithmetic for the layers' hot paths.

Eagerly, the Python around `tf.matmul` and `+` takes longer than a small product does. These call
the same kernels directly, and leave anything unusual to those functions.
"""

from typing import Any

import tensorflow as tf

from . import _tf_internals


def matmul(inputs: tf.Tensor, w: Any) -> tf.Tensor:
    """`inputs @ w`."""
    if isinstance(w, tf.Variable) and len(_tf_internals.static_shape(inputs)) == 2:
        return _tf_internals.mat_mul(inputs, w)
    return tf.matmul(inputs, w)


def add_bias(inputs: tf.Tensor, b: Any) -> tf.Tensor:
    """`inputs + b`, for a bias along the last of two or more axes."""
    # A getter may give any shape that broadcasts, and the kernel's 16-bit gradient loses long sums.
    # In a graph, constant folding breaks the kernel if a constant is broadcast against its output.
    if isinstance(b, tf.Variable) and inputs.dtype is tf.float32 and tf.executing_eagerly():
        return _tf_internals.bias_add(inputs, b, name="add")
    return inputs + b
