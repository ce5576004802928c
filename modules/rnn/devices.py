"""Whether XLA can compile where the ops made now will run."""

import functools
from collections.abc import Iterable

import tensorflow as tf

from .._core.private_tf import tf_graphs


def current() -> str:
    """The device of an op made now. In a trace, only as much as `tf.device` has said within it."""
    return tf.negative(tf.constant(0.0)).device


def can_compile(weights: Iterable[tf.Variable], dtype: tf.DType) -> bool:
    """Whether XLA works on the current device, and on those that hold `weights`."""
    if tf_graphs.in_xla_context():
        return True
    here = current()
    # A trace that names no device runs on its caller's: today's, or later the default one (None).
    names = {here} if here else {"", None}
    names.update(weight.device for weight in weights)
    with tf.init_scope():
        return all(_compiles_on(_full_name(name), dtype) for name in names)


def _full_name(name: str | None) -> str | None:
    """The device that eager ops get under `tf.device(name)`, or None if there is none."""
    try:
        with tf.device(name):
            return current()
    except (RuntimeError, ValueError, tf.errors.OpError):
        return None


@functools.cache
def _compiles_on(device: str | None, dtype: tf.DType) -> bool:
    if device is None:
        return False
    try:
        with tf.device(device):
            _compile_sample(dtype)
    except (RuntimeError, ValueError, tf.errors.OpError):
        return False
    return True


def _compile_sample(dtype: tf.DType) -> None:
    # Simpler arithmetic would compile on a GPU that lacks the toolkit's library of functions.
    @tf.function(jit_compile=True, autograph=False)
    def sample(x: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(tf.matmul(x, x)) * tf.tanh(x) + tf.exp(x)

    sample.get_concrete_function(tf.TensorSpec([2, 2], dtype))(tf.ones([2, 2], dtype)).numpy()
