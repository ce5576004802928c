"""Quicker ways to small ops, whose Python takes longer than they do, and `nest`'s private half."""

import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.ops import gen_array_ops, gen_math_ops, gen_nn_ops, resource_variable_ops
from tensorflow.python.util import nest

from ..hints import Weight
from . import tf_tapes

EagerTensor = ops.EagerTensor
assert_shallow_structure = nest.assert_shallow_structure
flatten_dict_items = nest.flatten_dict_items
flatten_up_to = nest.flatten_up_to
map_structure_up_to = nest.map_structure_up_to

# The generated functions, without the decorators that dispatch on extension types.
_add = inspect.unwrap(gen_math_ops.add_v2)
_multiply = inspect.unwrap(gen_math_ops.mul)
_at_least = inspect.unwrap(gen_math_ops.greater_equal)
_select = inspect.unwrap(gen_math_ops.select_v2)
_mat_mul = inspect.unwrap(gen_math_ops.mat_mul)
_batch_mat_mul = inspect.unwrap(gen_math_ops.batch_mat_mul_v2)
_relu = inspect.unwrap(gen_nn_ops.relu)
_fused_batch_norm = inspect.unwrap(gen_nn_ops.fused_batch_norm_v3)
bias_add = inspect.unwrap(gen_nn_ops.bias_add)
conv_2d = inspect.unwrap(gen_nn_ops.conv2d)
conv_3d = inspect.unwrap(gen_nn_ops.conv3d)
depthwise_conv_2d = inspect.unwrap(gen_nn_ops.depthwise_conv2d_native)
expand_dims = inspect.unwrap(gen_array_ops.expand_dims)
squeeze = inspect.unwrap(gen_array_ops.squeeze)

_PLAIN = EagerTensor, resource_variable_ops.ResourceVariable
_NEVER_TENSORS = bool, int, float, type(None)


def is_tensor(value: object) -> bool:
    """`tf.is_tensor`, which takes as long as an op to find that a number is none."""
    return type(value) not in _NEVER_TENSORS and tf.is_tensor(value)


def are_plain(x: tf.Tensor, y: Weight | float) -> bool:
    """Whether a generated function would do just what its public wrapper does.

    In a graph the wrapper names the op, and it hands other types to their own functions.
    """
    return (
        type(x) is EagerTensor
        and x.dtype is tf.float32
        and (type(y) is float or (type(y) in _PLAIN and y.dtype is tf.float32))  # type: ignore[union-attr]
        and tf.executing_eagerly()
    )


def _are_plain_in_graph(x: tf.Tensor, y: Weight | float) -> bool:
    """The same in a graph, for a generated function that is given the wrapper's name for the op."""
    return (
        type(x) is ops.SymbolicTensor
        and type(y) is resource_variable_ops.ResourceVariable
        and x.dtype is y.dtype is tf.float32  # type: ignore[union-attr]
        and x.graph is ops.get_default_graph()
    )


def static_shape(tensor: tf.Tensor) -> Any:
    """A tensor's shape as a tuple, or None if its rank is unknown; quicker than `tensor.shape`."""
    return tensor._shape_tuple()


def matmul(x: tf.Tensor, w: Weight) -> tf.Tensor:
    """`tf.matmul`."""
    if are_plain(x, w) and len(w.shape) == 2:
        return _mat_mul(x, w) if len(x._shape_tuple()) == 2 else _batch_mat_mul(x, w)
    if _are_plain_in_graph(x, w) and x.shape.rank == w.shape.rank == 2:
        return _mat_mul(x, w, name="MatMul")
    return tf.matmul(x, w)


def add(x: tf.Tensor, y: Weight | float) -> tf.Tensor:
    """`x + y`."""
    if are_plain(x, y):
        return _add(x, y)
    return _add(x, y, name="add") if _are_plain_in_graph(x, y) else x + y


def multiply(x: tf.Tensor, y: Weight | float) -> tf.Tensor:
    """`x * y`."""
    return _multiply(x, y) if are_plain(x, y) else x * y


def cast(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`tf.cast`."""
    return x if type(x) is EagerTensor and x.dtype is dtype else tf.cast(x, dtype)


def dropout(x: tf.Tensor, rate: tf.Tensor | float) -> tf.Tensor:
    """`tf.nn.dropout`."""
    if not (type(rate) is float and 0 < rate < 1 and are_plain(x, rate)):
        return tf.nn.dropout(x, rate)
    is_kept = _at_least(tf.random.uniform(x._shape_tuple()), rate)
    return _select(is_kept, _multiply(x, 1 / (1 - rate)), 0.0)


def fused_batch_norm(
    x: tf.Tensor, *vectors: Weight, is_training: bool, **options: Any
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """`tf.compat.v1.nn.fused_batch_norm`."""
    if not is_training and are_plain(x, vectors[0]):
        # This op takes twice as long to read a variable as `value` does.
        values = [each.value() if type(each) is _PLAIN[1] else each for each in vectors]
        return _fused_batch_norm(x, *values, is_training=False, **options)[:3]
    return tf.compat.v1.nn.fused_batch_norm(x, *vectors, is_training=is_training, **options)


def look_up(table: Weight, ids: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
    """The rows of a table. Parts of one get ids in turn, as old checkpoints store them."""
    if isinstance(table, tf.Variable) and tf_tapes.in_forward_mode():
        return tf.gather(tf.convert_to_tensor(table), ids)  # Tangents fail on a sparse read.
    if type(table) is _PLAIN[1] and type(ids) is EagerTensor and tf.executing_eagerly():
        return table.sparse_read(ids)
    return tf.compat.v1.nn.embedding_lookup(table, ids)


def activate(activation: Callable[[tf.Tensor], tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    """`activation(inputs)`, for any function."""
    return _relu(inputs) if activation is tf.nn.relu else activation(inputs)


def add_to_message(error: tf.errors.OpError, text: str) -> None:
    """Lengthens the message of one of TensorFlow's own errors."""
    error._message += text
