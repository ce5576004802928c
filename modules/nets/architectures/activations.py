"""Activations that `tf.nn` lacks in this form."""

import tensorflow as tf


def tanh_gelu(x: tf.Tensor) -> tf.Tensor:
    """The approximation of GELU that GPT-2 was trained with."""
    return tf.nn.gelu(x, approximate=True)


def silu(x: tf.Tensor) -> tf.Tensor:
    """`tf.nn.silu` without its custom gradient, which keeps every graph that uses it alive."""
    return x * tf.sigmoid(x)
