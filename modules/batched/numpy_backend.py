"""Batched variables on NumPy."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Arrays, without_loss
from .backend import Backend


class NumpyBackend(Backend):
    """Creates batched variables that hold NumPy arrays. Overflow and underflow are `ValueError`s.

    >>> register = snt.batched.VariableAllocation.REGISTER
    >>> x = snt.batched.NumpyBackend().create_variable("x", register, (np.float64, []), 1, 3)
    >>> x.update([1.0, 2.0, 3.0], [True, False, True]).read()
    array([1., 0., 3.])
    """

    def __init__(self) -> None:
        super().__init__(_NumpyArrays())


@dataclasses.dataclass(frozen=True)
class _NumpyArrays(Arrays):
    def dtype(self, dtype: Any) -> np.dtype:
        return np.dtype(getattr(dtype, "as_numpy_dtype", dtype))

    def zeros(self, batch_size: Any, shape: Sequence[int], dtype: Any) -> np.ndarray:
        return np.zeros((batch_size, *shape), dtype)

    def convert(self, value: Any, dtype: Any) -> np.ndarray:
        return without_loss(value, dtype)

    def spread(self, scalar: Any, like: Any) -> np.ndarray:
        return np.broadcast_to(scalar, like.shape)

    def select(self, mask: Any, chosen: Any, others: Any) -> np.ndarray:
        return np.where(mask.reshape(mask.shape + (1,) * (others.ndim - 1)), chosen, others)

    def join(self, first: Any, second: Any) -> np.ndarray:
        return np.concatenate([first, second], axis=1)

    def release(self, array: Any) -> np.ndarray:
        return np.array(array)

    def same_shape(self, array: Any, like: Any, problem: str, axes: int | None = None) -> Any:
        if array.shape != like.shape[:axes]:
            raise ValueError(f"{problem}: shape {like.shape[:axes]}, not {array.shape}.")
        return array

    def refuse(self, examples: Any, problem: str, arrays: Sequence[Any]) -> Sequence[Any]:
        if examples.any():
            raise ValueError(f"{problem}. Examples: {np.flatnonzero(examples)}")
        return arrays

    def known(self, array: Any) -> np.ndarray:
        return np.asarray(array)
