"""Activations that `tf.nn` lacks in this form."""

from typing import Any

import tensorflow as tf


def gelu(x: tf.Tensor) -> tf.Tensor:
    """The exact GELU. In float32 it is computed from `erf`, since ONNX has no `erfc`.

    That differs from `tf.nn.gelu` by less than 1e-6 for negative `x`, and gives 0 below about -5.5.
    Half precision would lose the tail from about -3 on, so other types keep `tf.nn.gelu`.
    """
    if x.dtype != tf.float32:
        return tf.nn.gelu(x)
    return 0.5 * x * (1.0 + tf.math.erf(x * 0.5**0.5))  # LiteRT knows this form as its GELU.


def tanh_gelu(x: tf.Tensor) -> tf.Tensor:
    """The approximation of GELU that GPT-2 was trained with."""
    return tf.nn.gelu(x, approximate=True)


def silu(x: tf.Tensor) -> tf.Tensor:
    """`tf.nn.silu` without its custom gradient, which keeps every graph that uses it alive."""
    return x * tf.sigmoid(x)


def standard(value: Any) -> Any:
    """The function of this file for `tf.nn.gelu` or `tf.nn.silu`. Any other value stays."""
    return gelu if value is tf.nn.gelu else silu if value is tf.nn.silu else value
