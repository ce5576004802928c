"""Names for the kinds of value that TensorFlow has no one type for."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

TensorLike: TypeAlias = Any  # What `tf.convert_to_tensor` takes: a tensor, array, list or number.
Nest: TypeAlias = Any  # Lists, tuples and dicts to any depth, as `tf.nest` walks them.
Argument: TypeAlias = Any  # An argument that is passed on, unread, to a user's module or getter.

Scalar: TypeAlias = float | tf.Tensor
Flag: TypeAlias = bool | tf.Tensor
Size: TypeAlias = int | tf.Tensor  # A tensor where the size is only known at run time.
StaticShape: TypeAlias = tuple[int | None, ...]  # None for each size that is not known yet.
ShapeLike: TypeAlias = tf.TensorShape | Sequence[int]
DTypeLike: TypeAlias = tf.DType | type | str
Reuse: TypeAlias = bool | enum.Enum | None  # The enum is that of `AUTO_REUSE`.

Weight: TypeAlias = tf.Variable | tf.Tensor  # A variable, or what the getters made of it.
Initializer: TypeAlias = Callable[..., tf.Tensor]  # Takes a shape and a dtype.
Regularizer: TypeAlias = Callable[[Weight], tf.Tensor | None]
Partitioner: TypeAlias = Callable[..., Sequence[int]]  # Takes a shape and a dtype.
Getter: TypeAlias = Callable[..., Weight]  # Takes the next getter, then `get_variable`'s arguments.
CustomGetter: TypeAlias = Getter | Mapping[Any, Getter] | None  # See `selection.Key`.
Layer: TypeAlias = Callable[..., Nest]  # A module, or a function that can stand for one.
