"""The few array operations that batched variables ask of a backend."""

import abc
import contextlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from .._core.hints import DTypeLike, Size, TensorLike

Array: TypeAlias = np.ndarray | tf.Tensor
DType: TypeAlias = np.dtype | tf.DType

# For each NumPy kind of target type, the kinds of value that it refuses. A kind that is not listed
# is a real number, which refuses complex numbers, text and objects.
_REFUSED_KINDS = {"b": "iufcSUO", "c": "SUO", "S": "", "U": "", "O": ""}


class Arrays(abc.ABC):
    """An array library. Its arrays also slice, add and compare with Python's operators."""

    @abc.abstractmethod
    def dtype(self, dtype: DTypeLike) -> DType:
        """The library's own form of a type."""

    @abc.abstractmethod
    def zeros(self, batch_size: Size, shape: Sequence[int], dtype: DType) -> Array:
        """Zeros of shape `[batch_size, *shape]`."""

    @abc.abstractmethod
    def convert(self, value: TensorLike, dtype: DType) -> Array:
        """`value` as an array that the caller cannot change. Raises `TypeError` for a lossy one."""

    @abc.abstractmethod
    def spread(self, scalar: Array | bool, like: Array) -> Array:
        """`scalar` repeated to the shape of `like`."""

    @abc.abstractmethod
    def select(self, mask: Array, chosen: Array, others: Array) -> Array:
        """The examples of `chosen` where `mask` holds, and those of `others` elsewhere."""

    @abc.abstractmethod
    def join(self, first: Array, second: Array) -> Array:
        """The arrays end to end, along the axis after the batch."""

    @abc.abstractmethod
    def release(self, array: Array) -> Array:
        """`array` in a form that is safe to hand to the user."""

    @abc.abstractmethod
    def same_shape(self, array: Array, like: Array, problem: str, axes: int | None = None) -> Array:
        """`array`, once it is known to have the first `axes` sizes of `like` as its shape."""

    @abc.abstractmethod
    def refuse(self, examples: Array, problem: str, arrays: Sequence[Array]) -> Sequence[Array]:
        """`arrays`, after a check that fails with `problem` if any of `examples` is true.

        Where it cannot fail, those examples' floats become NaN.
        """

    @abc.abstractmethod
    def known(self, array: Array) -> np.ndarray | None:
        """The value of `array`, if it has one yet."""

    def named(self, name: str) -> contextlib.AbstractContextManager[object]:
        """The context in which operations carry `name`."""
        return contextlib.nullcontext()


def without_loss(value: npt.ArrayLike, dtype: npt.DTypeLike) -> np.ndarray:
    """A copy of `value` in `dtype`. Floats may round, but nothing is cut off or wraps around."""
    given, dtype = np.asarray(value), np.dtype(dtype)
    refused = _REFUSED_KINDS.get(dtype.kind, "cSUO")
    if not (given.size and given.dtype.kind in refused):
        with np.errstate(invalid="ignore"):
            converted = given.astype(dtype)
        if dtype.kind not in "iu" or np.array_equal(converted, given):
            return converted
    raise TypeError(f"{given.dtype} values that it cannot hold")
