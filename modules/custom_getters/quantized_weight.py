"""A quantised weight, which products and look-ups use as it is stored."""

import math

import tensorflow as tf

from .._core.hints import Weight
from .._core.private_tf import tf_graphs
from .._getters.lazy import LazyWeight
from ..transforms import xla_barriers
from .encoding import Encoding
from .matrices import widened

_MOST_TERMS = 12  # XLA does not fuse a sum of many more slices of one tensor.
_FEW_ROWS = 8  # With more, a product decodes its whole matrix, which is then the quickest way.
_SLAB = 1 << 18  # The numbers that are decoded at a time: 1 MB, which stays in a CPU's cache.
_MOST_SLABS = 16  # Each adds ops to the graph, so a very large matrix has larger slabs.


class QuantizedWeight(LazyWeight):
    """Integers and scales. A look-up or a product decodes only a part of them at a time."""

    def __init__(
        self, encoding: Encoding, integers: Weight, scales: Weight, dtype: tf.DType
    ) -> None:
        super().__init__(encoding.shape, dtype)
        self._encoding, self._integers, self._scales = encoding, integers, scales

    def parts(self) -> list[Weight]:
        """The integers and the scales."""
        return [self._integers, self._scales]

    def dense(self) -> tf.Tensor:
        """The whole weight, decoded."""
        return tf.cast(self._encoding.decode(self._integers, self._scales), self.dtype)

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        """Of an embedding, this decodes only the rows that are asked for."""
        if not self._encoding.by_row:
            return super().rows(ids)
        flat, width = tf.reshape(ids, [-1]), self.shape[1]
        rows = self._encoding.decode_rows(*(tf.gather(each, flat) for each in self.parts()))
        rows = tf.reshape(tf.cast(rows, self.dtype), tf.concat([tf.shape(ids), [width]], 0))
        rows.set_shape(ids.shape.concatenate([width]))
        return rows

    def product(self, inputs: tf.Tensor, transposed: bool) -> tf.Tensor:
        """`inputs` times the matrix or its transpose, in the way that suits the number of rows."""
        size, width = self.shape[::-1] if transposed else self.shape
        is_usual = self._encoding.view.is_plain and inputs.dtype == self.dtype
        if not is_usual or (inputs.shape.rank or 0) < 2 or inputs.shape[-1] not in (size, None):
            return super().product(inputs, transposed)
        if tf_graphs.here().mapped_indices:  # The examples share one decoded matrix.
            return super().product(inputs, transposed)
        count = inputs.shape[:-1].num_elements()
        x = tf.reshape(tf.ensure_shape(inputs, [*inputs.shape[:-1], size]), [-1, size])
        if count is not None and count > _FEW_ROWS:
            outputs = self._product_in_slabs(x, transposed, 1)
        elif count == 1 and self._can_fuse(transposed):
            outputs = self._fused_product(widened(x))
        else:
            slabs = min(math.ceil(size * width / _SLAB), _MOST_SLABS)
            outputs = self._product_in_slabs(widened(x), transposed, slabs)
        batch = inputs.shape[:-1] if count is not None else tf.unstack(tf.shape(inputs))[:-1]
        return tf.reshape(tf.cast(outputs, self.dtype), [*batch, width])

    def _can_fuse(self, transposed: bool) -> bool:
        """Whether XLA compiles the product, its sums run along the blocks, and they split well."""
        is_along_blocks = transposed == self._encoding.by_row
        return tf_graphs.in_xla_context() and is_along_blocks and self._num_terms() >= 4

    def _num_terms(self) -> int:
        """Into how many equal slices `_fused_product` splits the second axis of the integers."""
        length = self._encoding.integer_shape[1]
        return max(n for n in range(1, _MOST_TERMS + 1) if length % n == 0)

    def _fused_product(self, x: tf.Tensor) -> tf.Tensor:
        """The product with one row, in ops that XLA fuses into a single pass over the integers.

        On a CPU, `reduce_sum` would be slower than a product of floats. A sum of a few slices is
        vectorised along the last axis, and a small product with ones then adds up what is left.
        """
        encoding, scales = self._encoding, tf.cast(self._scales, x.dtype)
        levels = encoding.levels(_after(x, tf.convert_to_tensor(self._integers)))
        factors = tf.split(encoding.in_blocks(x), len(levels), 2 if encoding.by_row else 1)
        terms = tf.add_n([tf.cast(a, x.dtype) * b for a, b in zip(levels, factors, strict=True)])
        if encoding.by_row:
            sums = tf.add_n(tf.split(terms * scales, self._num_terms(), 1))
            sums = tf.reshape(sums, [self.shape[0], -1])
            return tf.matmul(sums, tf.ones([sums.shape[1], 1], x.dtype))
        sums = tf.add_n(tf.split(terms, self._num_terms(), 1)) * scales
        sums = tf.reshape(sums, [-1, self.shape[1]])
        return tf.matmul(tf.ones([1, sums.shape[0]], x.dtype), sums)

    def _product_in_slabs(self, x: tf.Tensor, transposed: bool, count: int) -> tf.Tensor:
        """Decodes the matrix in `count` slabs of rows, each after the one before has been used."""
        encoding = self._encoding
        integers, scales = (tf.convert_to_tensor(each) for each in self.parts())
        length, height = encoding.scale_shape[0], 1 if encoding.by_row else encoding.block_size
        step = math.ceil(length / count)
        results: list[tf.Tensor] = []
        for start in range(0, length, step):
            stored = _after(results[-1] if results else x, _part(integers, start, step))
            slab = tf.cast(encoding.decode_rows(stored, _part(scales, start, step)), x.dtype)
            first = start * height
            slab = _part(slab, 0, self.shape[0] - first)  # The last block may be padded.
            if transposed:
                results.append(tf.matmul(x, slab, transpose_b=True))
            else:
                term = tf.matmul(_part(x, first, step * height, axis=1), slab)
                results = [results[0] + term if results else term]
        return tf.concat(results, 1)

    def cast(self, dtype: tf.DType) -> Weight:
        """The same integers, to be decoded to another type."""
        return QuantizedWeight(self._encoding, self._integers, self._scales, dtype)

    def for_many_uses(self) -> Weight:
        """The weight for all steps of a recurrent core."""
        return self if self._encoding.by_row else self.dense()


def _part(tensor: tf.Tensor, start: int, size: int, axis: int = 0) -> tf.Tensor:
    """Up to `size` entries from `start` on. It adds no op if that is all of them."""
    if start == 0 and size >= tensor.shape[axis]:
        return tensor
    return tensor[start : start + size] if axis == 0 else tensor[:, start : start + size]


def _after(earlier: tf.Tensor, integers: tf.Tensor) -> tf.Tensor:
    """`integers`, once `earlier` is computed. Otherwise a graph starts by decoding all weights."""
    if tf_graphs.in_xla_context():
        return xla_barriers.copy_after(xla_barriers.barrier_on([earlier]), integers)
    with tf.control_dependencies([earlier]):
        return tf.identity(integers)
