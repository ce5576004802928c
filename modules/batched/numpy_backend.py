"""Batched variables on NumPy."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from .._core.hints import DTypeLike, Size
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
    def dtype(self, dtype: DTypeLike) -> np.dtype:
        return np.dtype(getattr(dtype, "as_numpy_dtype", dtype))

    def zeros(self, batch_size: Size, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
        return np.zeros((batch_size, *shape), dtype)

    def convert(self, value: npt.ArrayLike, dtype: np.dtype) -> np.ndarray:
        return without_loss(value, dtype)

    def spread(self, scalar: np.ndarray | bool, like: np.ndarray) -> np.ndarray:
        return np.broadcast_to(scalar, like.shape)

    def select(self, mask: np.ndarray, chosen: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.where(mask.reshape(mask.shape + (1,) * (others.ndim - 1)), chosen, others)

    def join(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.concatenate([first, second], axis=1)

    def release(self, array: np.ndarray) -> np.ndarray:
        return np.array(array)

    def same_shape(
        self, array: np.ndarray, like: np.ndarray, problem: str, axes: int | None = None
    ) -> np.ndarray:
        if array.shape != like.shape[:axes]:
            raise ValueError(f"{problem}: shape {like.shape[:axes]}, not {array.shape}.")
        return array

    def refuse(
        self, examples: np.ndarray, problem: str, arrays: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        if examples.any():
            raise ValueError(f"{problem}. Examples: {np.flatnonzero(examples)}")
        return arrays

    def known(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(array)
