"""The few array operations that batched variables ask of a backend."""

import abc
import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

# By NumPy's kind of the target. Real numbers, the default, take neither complex ones nor text.
_REFUSED_KINDS = {"b": "iufcSUO", "c": "SUO", "S": "", "U": "", "O": ""}


class Arrays(abc.ABC):
    """An array library. Its arrays also slice, add and compare with Python's operators."""

    @abc.abstractmethod
    def dtype(self, dtype: Any) -> Any:
        """The library's own form of a type."""

    @abc.abstractmethod
    def zeros(self, batch_size: Any, shape: Sequence[int], dtype: Any) -> Any:
        """Zeros of shape `[batch_size, *shape]`."""

    @abc.abstractmethod
    def convert(self, value: Any, dtype: Any) -> Any:
        """`value` as an array that the caller cannot change. Raises `TypeError` for a lossy one."""

    @abc.abstractmethod
    def spread(self, scalar: Any, like: Any) -> Any:
        """`scalar` repeated to the shape of `like`."""

    @abc.abstractmethod
    def select(self, mask: Any, chosen: Any, others: Any) -> Any:
        """The examples of `chosen` where `mask` holds, and those of `others` elsewhere."""

    @abc.abstractmethod
    def join(self, first: Any, second: Any) -> Any:
        """The arrays end to end, along the axis after the batch."""

    @abc.abstractmethod
    def release(self, array: Any) -> Any:
        """`array` in a form that is safe to hand to the user."""

    @abc.abstractmethod
    def same_shape(self, array: Any, like: Any, problem: str, axes: int | None = None) -> Any:
        """`array`, once it is known to have the first `axes` sizes of `like` as its shape."""

    @abc.abstractmethod
    def refuse(self, examples: Any, problem: str, arrays: Sequence[Any]) -> Sequence[Any]:
        """`arrays`, which cannot be computed if any of the booleans in `examples` holds."""

    @abc.abstractmethod
    def known(self, array: Any) -> np.ndarray | None:
        """The value of `array`, if it has one yet."""

    def named(self, name: str) -> contextlib.AbstractContextManager[Any]:
        """The context in which operations carry `name`."""
        return contextlib.nullcontext()


def without_loss(value: Any, dtype: Any) -> np.ndarray:
    """A copy of `value` in `dtype`. Floats may round, but nothing is cut off or wraps around."""
    given, dtype = np.asarray(value), np.dtype(dtype)
    refused = _REFUSED_KINDS.get(dtype.kind, "cSUO")
    if not (given.size and given.dtype.kind in refused):
        with np.errstate(invalid="ignore"):
            converted = given.astype(dtype)
        if dtype.kind not in "iu" or np.array_equal(converted, given):
            return converted
    raise TypeError(f"{given.dtype} values that it cannot hold")
