"""Weight normalisation: a weight as a direction and a learned length for each unit."""

import dataclasses
import functools
from collections.abc import Sequence

import tensorflow as tf

from .._core import roles
from .._core.hints import Getter, Weight
from .._core.request import Request
from .._getters.companions import start_from, type_to_train
from .._getters.weight_getter import WeightGetter
from .matrices import is_matrix, widened


def weight_norm(axis: int | Sequence[int] | None = -1) -> Getter:
    """Makes a getter that scales each output unit's weights to a learned length.

    The module uses `w * w_length / norm(w)`, with one norm and one entry of the variable `w_length`
    for each output unit. Only matrices and kernels are changed.

    The lengths start as the norms of `w`, so the first output is what it would be without the
    getter. The same holds when `w` comes from a `tf.train.Checkpoint` that has no lengths, whether
    you restore it before or after the first call. A unit whose weights are all zero starts with
    length 1.

    Args:
        axis: The axis or axes that count the output units, or None for each weight's own
            `output_axes`. The default is the same as None, except that it takes the last axis of
            the built-in transposed and depthwise convolutions. Pass None for those, to normalise
            their true output units.

    >>> linear = snt.Linear(2, custom_getter=snt.custom_getters.weight_norm())
    >>> _ = linear(tf.ones([1, 3]))
    >>> b, w, length = linear.trainable_variables
    >>> _ = length.assign([1.0, 5.0])
    >>> tf.norm(linear(tf.eye(3)), axis=0).numpy().round(3)
    array([1., 5.], dtype=float32)
    """
    return _WeightNorm(None if axis is None else roles.as_axes(axis, "weight_norm: axis"))


@dataclasses.dataclass(frozen=True, repr=False)
class _WeightNorm(WeightGetter, kind="weight_norm"):
    axis: tuple[int, ...] | None

    def is_deterministic(self) -> bool:
        return True

    def _answer(self, request: Request) -> Weight:
        if not request.may_be_matrix:
            return request.pass_on()
        weight = request.read(self.kind)
        if not is_matrix(weight):
            return weight
        shape, dtype = tf.TensorShape(weight.shape).as_list(), tf.as_dtype(weight.dtype).base_dtype
        axes = request.role.output_axes if self.axis is None else self.axis
        if self.axis == (-1,):
            axes = request.role.column_axes
        if not roles.fit(axes, len(shape)):
            raise ValueError(f"{self!r} does not fit {request.name!r}, of shape {tuple(shape)}.")
        summed, units = roles.split_axes(axes, len(shape))

        name, measure = f"{request.name}_length", functools.partial(_lengths, summed=summed)
        wide = type_to_train(name, dtype)
        start = start_from(request, weight, measure, name, [shape[axis] for axis in units], wide)
        length = request.companion(name, roles.Role("scale"), dtype=wide, **start)
        request.note(self.kind, {"axes": units}, [name])
        broadcast = [size if axis in units else 1 for axis, size in enumerate(shape)]
        with request.name_scope(self.kind):
            direction = widened(weight)
            factor = widened(length) / _lengths(direction, summed)
            return tf.cast(direction * tf.reshape(factor, broadcast), dtype)


def _lengths(weight: Weight, summed: list[int]) -> tf.Tensor:
    """Each unit's length. An all-zero unit gets 1, so it stays zero and still has a gradient."""
    squares = tf.reduce_sum(tf.square(widened(weight)), summed)
    return tf.sqrt(tf.where(tf.equal(squares, 0), tf.ones_like(squares), squares))
