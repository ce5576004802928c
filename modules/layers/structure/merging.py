"""Merging neighbouring axes into one, and splitting it again."""

import math

import numpy as np
import tensorflow as tf

from ..._core.hints import CustomGetter, Nest, Size, TensorLike
from ...base import AbstractModule
from .. import checks
from ..shapes import known_rank, sizes_of


def is_array(value: object) -> bool:
    """Whether `value` is a tensor, variable or array, as against a flag or another setting."""
    if isinstance(value, tf.Tensor):
        return True
    return tf.is_tensor(value) or (hasattr(type(value), "__array__") and not np.isscalar(value))


def merge_leading(tensor: tf.Tensor, n_dims: int, owner: str) -> tf.Tensor:
    """Merges the first `n_dims` axes of `tensor`, if it has that many."""
    if known_rank(tensor, owner) < n_dims or n_dims == 1:
        return tensor
    sizes = sizes_of(tensor, owner)
    return tf.reshape(tensor, [math.prod(sizes[:n_dims]), *sizes[n_dims:]])


def split_leading(tensor: tf.Tensor, leading: list[Size], owner: str) -> tf.Tensor:
    """Splits the first axis of `tensor` into axes of the sizes `leading`."""
    first, *rest = sizes_of(tensor, owner) or [1]
    if all(isinstance(size, int) for size in (first, *leading)) and first != math.prod(leading):
        raise ValueError(
            f"{owner}: cannot split the first axis of shape {tensor.shape} into {leading}. Its "
            f"size must be {math.prod(leading)}."
        )
    return tf.reshape(tensor, [*leading, *rest])


def merge_leading_dims(array_or_tensor: TensorLike, n_dims: int = 2) -> TensorLike:
    """Merges the first `n_dims` axes into one.

    A tensor with fewer axes keeps its shape, and None or a Python scalar comes back as it is.

    >>> snt.merge_leading_dims(tf.ones([2, 3, 4])).shape
    TensorShape([6, 4])
    """
    if n_dims == 0:
        raise TypeError("merge_leading_dims: n_dims is 0, which leaves nothing to merge.")
    if array_or_tensor is None or np.isscalar(array_or_tensor):
        return array_or_tensor
    return merge_leading(checks.as_tensor(array_or_tensor), n_dims, "merge_leading_dims")


def split_leading_dim(tensor: TensorLike, inputs: TensorLike, n_dims: int = 2) -> tf.Tensor:
    """Undoes `merge_leading_dims`: splits the first axis into the first `n_dims` of `inputs`.

    >>> snt.split_leading_dim(tf.ones([6, 5]), tf.ones([2, 3, 4])).shape
    TensorShape([2, 3, 5])
    """
    leading = sizes_of(checks.as_tensor(inputs), "split_leading_dim")[:n_dims]
    return split_leading(checks.as_tensor(tensor), leading, "split_leading_dim")


class MergeDims(AbstractModule):
    """Merges neighbouring axes of a tensor, or of each tensor in a nested structure.

    Args:
        start: The first axis to merge. A negative one counts from the end.
        size: How many axes to merge, at least 2.

    >>> snt.MergeDims(start=1, size=2)(tf.ones([2, 3, 4, 5])).shape
    TensorShape([2, 12, 5])
    """

    def __init__(
        self, start: int, size: int, name: str = "merge_dims", custom_getter: CustomGetter = None
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if size < 2:
            raise ValueError(f"{self.scope_name}: size must be 2 or more, but got {size!r}.")
        self._start = start
        self._size = size

    def _build(self, inputs: Nest) -> Nest:
        """Returns `inputs` with the axes merged."""
        return tf.nest.map_structure(self._merge, inputs)

    def _merge(self, tensor: TensorLike) -> tf.Tensor:
        tensor = checks.as_tensor(tensor)
        sizes = sizes_of(tensor, self.scope_name)
        start = self._start + len(sizes) if self._start < 0 else self._start
        stop = start + self._size
        if start < 0 or stop > len(sizes):
            raise ValueError(
                f"{self.scope_name}: an input of shape {tensor.shape} does not have {self._size} "
                f"axes from axis {self._start} on."
            )
        return tf.reshape(tensor, [*sizes[:start], math.prod(sizes[start:stop]), *sizes[stop:]])
