"""Checks of values that are only known when the ops run. They hold under XLA too."""

import tensorflow as tf

from .dtensors import whole
from .private_tf import tf_graphs


def checked(
    values: tf.Tensor, is_valid: tf.Tensor, problem: str, *details: tf.Tensor | int | str
) -> tf.Tensor:
    """`values`, after a check that raises `InvalidArgumentError` unless all of `is_valid` holds.

    XLA cannot raise an error and drops assertions. There the invalid entries become NaN instead.
    Integers and booleans have no such value, so check a floating-point result where there is one.

    Args:
        values: What the caller goes on to use.
        is_valid: Booleans for the leading axes of `values`: a scalar, one for each example, etc.
        problem: The error's message.
        details: What to show after it.
    """
    if tf.executing_eagerly():
        if not whole(is_valid).numpy().all():
            shown = [
                str(tf.get_static_value(whole(each)) if tf.is_tensor(each) else each)
                for each in details
            ]
            raise tf.errors.InvalidArgumentError(None, None, " ".join([problem, *shown]))
        return values
    assertions = []
    if not tf_graphs.in_xla_context():  # XLA would log a warning for each one.
        holds, data = tf.reduce_all(is_valid), [problem, *details]
        assertions.append(tf.raw_ops.Assert(condition=holds, data=data, summarize=10))
    # Any graph may be compiled later, so the NaN does not depend on the context.
    with tf.control_dependencies(assertions):
        if not (values.dtype.is_floating or values.dtype.is_complex):
            return tf.identity(values)
        one, nan = (tf.constant(each, values.dtype.base_dtype) for each in (1.0, float("nan")))
        outputs = values * _with_rank_of(values, tf.where(is_valid, one, nan))
    outputs.set_shape(values.shape)
    return outputs


def of_size(
    values: tf.Tensor, size: int | tf.Tensor, wanted: int | tf.Tensor, problem: str
) -> tf.Tensor:
    """`values`, after a check that two sizes agree. If both are known it raises `ValueError`."""
    if tf.is_tensor(size) or tf.is_tensor(wanted):
        return checked(values, tf.equal(size, wanted), problem, "Expected", wanted, "but got", size)
    if size != wanted:
        raise ValueError(f"{problem} Expected {wanted} but got {size}.")
    return values


def _with_rank_of(values: tf.Tensor, leading: tf.Tensor) -> tf.Tensor:
    """`leading` with axes of size 1 after its own, so that it broadcasts to `values`."""
    if leading.shape.rank == 0:
        return leading
    if None not in (values.shape.rank, leading.shape.rank):
        return leading[(..., *[None] * (values.shape.rank - leading.shape.rank))]
    ones = tf.ones([tf.rank(values) - tf.rank(leading)], tf.int32)
    return tf.reshape(leading, tf.concat([tf.shape(leading), ones], 0))
