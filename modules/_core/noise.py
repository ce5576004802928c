"""Dropout and coin flips, for all built-in modules.

Where no seed is in force they are TensorFlow's stateful ops, so old programs keep their graphs.
DTensor has no such ops.
"""

import tensorflow as tf

from . import meshes, seeds
from .hints import Flag, Scalar
from .private_tf import tf_ops


def _is_stateful() -> bool:
    return seeds.in_force() is None and meshes.current() is None


def coin_flips(like: tf.Tensor, keep_prob: Scalar) -> tf.Tensor:
    """Booleans in the shape of `like`, each True with probability `keep_prob`."""
    # Drawn in float32, because half precision has too few values to give every probability.
    if _is_stateful():
        noise = tf.random.uniform(tf.shape(like))
    else:
        noise = seeds.uniform(tf.shape(like), seeds.next_seed())
    # DTensor cannot move booleans from one split to another, but can cut up a whole copy.
    return meshes.replicated(noise >= 1 - tf.cast(keep_prob, tf.float32))


def dropout(inputs: tf.Tensor, rate: Scalar, is_training: Flag = True) -> tf.Tensor:
    """In training, zeroes the share `rate` of the elements, and scales the others to make up."""
    if tf_ops.is_tensor(rate):
        rate = tf.cast(rate, inputs.dtype)
    elif rate == 0:
        return inputs
    if tf_ops.is_tensor(is_training):
        rate = rate * tf.cast(is_training, inputs.dtype)
    elif not is_training:
        return inputs
    if _is_stateful():
        return tf_ops.dropout(inputs, rate)
    if not tf_ops.is_tensor(rate) and not 0 <= rate < 1:
        raise ValueError(f"A dropout rate must lie in [0, 1), but got {rate!r}.")
    scaled = inputs / (1 - rate)
    outputs = tf.where(coin_flips(inputs, 1 - rate), scaled, tf.zeros([], inputs.dtype))
    outputs.set_shape(inputs.shape)
    return outputs
