"""A variable in the form of a module."""

import math
from collections.abc import Iterable

import tensorflow as tf

from .. import initializers
from .._core.hints import CustomGetter, Weight
from .._getters.lazy import LazyWeight
from . import checks
from .tied_weights import WeightAttribute
from .weighted import ByKey, WeightedModule


class TrainableVariable(WeightedModule):
    """A module without inputs that returns its one weight.

    That is `w`, by default a truncated normal with standard deviation `1 / sqrt(its size)`.

    >>> snt.TrainableVariable([2, 3])().shape
    TensorShape([2, 3])
    """

    POSSIBLE_INITIALIZER_KEYS = frozenset({"w"})

    _w = WeightAttribute("w")

    def __init__(
        self,
        shape: Iterable[int],
        dtype: tf.DType = tf.float32,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        name: str | None = "trainable_variable",
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )
        sizes = list(shape) if isinstance(shape, Iterable) else [None]
        if any(size is None for size in sizes):
            raise TypeError(f"{self.scope_name}: shape must list known sizes, but got {shape!r}.")
        self._shape = tuple(checks.as_size(size, "each size in shape", self) for size in sizes)
        self._dtype = tf.as_dtype(dtype)

    def _build(self) -> Weight:
        """Returns the weight."""
        if not self._dtype.is_floating and "w" not in self._initializers:
            raise TypeError(
                f"{self.scope_name} cannot draw random values of type {self._dtype.name}. "
                "Pass initializers={'w': ...}."
            )
        default = initializers.fan_in_normal(math.prod(self._shape))
        w = self._weight("w", None, self._shape, self._dtype, default)
        return w.dense() if isinstance(w, LazyWeight) else w

    @property
    def w(self) -> Weight:
        """The weight, as the getters give it."""
        return self._present_weight("w")
