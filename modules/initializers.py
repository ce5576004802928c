"""Default initializers, and readying the user's for a new variable.

The defaults are plain functions because layers name them on every call, and TensorFlow's
initializer objects take longer to construct than a small layer takes to run.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

Initializer = Callable[..., tf.Tensor]


def zeros(shape: Sequence[int], dtype: Any = tf.float32, partition_info: Any = None) -> tf.Tensor:
    """All zeros."""
    return tf.zeros(shape, dtype)


def ones(shape: Sequence[int], dtype: Any = tf.float32, partition_info: Any = None) -> tf.Tensor:
    """All ones."""
    return tf.ones(shape, dtype)


def truncated_normal(stddev: float) -> Initializer:
    """Normal values around zero, drawn again where they pass two standard deviations."""

    def initialize(shape: Any, dtype: Any = tf.float32, partition_info: Any = None) -> tf.Tensor:
        if not tf.as_dtype(dtype).is_floating:
            raise ValueError(
                f"Random weights need a floating-point type, but got {tf.as_dtype(dtype).name}. "
                "Cast the input, as in tf.cast(inputs, tf.float32), or pass an initializer."
            )
        return tf.random.truncated_normal(shape, stddev=stddev, dtype=dtype)

    return initialize


@functools.lru_cache(maxsize=1024)
def fan_in_normal(fan_in: int) -> Initializer:
    """A truncated normal with standard deviation `1 / sqrt(fan_in)`."""
    return truncated_normal(1 / math.sqrt(max(fan_in, 1)))


def from_value(value: Any, shape: Any, dtype: Any) -> tuple[Any, Any, Any]:
    """The shape, dtype and initializer with which `get_variable` starts a variable at `value`."""
    if tf.is_tensor(value):
        value = tf.convert_to_tensor(value) if dtype is None else tf.cast(value, dtype)
        return None, value.dtype, value if shape is None else tf.broadcast_to(value, shape)
    full_shape = tf.constant(value).shape if shape is None else shape

    def initialize(shape: Any, dtype: Any = tf.float32, partition_info: Any = None) -> tf.Tensor:
        whole = tf.broadcast_to(tf.constant(value, dtype), full_shape)
        return tf.slice(whole, partition_info.var_offset, shape) if partition_info else whole

    return full_shape, dtype, initialize


def for_new_variable(initializer: Any) -> Any:
    """`initializer` in a form that is safe to use for one more variable."""
    if tf.is_symbolic_tensor(initializer) and initializer.graph.building_function:
        constant = tf.get_static_value(initializer)
        return initializer if constant is None else constant
    # A Keras initializer picks its seed once, and would give all of its variables the same values.
    from_keras = any(
        c.__module__.startswith(("keras.", "tf_keras.")) for c in type(initializer).__mro__
    )
    if from_keras and initializer.get_config().get("seed", 0) is None:
        return type(initializer).from_config(initializer.get_config())
    return initializer
