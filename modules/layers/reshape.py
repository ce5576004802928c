"""Modules that reshape each example of a batch."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from .._core.hints import CustomGetter
from ..base import AbstractModule, Transposable
from . import checks, last_call


class BatchReshape(AbstractModule, Transposable):
    """Reshapes all but the leading axes, whose sizes may be unknown.

    Args:
        shape: The new shape of the trailing axes, in which one size may be -1 for "the rest";
            or a function that gives it at each call.
        preserve_dims: How many leading axes stay as they are.

    >>> snt.BatchReshape([2, -1])(tf.ones([5, 6])).shape
    TensorShape([5, 2, 3])
    """

    def __init__(
        self,
        shape: Iterable[int] | Callable[[], Iterable[int]],
        preserve_dims: int = 1,
        name: str | None = "batch_reshape",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if preserve_dims < 1:
            raise ValueError(
                f"{self.scope_name} must preserve at least the batch axis, but was told to "
                f"preserve {preserve_dims} axes."
            )
        if not callable(shape) and not isinstance(shape, Iterable):
            raise TypeError(f"{self.scope_name}: shape must be a list of sizes, but got {shape!r}.")
        self._shape = shape if callable(shape) else tuple(shape)
        self._preserve_dims = preserve_dims
        self._input_shape: list[int] = []

    def _build(self, inputs: tf.Tensor) -> tf.Tensor:
        """Maps `leading axes + input_shape` to `leading axes + shape`."""
        inputs = checks.as_tensor(inputs)
        kept, rank = self._preserve_dims, inputs.shape.rank
        sizes = [] if rank is None else inputs.shape.as_list()
        leading, trailing = sizes[:kept], sizes[kept:]
        if trailing == [None] and self._wanted_shape() == [-1]:  # It is flat already.
            last_call.keep(self, "_input_shape", [-1])
            return inputs
        if len(leading) < kept or None in trailing:
            raise ValueError(
                f"{self.scope_name} needs an input with at least {kept} axes, and known sizes for "
                f"those after them, but got shape {inputs.shape}. tf.ensure_shape declares sizes."
            )
        target = self._resolved_shape(trailing)
        last_call.keep(self, "_input_shape", trailing)
        if target == trailing:
            return inputs
        if None not in leading:
            return tf.reshape(inputs, leading + target)
        outputs = tf.reshape(inputs, [*tf.unstack(tf.shape(inputs)[:kept]), *target])
        outputs.set_shape(leading + target)
        return outputs

    def _wanted_shape(self) -> list[int]:
        return list(self._shape() if callable(self._shape) else self._shape)

    def _resolved_shape(self, trailing: list[int]) -> list[int]:
        wanted = self._wanted_shape()
        known = [checks.as_size(size, "each size in shape", self) for size in wanted if size != -1]
        have, fixed = math.prod(trailing), math.prod(known)
        target = [have // max(fixed, 1) if size == -1 else int(size) for size in wanted]
        if len(wanted) - len(known) > 1 or math.prod(target) != have:
            raise ValueError(
                f"{self.scope_name} cannot reshape examples of shape {trailing} to {wanted}. The "
                f"sizes must multiply to {have}, and at most one of them may be -1."
            )
        return target

    @property
    def input_shape(self) -> list[int]:
        """The shape of the last input, without the leading axes."""
        self._ensure_is_connected()
        return last_call.read(self, "_input_shape")

    def transpose(self, name: str | None = None) -> "BatchReshape":
        """The module that reshapes this one's outputs back."""
        shape: Any = functools.partial(getattr, self, "input_shape")
        name = name or f"{self.module_name}_transpose"
        return self._variant_of(BatchReshape)(shape, self._preserve_dims, name)


class BatchFlatten(BatchReshape):
    """Merges all axes after the first `preserve_dims` into one.

    >>> snt.BatchFlatten()(tf.ones([5, 4, 3])).shape
    TensorShape([5, 12])
    """

    def __init__(
        self,
        preserve_dims: int = 1,
        name: str | None = "batch_flatten",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__([-1], preserve_dims, name, custom_getter=custom_getter)


class FlattenTrailingDimensions(BatchReshape):
    """Merges the axes from `dim_from` on into one.

    >>> snt.FlattenTrailingDimensions(2)(tf.ones([5, 4, 3, 2])).shape
    TensorShape([5, 4, 6])
    """

    def __init__(
        self, dim_from: int, name: str | None = "batch_dim_from", custom_getter: CustomGetter = None
    ) -> None:
        super().__init__([-1], dim_from, name, custom_getter=custom_getter)
