"""Quicker ways to small ops, whose Python takes longer than they do, and `nest`'s private half."""

import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.ops import gen_math_ops, gen_nn_ops
from tensorflow.python.util import nest

EagerTensor = ops.EagerTensor
assert_shallow_structure = nest.assert_shallow_structure
flatten_dict_items = nest.flatten_dict_items
flatten_up_to = nest.flatten_up_to
map_structure_up_to = nest.map_structure_up_to

# The generated functions, without the decorators that dispatch on extension types.
_add = inspect.unwrap(gen_math_ops.add_v2)
_mat_mul = inspect.unwrap(gen_math_ops.mat_mul)
_bias_add = inspect.unwrap(gen_nn_ops.bias_add)
_relu = inspect.unwrap(gen_nn_ops.relu)


def static_shape(tensor: tf.Tensor) -> Any:
    """A tensor's shape as a tuple, or None if its rank is unknown; quicker than `tensor.shape`."""
    return tensor._shape_tuple()


def affine(inputs: tf.Tensor, w: tf.Variable, b: tf.Variable | None) -> tf.Tensor:
    """`inputs @ w + b` for a matrix of inputs, where `b` is a vector or None."""
    outputs = _mat_mul(inputs, w)
    return outputs if b is None else _bias_add(outputs, b)


def add(x: tf.Tensor, y: tf.Tensor | tf.Variable) -> tf.Tensor:
    """`x + y`, where `y` is usually a variable."""
    if tf.executing_eagerly() and isinstance(y, tf.Variable) and x.dtype is y.dtype:
        return _add(x, y)
    return x + y


def activate(activation: Callable[[tf.Tensor], tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    """`activation(inputs)`, for any function."""
    return _relu(inputs) if activation is tf.nn.relu else activation(inputs)


def add_to_message(error: tf.errors.OpError, text: str) -> None:
    """Lengthens the message of one of TensorFlow's own errors."""
    error._message += text
