"""How `quantize` stores a weight: as small integers, with a scale for each block of them."""

import math
from collections.abc import Sequence

import tensorflow as tf

from .._core.hints import Weight
from .matrices import MatrixView, part

LARGEST_BLOCK = {8: 64, 4: 32}
_ENCODED_AT_ONCE = 1 << 20  # Numbers. Encoding makes several temporary copies of them.


class Encoding:
    """How one weight is stored. A block lies within one output unit, or one row of an embedding.

    The integers have the shape `[blocks, size, columns]`, or `[rows, blocks, size]` for an
    embedding. With 4 bits a byte holds a number from each half of a block, plus 8.
    """

    def __init__(
        self, bits: int, shape: Sequence[int], column_axes: Sequence[int], by_row: bool
    ) -> None:
        self.bits, self.shape, self.by_row = bits, tuple(shape), by_row
        self.view = view = MatrixView(shape, column_axes)
        self._length = view.columns if by_row else view.rows
        self._blocks = math.ceil(self._length / LARGEST_BLOCK[bits])
        self.block_size = 2 * math.ceil(self._length / self._blocks / 2)
        self._axis = 2 if by_row else 1
        self.integer_type = tf.int8 if bits == 8 else tf.uint8
        self.integer_shape = self._blocked(self.block_size * bits // 8)
        self.scale_shape = self._blocked(1)

    def _blocked(self, size: int) -> tuple[int, int, int]:
        if self.by_row:
            return self.view.rows, self._blocks, size
        return self._blocks, size, self.view.columns

    def encode(self, weight: Weight) -> tuple[tf.Tensor, tf.Tensor]:
        """The integers and the scales. Each block's largest magnitude gets the largest integer."""
        matrix = self.view.to_matrix(tf.cast(tf.convert_to_tensor(weight), tf.float32))
        padding = [[0, 0], [0, 0]]
        padding[self._axis - 1][1] = self._blocks * self.block_size - self._length
        blocks = tf.reshape(tf.pad(matrix, padding), self._blocked(self.block_size))
        step = max(1, _ENCODED_AT_ONCE // math.prod(self._blocked(self.block_size)[1:]))
        starts = range(0, self.scale_shape[0], step)
        if len(starts) == 1 or not tf.executing_eagerly():  # A graph would run all pieces at once.
            return self._encode_blocks(blocks)
        pieces = [self._encode_blocks(blocks[i : i + step]) for i in starts]
        integers, scales = zip(*pieces, strict=True)
        return tf.concat(integers, 0), tf.concat(scales, 0)

    def _encode_blocks(self, blocks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        largest = 2 ** (self.bits - 1) - 1
        scales = tf.reduce_max(tf.abs(blocks), self._axis, keepdims=True) / largest
        levels = tf.round(tf.math.divide_no_nan(blocks, scales))
        levels = tf.clip_by_value(levels, -largest, largest)
        if self.bits == 4:
            low, high = tf.split(levels + 8, 2, self._axis)
            levels = low + 16 * high
        return tf.cast(levels, self.integer_type), scales

    def decode(self, integers: Weight, scales: Weight) -> tf.Tensor:
        """The weight in float32."""
        return self.view.to_kernel(self.decode_rows(integers, scales))

    def decode_rows(self, integers: Weight, scales: Weight) -> tf.Tensor:
        """Its matrix. A slice of the integers and scales gives some rows, perhaps with padding."""
        levels = self._levels(integers)
        values = (tf.concat(levels, self._axis) if self.bits == 4 else levels[0]) * scales
        if self.by_row:
            rows = tf.reshape(values, [-1, self._blocks * self.block_size])
            return part(rows, 0, self._length, axis=1)
        return part(tf.reshape(values, [-1, self.view.columns]), 0, self._length)

    def in_blocks(self, row: tf.Tensor) -> tf.Tensor:
        """A row with a number for each place along the blocks, shaped to broadcast with them."""
        shape = [self._blocks, self.block_size]
        if padding := math.prod(shape) - self._length:
            row = tf.pad(row, [[0, 0], [0, padding]])
        return tf.reshape(row, [1, *shape] if self.by_row else [*shape, 1])

    def multiply(self, integers: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
        """The unscaled numbers times `factors`. The two products of a byte of 4 bits are added."""
        levels = [tf.cast(each, factors.dtype) for each in self._levels(integers)]
        if self.bits == 8:
            return levels[0] * factors
        first, second = tf.split(factors, 2, self._axis)
        return levels[0] * first + levels[1] * second

    def _levels(self, integers: Weight) -> list[tf.Tensor]:
        """The signed integers in float32: whole blocks, or with 4 bits their two halves."""
        stored = tf.cast(integers, tf.float32)
        if self.bits == 8:
            return [stored]
        high = tf.floor(stored * (1 / 16))  # LiteRT has no bitwise ops.
        return [stored - 16 * high - 8, high - 8]
