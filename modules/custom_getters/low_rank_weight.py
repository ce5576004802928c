"""A weight plus a term of low rank, which products and look-ups use without adding the two."""

import tensorflow as tf

from .._core import noise
from .._core.hints import Weight
from .._core.lazy import LazyWeight
from .request import MatrixView, widened


class LowRankWeight(LazyWeight):
    """`(base + scale * a @ b) * gain`, where `gain` has a number for each column or is None.

    Args:
        view: How the weight is a matrix. Only a weight that is that matrix has short ways.
        dropout: The share of the term's inputs to zero.
    """

    def __init__(
        self,
        base: Weight,
        factors: tuple[Weight, Weight],
        scale: float,
        view: MatrixView,
        gain: tf.Tensor | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(base.shape, base.dtype)
        self._base, (self._a, self._b), self._scale = base, factors, scale
        self._view, self._gain, self._dropout = view, gain, dropout

    def parts(self) -> list[Weight]:
        """What it is computed from."""
        return [self._base, self._a, self._b, *([] if self._gain is None else [self._gain])]

    def dense(self) -> tf.Tensor:
        """The sum. With no inputs at hand, dropout zeroes the same ones for all examples."""
        a = widened(self._a)
        if self._dropout:
            a *= noise.dropout(tf.ones([self._view.rows, 1], a.dtype), self._dropout)
        term = tf.matmul(a, self._scale * widened(self._b))
        if self._gain is None:
            return tf.cast(widened(self._base) + self._view.to_kernel(term), self.dtype)
        matrix = self._view.to_matrix(widened(self._base)) + term
        return tf.cast(self._view.to_kernel(matrix * tf.cast(self._gain, term.dtype)), self.dtype)

    def product(self, inputs: tf.Tensor, transposed: bool) -> tf.Tensor:
        """`inputs @ base + inputs @ a @ b`, or the same for the transpose."""
        inputs = self._gained(inputs) if transposed else inputs
        first, second = (self._b, self._a) if transposed else (self._a, self._b)
        narrow = tf.matmul(noise.dropout(inputs, self._dropout), first, transpose_b=transposed)
        term = tf.matmul(self._scaled(narrow), second, transpose_b=transposed)
        outputs = tf.matmul(inputs, self._base, transpose_b=transposed) + term
        return outputs if transposed else self._gained(outputs)

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        """`base[ids] + a[ids] @ b`. Ids are nothing that dropout could zero."""
        base, a = (tf.gather(_whole(each), ids) for each in (self._base, self._a))
        if a.shape.rank is not None and a.shape.rank >= 2:
            return self._gained(base + tf.matmul(self._scaled(a), self._b))
        term = tf.matmul(tf.reshape(self._scaled(a), [-1, self._b.shape[0]]), self._b)
        return self._gained(base + tf.reshape(term, tf.shape(base)))

    def cast(self, dtype: tf.DType) -> Weight:
        """The same from narrowed parts."""
        base, a, b = (
            each.cast(dtype) if isinstance(each, LazyWeight) else tf.cast(each, dtype)
            for each in self.parts()[:3]
        )
        return LowRankWeight(base, (a, b), self._scale, self._view, self._gain, self._dropout)

    def for_many_uses(self) -> Weight:
        """The factors stay apart, which spares the gradient of the whole matrix."""
        base = self._base.for_many_uses() if isinstance(self._base, LazyWeight) else self._base
        factors = self._a, self._b
        return LowRankWeight(base, factors, self._scale, self._view, self._gain, self._dropout)

    def _scaled(self, values: tf.Tensor) -> tf.Tensor:
        return values if self._scale == 1 else values * self._scale

    def _gained(self, values: tf.Tensor) -> tf.Tensor:
        return values if self._gain is None else values * tf.cast(self._gain, values.dtype)


def _whole(weight: Weight) -> Weight:
    """A partitioned variable as one tensor."""
    return weight if isinstance(weight, tf.Variable | LazyWeight) else tf.convert_to_tensor(weight)


def dora_gain(
    base: Weight, factors: tuple[Weight, Weight], scale: float, view: MatrixView, growth: Weight
) -> tf.Tensor:
    """What gives each column of `base + scale * a @ b` the length of `base`'s, plus `growth`."""
    matrix, a, b = view.to_matrix(widened(base)), widened(factors[0]), scale * widened(factors[1])
    before = tf.reduce_sum(tf.square(matrix), 0)
    # The square of a sum, term by term, which needs nothing of the weight's size.
    mixed = tf.matmul(a, matrix, transpose_a=True)
    own = tf.matmul(tf.matmul(a, a, transpose_a=True), b)
    after = before + tf.reduce_sum(b * (2 * mixed + own), 0)
    # A column of zeros has no direction to keep, so it is adapted as by plain LoRA.
    has_length, one = (before > 0) & (after > 0), tf.ones_like(before)
    before, after = (tf.sqrt(tf.where(has_length, each, one)) for each in (before, after))
    return (before + widened(growth)) / after
