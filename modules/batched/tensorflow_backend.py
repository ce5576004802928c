"""Batched variables on TensorFlow."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._core import runtime_checks
from .._core.hints import DTypeLike, Size, TensorLike
from .arrays import Arrays, without_loss
from .backend import Backend

_NOT_IN_OP_NAMES = re.compile(r"[^A-Za-z0-9_.\-/]")


class TensorFlowBackend(Backend):
    """Creates batched variables that hold tensors, and that gradients pass through.

    Code that XLA has compiled cannot raise errors. There, an example whose stack has overflowed or
    underflowed reads NaN from then on, and the other examples are unharmed. **Integers and booleans
    have no NaN**, so such a stack gives wrong values under XLA. To get the error, return the
    variable from the compiled function and `read()` it outside.

    Args:
        safety_checks: Whether overflow, underflow and other mistakes that only show when the ops
            run raise `tf.errors.InvalidArgumentError`. Without the checks, an example that
            overflows loses its oldest value, and one that underflows reads stale values.

    >>> full = snt.batched.VariableAllocation.FULL
    >>> x = snt.batched.TensorFlowBackend().create_variable("x", full, (tf.float32, []), 4, 2)
    >>> x.push([True, True]).update([1.0, 2.0], [True, True]).pop([False, True]).read().numpy()
    array([1., 0.], dtype=float32)
    """

    def __init__(self, safety_checks: bool = True) -> None:
        super().__init__(_Tensors(bool(safety_checks)))

    def _batch_size(self, size: Any, what: str) -> Size:
        if not tf.is_tensor(size):
            return super()._batch_size(size, what)
        if not size.dtype.is_integer or size.shape.rank not in (0, None):
            raise ValueError(f"{what} must be an integer scalar, but got {size!r}.")
        known = tf.get_static_value(size)
        return tf.cast(size, tf.int32) if known is None else super()._batch_size(known, what)


@dataclasses.dataclass(frozen=True)
class _Tensors(Arrays):
    safety_checks: bool

    def dtype(self, dtype: DTypeLike) -> tf.DType:
        return tf.as_dtype(dtype)

    def zeros(self, batch_size: Size, shape: Sequence[int], dtype: tf.DType) -> tf.Tensor:
        return tf.zeros([batch_size, *shape], dtype)

    def convert(self, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
        if not any(map(tf.is_tensor, tf.nest.flatten(value))):
            return tf.constant(without_loss(value, dtype.as_numpy_dtype), dtype)
        tensor = tf.convert_to_tensor(value, dtype_hint=dtype)
        if tensor.dtype.base_dtype != dtype:
            raise TypeError(f"a tensor of type {tensor.dtype.name}")
        return tensor

    def spread(self, scalar: tf.Tensor | bool, like: tf.Tensor) -> tf.Tensor:
        sizes = like.shape if like.shape.is_fully_defined() else tf.shape(like)
        return _shaped(tf.fill(sizes, scalar), like.shape)

    def select(self, mask: tf.Tensor, chosen: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
        # This `where` picks whole examples, and never broadcasts a mask of the wrong length.
        return _shaped(tf.compat.v1.where(mask, chosen, others), others.shape)

    def join(self, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        return tf.concat([first, second], axis=1)

    def release(self, array: tf.Tensor) -> tf.Tensor:
        return tf.identity(array)

    def same_shape(
        self, array: tf.Tensor, like: tf.Tensor, problem: str, axes: int | None = None
    ) -> tf.Tensor:
        shape = like.shape[:axes]
        if not shape.is_compatible_with(array.shape):
            raise ValueError(f"{problem}: shape {shape}, not {array.shape}.")
        if self.safety_checks and not (shape.is_fully_defined() and array.shape.is_fully_defined()):
            array = _shaped(array, tf.TensorShape([None] * shape.rank))
            wanted, given = tf.shape(like)[:axes], tf.shape(array)
            equal = tf.reduce_all(tf.equal(wanted, given))
            array = runtime_checks.checked(array, equal, f"{problem}: shape", wanted, "not", given)
        return _shaped(array, shape)

    def refuse(
        self, examples: tf.Tensor, problem: str, arrays: Sequence[tf.Tensor]
    ) -> Sequence[tf.Tensor]:
        if not self.safety_checks:
            return arrays
        is_valid, message = ~examples, (f"{problem}. Examples:", tf.where(examples)[:, 0])
        return [runtime_checks.checked(each, is_valid, *message) for each in arrays]

    def known(self, array: tf.Tensor) -> np.ndarray | None:
        return tf.get_static_value(array)

    def named(self, name: str) -> contextlib.AbstractContextManager[object]:
        return tf.name_scope(_NOT_IN_OP_NAMES.sub("_", name).lstrip("_-/") or "batched")


def _shaped(tensor: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """`tensor`, known to have `shape`: a loop variable may not lose any of its static shape."""
    return tensor if tensor.shape.is_subtype_of(shape) else tf.ensure_shape(tensor, shape)
