"""A weight plus a term of low rank, which products and look-ups use without adding the two."""

from typing import NamedTuple

import tensorflow as tf

from .._core import noise
from .._core.hints import Flag, Weight
from .._getters.lazy import LazyWeight
from .matrices import MatrixView, widened


class Dropout(NamedTuple):
    """The dropout of one weight's term, in one call."""

    rate: float
    is_training: Flag | None
    weight_name: str

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        """`inputs`, in training with the share `rate` zeroed."""
        if self.is_training is None:
            raise TypeError(
                f"{self.weight_name!r} has lora(dropout={self.rate}), so it has to be told whether "
                "it trains. Pass is_training=True or is_training=False to the model. If that has "
                "no such argument, call it inside `with snt.custom_getters.training():` or "
                "`with snt.custom_getters.evaluating():`."
            )
        return noise.dropout(inputs, self.rate, self.is_training)


class LowRankWeight(LazyWeight):
    """`(base + scale * a @ b) * gain`, where `gain` has a number for each column or is None.

    Args:
        view: How the weight is a matrix. Only a weight that is that matrix has short ways.
        dropout: That of the term's inputs, if any.
    """

    def __init__(
        self,
        base: Weight,
        factors: tuple[Weight, Weight],
        scale: float,
        view: MatrixView,
        gain: tf.Tensor | None = None,
        dropout: Dropout | None = None,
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
            a *= self._dropout(tf.ones([self._view.rows, 1], a.dtype))
        term = tf.matmul(a, self._scale * widened(self._b))
        if self._gain is None:
            return tf.cast(widened(self._base) + self._view.to_kernel(term), self.dtype)
        matrix = self._view.to_matrix(widened(self._base)) + term
        return tf.cast(self._view.to_kernel(matrix * tf.cast(self._gain, term.dtype)), self.dtype)

    def product(self, inputs: tf.Tensor, transposed: bool) -> tf.Tensor:
        """`inputs @ base + inputs @ a @ b`, or the same for the transpose."""
        inputs = self._gained(inputs) if transposed else inputs
        first, second = (self._b, self._a) if transposed else (self._a, self._b)
        wide = tf.cast(inputs, first.dtype.base_dtype)
        dropped = self._dropout(wide) if self._dropout else wide
        narrow = tf.matmul(dropped, first, transpose_b=transposed)
        term = tf.matmul(self._scaled(narrow), second, transpose_b=transposed)
        outputs = _sum(tf.matmul(inputs, self._base, transpose_b=transposed), term)
        return outputs if transposed else self._gained(outputs)

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        """`base[ids] + a[ids] @ b`. Ids are nothing that dropout could zero."""
        base, a = (tf.gather(_whole(each), ids) for each in (self._base, self._a))
        if a.shape.rank is not None and a.shape.rank >= 2:
            return self._gained(_sum(base, tf.matmul(self._scaled(a), self._b)))
        term = tf.matmul(tf.reshape(self._scaled(a), [-1, self._b.shape[0]]), self._b)
        return self._gained(_sum(base, tf.reshape(term, tf.shape(base))))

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
        if self._gain is None:
            return values
        wide = self._b.dtype.base_dtype
        return tf.cast(tf.cast(values, wide) * tf.cast(self._gain, wide), values.dtype)


def _sum(base: tf.Tensor, term: tf.Tensor) -> tf.Tensor:
    """`base + term` in the type of `base`. The term may be wider, and is added before rounding."""
    if base.dtype == term.dtype:
        return base + term
    return tf.cast(tf.cast(base, term.dtype) + term, base.dtype)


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
