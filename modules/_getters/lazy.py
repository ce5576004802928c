"""Weights that are only computed in full if an op needs that: products and look-ups need not."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .._core.hints import Argument, DTypeLike, ShapeLike, TensorLike, Weight
from .._core.private_tf import tf_dispatch, tf_graphs


class LazyWeight(tf_dispatch.TensorLike):
    """Acts as the tensor that `dense` gives. A subclass may know better ways to use a matrix."""

    __array_priority__ = 100  # So that `array @ weight` comes here.
    __hash__ = object.__hash__

    def __init__(self, shape: ShapeLike, dtype: DTypeLike) -> None:
        self._shape, self._dtype = tf.TensorShape(shape), tf.as_dtype(dtype).base_dtype
        self.place = tf_graphs.start_of_call()[0] if not tf.executing_eagerly() else _EAGER
        _register()

    def dense(self) -> tf.Tensor:
        """The whole weight."""
        raise NotImplementedError

    def parts(self) -> list[Weight]:
        """What it is computed from."""
        raise NotImplementedError

    def product(self, inputs: tf.Tensor, transposed: bool) -> tf.Tensor:
        """`inputs` times the matrix, or its transpose."""
        return tf.matmul(inputs, self.dense(), transpose_b=transposed)

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        """Some rows of the matrix."""
        return tf.gather(self.dense(), ids)

    def cast(self, dtype: tf.DType) -> Weight:
        """The weight in another type."""
        return tf.cast(self.dense(), dtype)

    def for_many_uses(self) -> Weight:
        """The same weight, with the work done now that each use would repeat."""
        return self.dense()

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        return tf.convert_to_tensor(self.dense(), dtype)

    def _as_graph_element(self) -> tf.Tensor:
        """What a session fetches."""
        return self.dense()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.dense(), dtype)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return tf.convert_to_tensor, (self.dense(),)

    def __repr__(self) -> str:
        return f"<lazy weight of shape {self.shape} and type {self.dtype.name}>"

    def __rmatmul__(self, inputs: TensorLike) -> tf.Tensor:
        return tf.matmul(inputs, self)

    def get_shape(self) -> tf.TensorShape:
        """`shape`, as a tensor has it too."""
        return self.shape

    @property
    def shape(self) -> tf.TensorShape:
        """That of the whole weight."""
        return self._shape

    @property
    def dtype(self) -> tf.DType:
        """That of the whole weight."""
        return self._dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)


_EAGER = tf_graphs.Place(None)


def _of_dense(name: str) -> Callable[..., Any]:
    return lambda weight, *args, **kwargs: getattr(weight.dense(), name)(*args, **kwargs)


def _property_of_dense(name: str) -> property:
    return property(lambda weight: getattr(weight.dense(), name))


for _name in "add sub mul truediv floordiv mod pow".split():  # noqa: SIM905
    setattr(LazyWeight, f"__{_name}__", _of_dense(f"__{_name}__"))
    setattr(LazyWeight, f"__r{_name}__", _of_dense(f"__r{_name}__"))
for _name in "matmul neg abs lt le gt ge eq ne getitem iter".split():  # noqa: SIM905
    setattr(LazyWeight, f"__{_name}__", _of_dense(f"__{_name}__"))
for _name in "numpy", "eval", "set_shape":
    setattr(LazyWeight, _name, _of_dense(_name))
for _name in "device", "name", "op":
    setattr(LazyWeight, _name, _property_of_dense(_name))


def _matmul(a: TensorLike, b: LazyWeight, transpose_b: bool = False, **others: Argument) -> Any:
    if others or b.ndim != 2 or isinstance(a, tf.RaggedTensor):
        return NotImplemented
    return b.product(tf.convert_to_tensor(a, dtype_hint=b.dtype), transpose_b)


def _tensordot(a: TensorLike, b: LazyWeight, axes: Argument) -> Any:
    inputs = tf.convert_to_tensor(a, dtype_hint=b.dtype)
    rank = inputs.shape.rank or 0
    if rank < 2 or b.ndim != 2 or tf.is_tensor(axes):
        return NotImplemented
    pair = [-1, 0] if np.ndim(axes) == 0 and axes == 1 else np.ravel(axes).tolist()
    if len(pair) != 2 or pair[0] not in (-1, rank - 1) or pair[1] not in (0, 1, -1, -2):
        return NotImplemented
    return b.product(inputs, transposed=bool(pair[1] % 2))


def _gather(params: LazyWeight, indices: TensorLike, axis: Argument = 0, **others: Argument) -> Any:
    if others or params.ndim != 2 or not isinstance(axis, int) or axis != 0:
        return NotImplemented
    if isinstance(indices, tf.RaggedTensor):
        return tf.ragged.map_flat_values(params.rows, indices)
    return params.rows(tf.convert_to_tensor(indices))


def _look_up(params: LazyWeight, ids: TensorLike, **others: Argument) -> Any:
    return _gather(params, ids, **others)


@functools.cache
def _register() -> None:
    """Teaches TensorFlow's ops the short ways, once there is a lazy weight."""
    tf_dispatch.handle(tf.linalg.matmul, "b", LazyWeight, _matmul)
    tf_dispatch.handle(tf.tensordot, "b", LazyWeight, _tensordot)
    for api in tf.gather, tf.compat.v1.gather:
        tf_dispatch.handle(api, "params", LazyWeight, _gather)
    for api in tf.nn.embedding_lookup, tf.compat.v1.nn.embedding_lookup:
        tf_dispatch.handle(api, "params", LazyWeight, _look_up)
