"""The fully connected layer."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .. import errors, initializers
from .._core import meshes, naming
from .._core.hints import CustomGetter, Weight
from .._core.placement import Spec
from .._core.private_tf import tf_graphs, tf_ops
from ..base import Transposable
from . import checks
from .shapes import sizes_of
from .tied_weights import WeightAttribute
from .weighted import ByKey, WeightedModule

_LARGE = 1 << 16  # With fewer weights, a product is too short to share between threads.


class Linear(WeightedModule, Transposable):
    """Computes `inputs @ w + b`.

    The weights are `w`, by default a truncated normal with standard deviation
    `1 / sqrt(input size)`, and `b`, by default zeros.

    Args:
        output_size: The size of the output, or a function that gives it at the first call.
        use_bias: Whether there is a `b`.
        allow_many_batch_dims: Whether inputs may have more than one axis before the last.

    >>> linear = snt.Linear(4)
    >>> linear(tf.ones([2, 3])).shape
    TensorShape([2, 4])
    >>> linear.w.shape
    TensorShape([3, 4])
    """

    _w = WeightAttribute("w")
    _b = WeightAttribute("b")

    def __init__(
        self,
        output_size: int | Callable[[], int],
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        allow_many_batch_dims: bool = True,
        name: str | None = "linear",
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            keys=self.get_possible_initializer_keys(use_bias),
            custom_getter=custom_getter,
            name=name,
        )
        self._output_size = output_size
        self._use_bias = use_bias
        self._allow_many_batch_dims = allow_many_batch_dims
        self._input_shape: Any = None

    @classmethod
    def get_possible_initializer_keys(cls, use_bias: bool = True) -> set[str]:
        """`w`, and `b` if there is a bias."""
        return {"w", "b"} if use_bias else {"w"}

    def _build(self, inputs: tf.Tensor) -> tf.Tensor:
        """Maps `[batch, ..., input size]` to `[batch, ..., output size]`."""
        inputs = checks.as_tensor(inputs)
        shape, dtype = tf_ops.static_shape(inputs), inputs.dtype
        if shape is None or shape != self._input_shape:
            self._check_shape(shape)
        input_size, output_size = shape[-1], self.output_size
        default = initializers.fan_in_normal(input_size)
        w = self._weight("w", "kernel", (input_size, output_size), dtype, default)
        b = (
            self._weight("b", "bias", (output_size,), dtype, initializers.zeros)
            if self._use_bias
            else None
        )
        multiply = tf_ops.matmul if len(shape) == 2 else _product_of_rows
        spec = () if meshes.current() is None else self._spec()
        if not any(spec):
            outputs = multiply(inputs, w)
        else:  # DTensor refuses a product whose two sides are split in different ways.
            inputs = meshes.split_features(inputs, spec[0], taken=spec)
            outputs = meshes.split_features(multiply(inputs, w), spec[1], taken=spec)
            b = None if b is None else meshes.replicated(b)
        # Not `bias_add`: a getter may give any shape that broadcasts, constant folding breaks that
        # op if a constant is broadcast against its output, and its 16-bit gradient loses long sums.
        outputs = outputs if b is None else tf_ops.add(outputs, b)
        self._input_shape = shape
        return outputs

    def _check_shape(self, sizes: tuple[Any, ...] | None) -> None:
        if sizes is None:
            raise ValueError(
                f"{self.scope_name}: the rank of the input is unknown. "
                "Declare it: tf.ensure_shape(inputs, [None, size])."
            )
        if len(sizes) < 2 or (len(sizes) > 2 and not self._allow_many_batch_dims):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name} takes inputs of shape [batch, size], but got {sizes}. "
                + (
                    "Add a batch axis: inputs[None]."
                    if len(sizes) < 2
                    else "Pass allow_many_batch_dims=True, or flatten with snt.BatchFlatten."
                )
            )
        if sizes[-1] is None:
            raise errors.IncompatibleShapeError(
                f"{self.scope_name} needs the size of its input's last axis, but got shape "
                f"{sizes}. Declare it with tf.ensure_shape."
            )
        if self._input_shape and sizes[-1] != self._input_shape[-1]:
            raise errors.IncompatibleShapeError(
                f"{self.scope_name} has weights for inputs of size {self._input_shape[-1]}, but "
                f"got shape {sizes}. Use another Linear for another size."
            )

    @property
    def output_size(self) -> int:
        """The size of the output's last axis."""
        size = self._output_size() if callable(self._output_size) else self._output_size
        return checks.as_size(size, "output_size", self)

    @property
    def input_shape(self) -> tuple[Any, ...]:
        """The shape of the last input."""
        self._ensure_is_connected()
        return self._input_shape

    @property
    def has_bias(self) -> bool:
        """Whether there is a `b`."""
        return self._use_bias

    @property
    def w(self) -> Weight:
        """The weight matrix, as the getters give it."""
        return self._present_weight("w")

    @property
    def b(self) -> Weight:
        """The bias, as the getters give it."""
        self._ensure_is_connected()
        if not self._use_bias:
            raise AttributeError(f"{self.scope_name} has no b: it was made with use_bias=False.")
        return self._present_weight("b")

    def clone(self, name: str | None = None) -> "Linear":
        """A module with the same arguments and its own variables."""
        return self._like(self._output_size, name or f"{self.module_name}_clone")

    def transpose(self, name: str | None = None) -> "Linear":
        """A module like this one whose output size is this one's input size."""
        return self._like(self._input_size, name or f"{self.module_name}_transpose")

    def _spec(self) -> Spec:
        """The dimensions of a mesh over which an explicit spec splits the two axes of `w`."""
        scope = self._initialized_scope()
        stored = scope.record.store.variables.get(naming.join(scope.name, "w"))
        placement = getattr(stored and stored.value, "placement", None)
        return placement.spec if placement and placement.spec else (None, None)

    def _input_size(self) -> int:
        return int(self.input_shape[-1])

    def _like(self, output_size: int | Callable[[], int], name: str) -> "Linear":
        return self._variant_of(Linear)(
            output_size,
            self._use_bias,
            custom_getter=self._custom_getter,
            allow_many_batch_dims=self._allow_many_batch_dims,
            name=name,
            **self._weight_options(),
        )


def _product_of_rows(inputs: tf.Tensor, w: Weight) -> tf.Tensor:
    """`inputs @ w`. Traced, it is one matrix product, whose gradient is quicker than a batch's."""
    if not tf.inside_function() or w.shape.rank != 2:
        return tf_ops.matmul(inputs, w)
    *batch, size = sizes_of(inputs)
    rows = tf.reshape(inputs, [math.prod(batch), size])
    product = _product_in_halves(rows, w) if _gains_from_halves(inputs, w) else tf.matmul(rows, w)
    outputs = tf.reshape(product, [*batch, sizes_of(product)[1]])
    outputs.set_shape(inputs.shape[:-1].concatenate(product.shape[1:]))
    return outputs


def _gains_from_halves(inputs: tf.Tensor, w: Weight) -> bool:
    """Whether XLA compiles a step of decoding, with a large float32 matrix that is at hand."""
    is_step = inputs.shape.as_list()[-2] == 1 and tf_graphs.in_xla_context()
    is_plain = isinstance(w, tf.Variable | tf.Tensor) and w.dtype == tf.float32
    is_large = (w.shape.num_elements() or 0) >= _LARGE
    return is_step and is_plain and is_large and sizes_of(w)[0] % 2 == 0


def _product_in_halves(rows: tf.Tensor, w: Weight) -> tf.Tensor:
    """`rows @ w`, as the sum of two products. On a CPU, XLA runs that quicker for a single row."""
    halves = tf.stack(tf.split(rows, 2, 1))
    return tf.add(*tf.unstack(tf.matmul(halves, tf.reshape(w, [2, -1, sizes_of(w)[1]]))))
