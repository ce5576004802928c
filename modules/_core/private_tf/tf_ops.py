"""Quicker versions of common ops, and the functions of `nest` that TensorFlow keeps private.

On small eager tensors, a wrapper such as `tf.matmul` takes longer than its kernel. These functions
call `tf.raw_ops` instead, where the result is the same.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops, tensor_util
from tensorflow.python.ops import resource_variable_ops
from tensorflow.python.util import nest

from ..hints import Weight
from . import tf_tapes

EagerTensor = ops.EagerTensor
ResourceVariable = resource_variable_ops.ResourceVariable
assert_shallow_structure = nest.assert_shallow_structure
flatten_dict_items = nest.flatten_dict_items
flatten_up_to = nest.flatten_up_to
map_structure_up_to = nest.map_structure_up_to

_PLAIN = EagerTensor, ResourceVariable
_NEVER_TENSORS = bool, int, float, type(None)


def is_tensor(value: object) -> bool:
    """`tf.is_tensor`, but quick for Python numbers and None."""
    return type(value) not in _NEVER_TENSORS and tf.is_tensor(value)


def are_plain(x: tf.Tensor, y: Weight | float) -> bool:
    """Whether a raw op gives the same as its wrapper: eagerly, on ordinary float32 operands.

    In a graph the wrapper also names the op, and it dispatches on other types of operand.
    """
    return (
        type(x) is EagerTensor
        and x.dtype is tf.float32
        and (type(y) is float or (type(y) in _PLAIN and y.dtype is tf.float32))  # type: ignore[union-attr]
        and tf.executing_eagerly()
    )


def _are_plain_in_graph(x: tf.Tensor, y: Weight | float) -> bool:
    """`are_plain` in a graph, where the caller must give the raw op the wrapper's name."""
    return (
        type(x) is ops.SymbolicTensor
        and type(y) is ResourceVariable
        and x.dtype is y.dtype is tf.float32  # type: ignore[union-attr]
        and x.graph is ops.get_default_graph()
    )


def static_shape(tensor: tf.Tensor) -> Any:
    """A tensor's shape as a tuple, or None if its rank is unknown; quicker than `tensor.shape`."""
    return tensor._shape_tuple()


def constant_value(tensor: tf.Tensor) -> Any:
    """A tensor's value as an array, or None if it depends on an input, a variable or a draw.

    `tf.get_static_value` alone knows only a few kinds of op.
    """
    value = tf.get_static_value(tensor)
    return tensor_util.try_evaluate_constant(tensor) if value is None else value


def matmul(x: tf.Tensor, w: Weight) -> tf.Tensor:
    """`tf.matmul`."""
    if are_plain(x, w) and len(w.shape) == 2:
        if len(x._shape_tuple()) == 2:
            return tf.raw_ops.MatMul(a=x, b=w)
        return tf.raw_ops.BatchMatMulV2(x=x, y=w)
    if _are_plain_in_graph(x, w) and x.shape.rank == w.shape.rank == 2:
        return tf.raw_ops.MatMul(a=x, b=w, name="MatMul")
    return tf.matmul(x, w)


def add(x: tf.Tensor, y: Weight | float) -> tf.Tensor:
    """`x + y`."""
    if are_plain(x, y):
        return tf.raw_ops.AddV2(x=x, y=y)
    return tf.raw_ops.AddV2(x=x, y=y, name="add") if _are_plain_in_graph(x, y) else x + y


def multiply(x: tf.Tensor, y: Weight | float) -> tf.Tensor:
    """`x * y`."""
    return tf.raw_ops.Mul(x=x, y=y) if are_plain(x, y) else x * y


def cast(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`tf.cast`."""
    return x if type(x) is EagerTensor and x.dtype is dtype else tf.cast(x, dtype)


def dropout(x: tf.Tensor, rate: tf.Tensor | float) -> tf.Tensor:
    """`tf.nn.dropout`."""
    if not (type(rate) is float and 0 < rate < 1 and are_plain(x, rate)):
        return tf.nn.dropout(x, rate)
    is_kept = tf.raw_ops.GreaterEqual(x=tf.random.uniform(x._shape_tuple()), y=rate)
    return tf.raw_ops.SelectV2(condition=is_kept, t=tf.raw_ops.Mul(x=x, y=1 / (1 - rate)), e=0.0)


def fused_batch_norm(
    x: tf.Tensor, *vectors: Weight, is_training: bool, **options: Any
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """`tf.compat.v1.nn.fused_batch_norm`."""
    if not is_training and are_plain(x, vectors[0]):
        # This op takes twice as long to read a variable as `value` does.
        scale, offset, mean, variance = [
            each.value() if type(each) is ResourceVariable else each for each in vectors
        ]
        return tf.raw_ops.FusedBatchNormV3(
            x=x,
            scale=scale,
            offset=offset,
            mean=mean,
            variance=variance,
            is_training=False,
            exponential_avg_factor=1.0,  # The default is an int, which takes a slower path.
            **options,
        )[:3]
    return tf.compat.v1.nn.fused_batch_norm(x, *vectors, is_training=is_training, **options)


def look_up(table: Weight, ids: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
    """The rows of a table. A partitioned one uses the "mod" strategy, as old checkpoints do."""
    if isinstance(table, tf.Variable) and tf_tapes.in_forward_mode():
        return tf.gather(tf.convert_to_tensor(table), ids)  # Tangents fail on a sparse read.
    if type(table) is ResourceVariable and type(ids) is EagerTensor and tf.executing_eagerly():
        return table.sparse_read(ids)
    return tf.compat.v1.nn.embedding_lookup(table, ids)


def activate(activation: Callable[[tf.Tensor], tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    """`activation(inputs)`, for any function."""
    return tf.raw_ops.Relu(features=inputs) if activation is tf.nn.relu else activation(inputs)


def add_to_message(error: tf.errors.OpError, text: str) -> None:
    """Appends `text` to the message of one of TensorFlow's own errors."""
    error._message += text
