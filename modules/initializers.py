"""The default initializers, and one that reads a checkpoint.

The defaults are plain functions because layers name them on every call, and TensorFlow's
initializer objects take longer to construct than a small layer takes to run.
"""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any, Protocol

import six
import tensorflow as tf

from ._core import naming
from ._core.hints import DTypeLike, Initializer, ShapeLike


class PartitionInfo(Protocol):
    """What TensorFlow tells an initializer that fills one part of a partitioned variable."""

    full_shape: Sequence[int]
    var_offset: Sequence[int]


def zeros(
    shape: Sequence[int], dtype: DTypeLike = tf.float32, partition_info: PartitionInfo | None = None
) -> tf.Tensor:
    """All zeros."""
    return tf.zeros(shape, dtype)


def ones(
    shape: Sequence[int], dtype: DTypeLike = tf.float32, partition_info: PartitionInfo | None = None
) -> tf.Tensor:
    """All ones."""
    return tf.ones(shape, dtype)


def truncated_normal(stddev: float) -> Initializer:
    """Normal values around zero, drawn again where they pass two standard deviations."""

    def initialize(
        shape: ShapeLike, dtype: DTypeLike = tf.float32, partition_info: PartitionInfo | None = None
    ) -> tf.Tensor:
        if not tf.as_dtype(dtype).is_floating:
            raise ValueError(
                f"Random weights need a floating-point type, but got {tf.as_dtype(dtype).name}. "
                "Cast the input, as in tf.cast(inputs, tf.float32), or pass an initializer."
            )
        return tf.random.truncated_normal(shape, stddev=stddev, dtype=dtype)

    return initialize


@functools.lru_cache(maxsize=1024)
def fan_in_normal(fan_in: int) -> Initializer:
    """A truncated normal with standard deviation `1 / sqrt(fan_in)`."""
    return truncated_normal(1 / math.sqrt(max(fan_in, 1)))


class restore_initializer:
    """Initializes a variable, or one part of it, with a tensor from a checkpoint.

    Args:
        filename: The checkpoint's prefix.
        var_name: The tensor's name, below `scope`.
        scope: A scope or its name; `""` is the root. By default, the scope in which the variable
            is being made.
    """

    def __init__(
        self,
        filename: str | os.PathLike[str] | tf.Tensor,
        var_name: str,
        scope: tf.compat.v1.VariableScope | str | None = None,
    ) -> None:
        self._filename = os.fspath(filename) if isinstance(filename, os.PathLike) else filename
        self._var_name = six.ensure_str(var_name)  # Keys read from a checkpoint may be bytes.
        self._scope = scope

    def __call__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike | None = None,
        partition_info: PartitionInfo | None = None,
    ) -> tf.Tensor:
        """Reads the tensor."""
        scope = tf.compat.v1.get_variable_scope() if self._scope is None else self._scope
        key = naming.join(getattr(scope, "name", scope), self._var_name)
        part = ""
        if partition_info is not None:
            extents = zip(partition_info.var_offset, shape, strict=True)
            slices = ":".join(f"{start},{size}" for start, size in extents)
            part = " ".join([*map(str, partition_info.full_shape), slices])
        (value,) = tf.raw_ops.RestoreV2(
            prefix=self._filename,
            tensor_names=[key],
            shape_and_slices=[part],
            dtypes=[dtype or tf.float32],
        )
        return tf.ensure_shape(value, shape)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {"filename": self._filename, "var_name": self._var_name, "scope": self._scope}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "restore_initializer":
        """The initializer that `get_config` describes."""
        return cls(**config)
