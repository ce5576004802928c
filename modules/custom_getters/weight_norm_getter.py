"""Weight normalisation: a weight as a direction and a learned length for each unit."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .. import initializers
from .._core import _tf_internals
from .._core.frames import Getter
from .reading import Request, RequestGetter, is_matrix, stored_entry, widened


def weight_norm(axis: int | Sequence[int] = -1) -> Getter:
    """Makes a getter that scales each output unit's weights to a learned length.

    The lengths of `w` are the variable `w_length`. They start as those of `w` itself, so the first
    output is what it would be without the getter. Only matrices and kernels are changed.

    Args:
        axis: The axis or axes that count the output units. For a transposed convolution that is
            `-2`, and for a depthwise one `(-2, -1)`.

    >>> linear = snt.Linear(2, custom_getter=snt.custom_getters.weight_norm())
    >>> _ = linear(tf.ones([1, 3]))
    >>> b, w, length = linear.trainable_variables
    >>> _ = length.assign([1.0, 5.0])
    >>> tf.norm(linear(tf.eye(3)), axis=0).numpy().round(3)
    array([1., 5.], dtype=float32)
    """
    try:
        axes = tuple(map(operator.index, axis if isinstance(axis, Sequence) else [axis]))
    except TypeError:
        raise TypeError(f"weight_norm: axis must be one or more integers, got {axis!r}.") from None
    return _WeightNorm(axes)


@dataclasses.dataclass(frozen=True, repr=False)
class _WeightNorm(RequestGetter):
    effect = "weight_norm"
    axis: tuple[int, ...]

    def answer(self, request: Request) -> Any:
        if not request.may_be_matrix:
            return request.pass_on()
        weight = request.read(self.effect)
        if not is_matrix(weight):
            return weight
        shape, dtype = tf.TensorShape(weight.shape).as_list(), tf.as_dtype(weight.dtype).base_dtype
        if not all(-len(shape) <= axis < len(shape) for axis in self.axis):
            raise ValueError(f"{self!r} does not fit {request.name!r}, of shape {tuple(shape)}.")
        units = sorted({axis % len(shape) for axis in self.axis})
        summed = [axis for axis in range(len(shape)) if axis not in units]

        length = request.companion(
            f"{request.name}_length",
            dtype=dtype,
            **_first_lengths(request, weight, summed, [shape[axis] for axis in units]),
        )
        broadcast = [size if axis in units else 1 for axis, size in enumerate(shape)]
        with request.name_scope(self.effect):
            direction = widened(weight)
            factor = widened(length) / _lengths(direction, summed)
            return tf.cast(direction * tf.reshape(factor, broadcast), dtype)


def _lengths(weight: Any, summed: list[int]) -> tf.Tensor:
    """A unit of zeros counts as 1 long: it stays zeros, and still gets a gradient."""
    squares = tf.reduce_sum(tf.square(widened(weight)), summed)
    return tf.sqrt(tf.where(tf.equal(squares, 0), tf.ones_like(squares), squares))


def _first_lengths(
    request: Request, weight: Any, summed: list[int], shape: list[int]
) -> dict[str, Any]:
    """The shape and initializer with which the lengths start as those of the stored weight."""
    entry = stored_entry(request.name)
    start = initializers.for_new_variable(request.start)
    if tf.is_symbolic_tensor(start) and start.graph.building_function:
        source = start  # The variable has no value until `tf.function` has lifted this out.
    elif entry is None and tf.is_tensor(weight) and not isinstance(weight, tf.Variable):
        source = weight
    else:
        stored = weight if entry is None else entry.value

        def initialize(shape: Any, dtype: tf.DType) -> tf.Tensor:
            return tf.cast(_lengths(_first_value(stored), summed), dtype)

        return {"shape": shape, "initializer": initialize}
    return {"shape": None, "initializer": tf.cast(_lengths(source, summed), weight.dtype)}


def _first_value(stored: Any) -> tf.Tensor:
    """The value of a variable, or in a graph the one that it is about to be initialized to."""
    if tf.executing_eagerly():
        return tf.convert_to_tensor(stored)
    if isinstance(stored, tf.Variable):
        if stored.dtype != stored.dtype.base_dtype:  # A branch would read a reference too early.
            return stored.initial_value
        is_set = tf.compat.v1.is_variable_initialized(stored)
        return tf.cond(is_set, stored.read_value, lambda: stored.initial_value)
    parts = list(stored)
    _, last = _tf_internals.slice_of(parts[-1])
    axis = next((axis for axis, extent in enumerate(last) if extent.start), 0)
    return tf.concat([_first_value(part) for part in parts], axis)
