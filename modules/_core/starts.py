"""Readying the user's initializer, or initial value, for a new variable."""

from typing import Any

import tensorflow as tf

from .hints import DTypeLike, Initializer, ShapeLike, TensorLike


def from_value(
    value: TensorLike, shape: ShapeLike | None, dtype: DTypeLike | None
) -> tuple[ShapeLike | None, DTypeLike | None, Initializer | tf.Tensor]:
    """The shape, dtype and initializer with which `get_variable` starts a variable at `value`."""
    if tf.is_tensor(value):
        value = tf.convert_to_tensor(value) if dtype is None else tf.cast(value, dtype)
        return None, value.dtype, value if shape is None else tf.broadcast_to(value, shape)
    full_shape = tf.constant(value).shape if shape is None else shape

    def initialize(
        shape: ShapeLike, dtype: DTypeLike = tf.float32, partition_info: Any = None
    ) -> tf.Tensor:
        whole = tf.broadcast_to(tf.constant(value, dtype), full_shape)
        return tf.slice(whole, partition_info.var_offset, shape) if partition_info else whole

    return full_shape, dtype, initialize


def for_new_variable(initializer: TensorLike) -> TensorLike:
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
