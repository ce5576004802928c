"""Seeing a weight of any rank as a matrix, as most getters do."""

import math
from collections.abc import Sequence

import tensorflow as tf

from .._core import roles
from .._core.hints import ShapeLike, Weight


def is_matrix(weight: Weight) -> bool:
    """Whether a getter's answer is floating-point, with a known shape of two axes or more."""
    shape = tf.TensorShape(weight.shape)
    return tf.as_dtype(weight.dtype).is_floating and shape.is_fully_defined() and shape.rank >= 2


def widened(value: Weight) -> tf.Tensor:
    """`value` in float32 or wider."""
    tensor = tf.convert_to_tensor(value)
    return tensor if tensor.dtype.size >= 4 else tf.cast(tensor, tf.float32)


def part(matrix: tf.Tensor, start: int, size: int, axis: int = 0) -> tf.Tensor:
    """Up to `size` rows from `start` on, or columns with `axis=1`. All of them take no op."""
    if start == 0 and matrix.shape[axis] is not None and size >= matrix.shape[axis]:
        return matrix
    return matrix[start : start + size] if axis == 0 else matrix[:, start : start + size]


class MatrixView:
    """A kernel of some shape, seen as a matrix whose columns are some of its axes."""

    def __init__(self, shape: ShapeLike, column_axes: Sequence[int]) -> None:
        sizes = tf.TensorShape(shape).as_list()
        rows, columns = roles.split_axes(column_axes, len(sizes))
        self.rows, self.columns = (math.prod(sizes[i] for i in axes) for axes in (rows, columns))
        self._order = rows + columns
        self.is_plain = self._order == [0, 1] and len(columns) == 1  # The kernel is the matrix.
        self._ordered_shape = [sizes[axis] for axis in self._order]

    def to_matrix(self, kernel: tf.Tensor) -> tf.Tensor:
        """The matrix of a kernel."""
        return tf.reshape(_transposed(kernel, self._order), [-1, self.columns])

    def to_kernel(self, matrix: tf.Tensor) -> tf.Tensor:
        """The inverse of `to_matrix`."""
        back = [self._order.index(axis) for axis in range(len(self._order))]
        return _transposed(tf.reshape(matrix, self._ordered_shape), back)


def _transposed(tensor: tf.Tensor, order: list[int]) -> tf.Tensor:
    return tensor if order == sorted(order) else tf.transpose(tensor, order)
