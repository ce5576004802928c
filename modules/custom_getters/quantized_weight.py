"""A quantised weight, which products and look-ups use as it is stored."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from .._core import meshes
from .._core.hints import Weight
from .._core.private_tf import tf_graphs, tf_tapes
from .._getters.lazy import LazyWeight
from ..transforms import xla_barriers
from .encoding import Encoding
from .matrices import part, widened

_FEW_ROWS = 8  # With more, a product decodes its whole matrix, in one piece.
_SLAB = 1 << 19  # The numbers that are decoded at a time: 2 MB, which stay in a CPU's cache.
_MOST_SLABS = 16  # Each adds ops to the graph, so a very large matrix has larger slabs.
_WORTH_COMPILING = 1 << 17  # For a matrix with more numbers, eager ops are slower than XLA.
_TERMS = 8  # XLA fuses a sum of this many slices of one tensor, but not one of 16.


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
        flat, width = tf.reshape(ids, [-1]), self._encoding.shape[1]
        rows = self._encoding.decode_rows(*(tf.gather(each, flat) for each in self.parts()))
        rows = tf.reshape(tf.cast(rows, self.dtype), tf.concat([tf.shape(ids), [width]], 0))
        rows.set_shape(ids.shape.concatenate([width]))
        return rows

    def product(self, inputs: tf.Tensor, transposed: bool) -> tf.Tensor:
        """`inputs` times the matrix or its transpose, in the way that suits the number of rows."""
        size, width = self._encoding.shape[:: -1 if transposed else 1]
        is_usual = self._encoding.view.is_plain and inputs.dtype == self.dtype
        shape = inputs.shape.as_list() if inputs.shape.rank else []
        fits = len(shape) >= 2 and shape[-1] in (size, None)
        # All examples of a `vectorized_map` share one decoded matrix.
        if not (is_usual and fits) or tf_graphs.here().mapped_indices:
            return super().product(inputs, transposed)
        if shape[-1] is None:
            inputs = tf.ensure_shape(inputs, [*shape[:-1], size])
        x, count = _reshaped(inputs, [-1, size]), inputs.shape[:-1].num_elements()
        if count is not None and count > _FEW_ROWS:
            outputs = self._product_in_slabs(x, transposed, 1)
        elif count == 1 and self._can_fuse(transposed):
            fused = self._fused_with_table if transposed else self._fused_with_matrix
            outputs = fused(widened(x))
        elif count == 1 and size * width > _WORTH_COMPILING and _can_compile():
            encoding = self._encoding
            form = encoding.bits, encoding.shape, encoding.by_row
            stored = tf.convert_to_tensor(self._integers), tf.cast(self._scales, tf.float32)
            outputs = _compiled_product(*form, bool(transposed), x.dtype)(x, *stored)
        else:
            slabs = min(math.ceil(size * width / _SLAB), _MOST_SLABS)
            outputs = self._product_in_slabs(widened(x), transposed, slabs)
        sizes = shape if count is not None else tf.unstack(tf.shape(inputs))
        return _reshaped(tf.cast(outputs, self.dtype), [*sizes[:-1], width])

    def cast(self, dtype: tf.DType) -> Weight:
        """The same integers, to be decoded to another type."""
        return QuantizedWeight(self._encoding, self._integers, self._scales, dtype)

    def for_many_uses(self) -> Weight:
        """Decoded, if a gradient may be taken: that would keep a decoded copy for each use."""
        is_large = self.shape.num_elements() > _SLAB
        return (
            self if self._encoding.by_row or (is_large and _is_eager_inference()) else self.dense()
        )

    def _product_in_slabs(self, x: tf.Tensor, transposed: bool, count: int) -> tf.Tensor:
        """Decodes the matrix in `count` slabs of rows, each after the one before has been used."""
        encoding = self._encoding
        integers, scales = (tf.convert_to_tensor(each) for each in self.parts())
        length, height = encoding.scale_shape[0], 1 if encoding.by_row else encoding.block_size
        step = math.ceil(length / count)
        results: list[tf.Tensor] = []
        for start in range(0, length, step):
            stored = _after(results[-1] if results else x, part(integers, start, step))
            slab = tf.cast(encoding.decode_rows(stored, part(scales, start, step)), x.dtype)
            first = start * height
            slab = part(slab, 0, self._encoding.shape[0] - first)  # The last block may be padded.
            if transposed:
                results.append(tf.matmul(x, slab, transpose_b=True))
            else:
                term = tf.matmul(part(x, first, step * height, axis=1), slab)
                results = [results[0] + term if results else term]
        return tf.concat(results, 1) if len(results) > 1 else results[0]

    def _can_fuse(self, transposed: bool) -> bool:
        """Whether XLA compiles the product, and its sums run along blocks that suit it."""
        encoding = self._encoding
        splits_evenly = encoding.by_row or encoding.integer_shape[1] % _TERMS == 0
        return tf_graphs.in_xla_context() and transposed == encoding.by_row and splits_evenly

    def _fused_with_matrix(self, x: tf.Tensor) -> tf.Tensor:
        """One row times the matrix, in ops that XLA fuses into a single pass over the integers.

        On a CPU, `reduce_sum` would be slower than a product of floats. A sum of a few slices is
        vectorised along the last axis, and a small product with ones then adds up what is left.
        """
        integers = _after(x, tf.convert_to_tensor(self._integers))
        terms = self._encoding.multiply(integers, self._encoding.in_blocks(x))
        sums = tf.add_n(tf.split(terms, _TERMS, 1)) * tf.cast(self._scales, x.dtype)
        sums = tf.reshape(sums, [-1, self._encoding.shape[1]])
        return tf.matmul(tf.ones([1, sums.shape.as_list()[0]], x.dtype), sums)

    def _fused_with_table(self, x: tf.Tensor) -> tf.Tensor:
        """The same for the transpose of an embedding. Here the slices are a row's blocks."""
        integers = _after(x, tf.convert_to_tensor(self._integers))
        operands = integers, self._encoding.in_blocks(x), tf.cast(self._scales, x.dtype)
        groups = []
        for start in range(0, integers.shape.as_list()[1], _TERMS):
            stored, factors, scales = (part(each, start, _TERMS, axis=1) for each in operands)
            terms = self._encoding.multiply(stored, factors) * scales
            groups.append(tf.add_n(tf.split(terms, terms.shape.as_list()[1], 1)))
        sums = tf.squeeze(tf.add_n(groups), 1)
        return tf.transpose(tf.matmul(sums, tf.ones([sums.shape.as_list()[1], 1], x.dtype)))


def _is_eager_inference() -> bool:
    return tf.executing_eagerly() and not tf_tapes.may_record()


def _can_compile() -> bool:
    return _is_eager_inference() and meshes.current() is None


@functools.lru_cache(maxsize=64)
def _compiled_product(
    bits: int, shape: tuple[int, int], by_row: bool, transposed: bool, dtype: tf.DType
) -> Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]:
    """The product of one row with any integers and scales of that form, as an XLA function."""
    encoding = Encoding(bits, shape, (-1,), by_row)

    @tf.function(jit_compile=True, autograph=False)
    def product(x: tf.Tensor, integers: tf.Tensor, scales: tf.Tensor) -> tf.Tensor:
        return QuantizedWeight(encoding, integers, scales, dtype).product(x, transposed)

    return product.get_concrete_function(
        tf.TensorSpec([1, shape[transposed]], dtype),
        tf.TensorSpec(encoding.integer_shape, encoding.integer_type),
        tf.TensorSpec(encoding.scale_shape, tf.float32),
    )


def _reshaped(tensor: tf.Tensor, shape: list[int | tf.Tensor]) -> tf.Tensor:
    """Joins or splits the leading axes, if the rank has to change."""
    return tensor if tensor.shape.rank == len(shape) else tf.reshape(tensor, shape)


def _after(earlier: tf.Tensor, integers: tf.Tensor) -> tf.Tensor:
    """`integers`, once `earlier` is computed.

    Without this, a graph starts by decoding all weights, and XLA moves that out of a loop.
    """
    if tf.executing_eagerly():
        return integers
    if tf_graphs.in_xla_context():
        return xla_barriers.copy_after(xla_barriers.barrier_on([earlier]), integers)
    with tf.control_dependencies([earlier]):
        return tf.identity(integers)
