"""What all backends do with the arguments of `create_variable`."""

import operator
from typing import Any

from .._core.hints import DTypeLike, ShapeLike, Size
from .._core.private_tf.tf_functions import hidden_from_autograph
from . import variables
from .arrays import Arrays
from .variables import Variable, VariableAllocation


class Backend:
    """Creates batched variables on one array library."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    @hidden_from_autograph
    def create_variable(
        self,
        name: str,
        alloc: VariableAllocation,
        type_: tuple[DTypeLike, ShapeLike],
        max_stack_depth: int | None,
        batch_size: Size,
    ) -> Variable:
        """A variable of zeros, or an empty one if it is `NULL` or `TEMPORARY`.

        Args:
            name: The name in error messages and in the names of ops.
            alloc: The kind of variable.
            type_: `(dtype, event_shape)` of one example's value.
            max_stack_depth: The most values on a stack, the top included. Only `FULL` uses it.
            batch_size: The number of examples. On TensorFlow it may be a scalar tensor.
        """
        who = f"Batched variable `{name}`"
        if not isinstance(alloc, VariableAllocation):
            raise TypeError(f"{who}: alloc must be a VariableAllocation, but got {alloc!r}.")
        try:
            dtype, sizes = type_
            dtype, sizes = self._arrays.dtype(dtype), list(sizes)
        except (TypeError, ValueError):
            raise TypeError(
                f"{who}: type_ must be (dtype, event_shape), such as (np.float32, [3]), but got "
                f"{type_!r}."
            ) from None
        shape = tuple(at_least(0, size, f"{who}: each size in event_shape") for size in sizes)
        depth = 1
        if alloc is VariableAllocation.FULL:
            depth = at_least(1, max_stack_depth, f"{who}: max_stack_depth")
        spec = variables.Spec(name, self._arrays, dtype, shape, depth)
        return variables.start(spec, alloc, self._batch_size(batch_size, f"{who}: batch_size"))

    def _batch_size(self, size: Size, what: str) -> Size:
        return at_least(0, size, what)


def at_least(least: int, size: Any, what: str) -> int:
    """`size` as an integer."""
    try:
        if (number := operator.index(size)) >= least:
            return number
    except TypeError:
        pass
    raise ValueError(f"{what} must be an integer, {least} or more, but got {size!r}.")
