"""Arithmetic for the layers' hot paths.

Eagerly, the Python around `tf.matmul` and `+` takes longer than a small product does. These call
the same kernels directly, and leave anything unusual to those functions.
"""

from typing import Any

import tensorflow as tf

from . import _tf_internals


def affine(inputs: tf.Tensor, w: Any, b: Any) -> tf.Tensor:
    """`inputs @ w + b`, where `b` may be None."""
    # A getter may give any shape that broadcasts. In a graph, constant folding breaks the bias
    # kernel if a constant is broadcast against its output, and its 16-bit gradient loses long sums.
    if (
        tf.executing_eagerly()
        and isinstance(w, tf.Variable)
        and isinstance(b, tf.Variable)
        and inputs.dtype is tf.float32
        and inputs.ndim == 2
    ):
        return _tf_internals.bias_add(_tf_internals.mat_mul(inputs, w), b)
    outputs = tf.matmul(inputs, w)
    return outputs if b is None else outputs + b


def activate(activation: Any, inputs: tf.Tensor) -> tf.Tensor:
    """`activation(inputs)`, for any function."""
    return _tf_internals.relu(inputs) if activation is tf.nn.relu else activation(inputs)
