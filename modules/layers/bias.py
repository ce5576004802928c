"""A learned bias on its own."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from .. import errors, initializers
from .._core.hints import CustomGetter, Scalar, StaticShape, TensorLike, Weight
from .._core.private_tf import tf_ops
from ..base import Transposable
from . import checks
from .shapes import known_rank
from .tied_weights import WeightAttribute
from .weighted import ByKey, WeightedModule

Shape = Sequence[int | None]


def calculate_bias_shape(input_shape: Shape, bias_dims: Iterable[int] | None) -> StaticShape:
    """The shortest shape that broadcasts to `input_shape` and has its sizes at `bias_dims`."""
    rank = len(input_shape)
    axes = set(range(1, rank)) if bias_dims is None else {dim % rank for dim in bias_dims}
    if 0 in axes:
        raise ValueError(
            f"bias_dims is {bias_dims}, which includes the batch axis of an input of shape "
            f"{input_shape}. Choose among the axes 1 to {rank - 1}."
        )
    first = min(axes, default=rank)
    return tuple(input_shape[axis] if axis in axes else 1 for axis in range(first, rank))


class AddBias(WeightedModule, Transposable):
    """Adds a learned bias `b`, by default zeros.

    Args:
        output_shape: The shape that inputs must have, apart from the batch size; or a function
            that gives it. By default any.
        bias_dims: The axes along which the bias varies. By default that is all but the first;
            `[-1]` gives one value for each channel, and `[]` a scalar.

    >>> bias = snt.AddBias(bias_dims=[1])
    >>> bias(tf.ones([2, 3, 4])).shape, bias.b.shape
    (TensorShape([2, 3, 4]), TensorShape([3, 1]))
    """

    POSSIBLE_INITIALIZER_KEYS = frozenset({"b"})

    _b = WeightAttribute("b")
    _sizes: tuple[int, ...] | None = None  # Of the bias.

    def __init__(
        self,
        output_shape: Shape | Callable[[], Shape | None] | None = None,
        bias_dims: Iterable[int] | None = None,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        name: str = "add",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            name=name,
            custom_getter=custom_getter,
        )
        if bias_dims is not None and not isinstance(bias_dims, Iterable):
            raise TypeError(f"{self.scope_name}: bias_dims must be a list, but got {bias_dims!r}.")
        self._output_shape = output_shape
        self._bias_dims = None if bias_dims is None else list(bias_dims)
        self._input_shape: StaticShape | None = None

    def _build(self, inputs: TensorLike, multiplier: Scalar = 1) -> tf.Tensor:
        """Returns `inputs + multiplier * b`. A multiplier of -1 takes the bias off again."""
        inputs = checks.as_tensor(inputs)
        shape = tf_ops.static_shape(inputs)
        sizes = self._sizes
        if shape is None or shape != self._input_shape or sizes is None:
            sizes = self._bias_shape(self._checked_shape(inputs))
        elif self._output_shape is not None:  # A function may give another one by now.
            self._checked_shape(inputs)
        b = self._weight("b", "bias", sizes, inputs.dtype.base_dtype, initializers.zeros)
        is_one = isinstance(multiplier, int) and multiplier == 1
        outputs = tf_ops.add(inputs, b if is_one else checks.as_tensor(b) * multiplier)
        self._sizes, self._input_shape = sizes, shape
        return outputs

    def _checked_shape(self, inputs: tf.Tensor) -> StaticShape:
        owner, shape = self.scope_name, inputs.shape
        if known_rank(inputs, owner) < 2:
            raise errors.IncompatibleShapeError(
                f"{owner}: the input must have rank 2 or more, but has shape {shape}. Add a batch "
                "axis, as in inputs[None]."
            )
        if self._output_shape is not None:
            wanted = self._output_shape() if callable(self._output_shape) else self._output_shape
            if wanted is None:
                raise errors.ParentNotBuiltError(
                    f"{owner} takes its shape from a module that has not been called yet. Call "
                    "that one first."
                )
            if not shape[1:].is_compatible_with(wanted[1:]):
                raise errors.IncompatibleShapeError(
                    f"{owner}: the input has shape {shape}, but output_shape is {wanted}."
                )
        return tuple(shape.as_list())

    def _bias_shape(self, shape: StaticShape) -> tuple[Any, ...]:
        owner, before = self.scope_name, self._input_shape
        rank = len(shape)
        if not self._is_lenient and not all(-rank <= dim < rank for dim in self._bias_dims or ()):
            raise ValueError(
                f"{owner}: bias_dims is {self._bias_dims}, but an input of shape {shape} has only "
                f"the axes 1 to {rank - 1} after the batch. List axes, not sizes."
            )
        try:
            sizes = calculate_bias_shape(shape, self._bias_dims)
        except ValueError as error:
            raise ValueError(f"{owner}: {error}") from None
        if before and (
            len(before) != len(shape) or sizes != calculate_bias_shape(before, self._bias_dims)
        ):
            raise errors.IncompatibleShapeError(
                f"{owner} has a bias for inputs of shape {before}, but got {shape}. Use another "
                "AddBias for another shape."
            )
        if None in sizes:
            raise ValueError(
                f"{owner}: the bias would vary along an axis of unknown size in shape {shape}. "
                "Give the size with tf.ensure_shape, or leave the axis out of bias_dims."
            )
        return sizes

    @property
    def b(self) -> Weight:
        """The bias, as the getters give it."""
        return self._present_weight("b")

    @property
    def input_shape(self) -> StaticShape | None:
        """The shape of the last input."""
        self._ensure_is_connected()
        return self._input_shape

    def transpose(self, name: str | None = None) -> "AddBias":
        """A module with its own bias, for inputs of the shape that this one gets."""
        return self._variant_of(AddBias)(
            self._input_shape_if_known,
            self._bias_dims,
            name=name or f"{self.module_name}_transpose",
            custom_getter=self._custom_getter,
            **self._weight_options(),
        )

    def _input_shape_if_known(self) -> Shape | None:
        return self._input_shape
