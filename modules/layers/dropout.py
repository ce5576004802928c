"""Dropout as a module."""

import tensorflow as tf

from .._core import noise
from .._core.flags import as_flag
from .._core.hints import CustomGetter, Flag, Scalar, TensorLike
from ..base import AbstractModule
from . import checks


class Dropout(AbstractModule):
    """In training, zeroes the share `rate` of the elements, and divides the rest by `1 - rate`.

    Inside `use_seed` it drops the same elements in every mode.

    >>> dropout = snt.Dropout(0.5)
    >>> np.unique(dropout(tf.ones([1, 100]), is_training=True)).tolist()
    [0.0, 2.0]
    >>> np.unique(dropout(tf.ones([1, 100]), is_training=False)).tolist()
    [1.0]
    """

    def __init__(
        self, rate: Scalar, custom_getter: CustomGetter = None, name: str = "dropout"
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        self._rate = checks.as_rate(rate, "rate", self)

    def _build(self, inputs: TensorLike, is_training: Flag) -> tf.Tensor:
        """Takes floats of any shape. `is_training` is a `bool` or a boolean tensor."""
        inputs = checks.as_floats(inputs, self)
        is_training = as_flag(is_training, "is_training", self.scope_name)
        return noise.dropout(inputs, self._rate, is_training)

    @property
    def rate(self) -> Scalar:
        """The probability that an element is dropped."""
        return self._rate
