"""What all convolutions share: layout, input checks, the bias and the properties."""

import abc
import math
from collections.abc import Iterable
from typing import Any, ClassVar

import tensorflow as tf

from ... import errors, initializers
from ..._core import meshes
from ..._core.hints import DTypeLike, Initializer, StaticShape, Weight
from ..._core.private_tf import tf_ops
from ..._core.roles import Role
from .. import checks, keras_masks, last_call
from ..tied_weights import WeightAttribute
from ..weighted import WeightedModule
from . import arguments
from .padding import Padding


def create_weight_initializer(
    fan_in_shape: Iterable[int], dtype: DTypeLike = tf.float32
) -> Initializer:
    """The default initializer of a filter whose outputs each see `fan_in_shape` inputs."""
    stddev = 1 / math.sqrt(math.prod(map(int, fan_in_shape)))
    return tf.compat.v1.truncated_normal_initializer(stddev=stddev, dtype=dtype)


def create_bias_initializer(
    unused_bias_shape: object, dtype: DTypeLike = tf.float32
) -> Initializer:
    """The default initializer of a bias."""
    return tf.compat.v1.zeros_initializer(dtype=dtype)


class Convolution(WeightedModule):
    """A convolution over `_rank` spatial axes, which a subclass defines for channels-last inputs.

    Channels-first inputs are transposed around it, since most CPU kernels refuse them.

    Args:
        given: The arguments of the public constructor, by name.
    """

    _w = WeightAttribute("w")
    _b = WeightAttribute("b")
    _rank: ClassVar[int]
    _stride: tuple[int, ...]
    _conv_op_padding: str
    _groups = 1  # Also for a module from a pickle that has no such field.

    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__(
            initializers=given["initializers"],
            partitioners=given["partitioners"],
            regularizers=given["regularizers"],
            keys=self.get_possible_initializer_keys(given["use_bias"]),
            custom_getter=given["custom_getter"],
            name=given["name"],
        )
        rank, owner = self._rank, self.scope_name
        self._given = given
        self._data_format = arguments.one_of(
            given["data_format"], arguments.DATA_FORMATS[rank], "data_format", owner
        )
        self._channel_index = self._data_format.index("C")
        self._kernel_shape = arguments.sizes(given["kernel_shape"], rank, "kernel_shape", owner)
        self._output_channels = given.get("output_channels")
        self._groups = checks.as_count(given.get("groups", 1), "groups", self)
        self._use_bias: bool = given["use_bias"]
        self._input_shape: tuple[Any, ...] = ()

    @classmethod
    def get_possible_initializer_keys(cls, use_bias: bool = True) -> set[str]:
        """`w`, and `b` if there is a bias."""
        return {"w", "b"} if use_bias else {"w"}

    def _build(self, inputs: tf.Tensor) -> tf.Tensor:
        """Convolves a batch of inputs that are laid out as `data_format` says."""
        inputs = checks.as_tensor(inputs)
        shape = self._checked_shape(inputs)
        channels, last = shape[self._channel_index], self._rank + 1
        output_channels = self._channels_for(channels)
        if channels % self._groups or output_channels % self._groups:
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: groups={self._groups} must divide both the {channels} input "
                f"channels and the {output_channels} output channels."
            )
        if (is_real := keras_masks.heeded_by(self, inputs)) is not None:
            inputs = self._without_masked_steps(inputs, is_real)
        if self._channel_index == 1:
            inputs = tf.transpose(inputs, [0, *range(2, last + 1), 1])
        outputs = self._convolve(meshes.whole_examples(inputs), channels, output_channels)
        outputs = meshes.whole_examples(outputs)  # For the sake of its gradient.
        if self._use_bias:
            dtype = outputs.dtype
            b = self._weight("b", "bias", (output_channels,), dtype, initializers.zeros)
            b = meshes.replicated(b)
            if dtype.size > 2:
                outputs = tf.raw_ops.BiasAdd(value=outputs, bias=b)
            else:  # The gradient of `BiasAdd` adds up in 16 bits, and loses most of a long sum.
                outputs = tf.cast(tf.cast(outputs, tf.float32) + tf.cast(b, tf.float32), dtype)
        if self._channel_index == 1:
            outputs = tf.transpose(outputs, [0, last, *range(1, last)])
        last_call.keep(self, "_input_shape", shape)
        return outputs

    def _without_masked_steps(self, inputs: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
        """`inputs` with zeros where their Keras mask is false, as there are beyond their edges."""
        return tf.where(keras_masks.over(inputs, is_real), inputs, tf.zeros_like(inputs))

    @abc.abstractmethod
    def _convolve(self, inputs: tf.Tensor, channels: int, output_channels: int) -> tf.Tensor:
        """Gets the filter, and applies it to channels-last inputs."""

    def _filter(
        self,
        key: str,
        shape: tuple[int, ...],
        inputs: tf.Tensor,
        fan_in: int,
        output_axes: tuple[int, ...] = (-1,),
    ) -> Weight:
        role, default = Role("kernel", output_axes), initializers.fan_in_normal(fan_in)
        w = self._weight(key, role, shape, inputs.dtype.base_dtype, default)
        return meshes.replicated(w, gradient_too=True)  # DTensor convolves only a whole filter.

    def _channels_for(self, input_channels: int | None) -> int:
        """The number of output channels; `input_channels` is None outside a call."""
        count = self._output_channels
        count = count() if callable(count) else count
        if count is None:
            raise TypeError(f"{self.scope_name}: output_channels must be an integer, not None.")
        return checks.as_size(count, "output_channels", self)

    def _checked_shape(self, inputs: tf.Tensor) -> tuple[Any, ...]:
        layout, shape = self._data_format, tf_ops.static_shape(inputs)
        if self._input_shape and shape == self._input_shape and inputs.dtype is tf.float32:
            return shape
        if shape is None:
            raise ValueError(
                f"{self.scope_name}: the rank of the input is unknown. Declare its {layout} shape "
                "with tf.ensure_shape."
            )
        if len(shape) != len(layout):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name} takes inputs of rank {len(layout)}, laid out as {layout}, but "
                f"got shape {shape}. Batch and channels need an axis even if there is only one."
            )
        if inputs.dtype.base_dtype not in arguments.FLOAT_TYPES:
            raise TypeError(
                f"{self.scope_name} takes float inputs, but got {inputs.dtype.name}. "
                "Convert them: tf.cast(inputs, tf.float32)."
            )
        channels = shape[self._channel_index]
        if channels is None:
            raise errors.UnderspecifiedError(
                f"{self.scope_name} needs the number of input channels, but got the {layout} "
                f"shape {shape}. Declare it with tf.ensure_shape."
            )
        if self._input_shape and channels != self._input_shape[self._channel_index]:
            raise ValueError(
                f"{self.scope_name} has weights for {self.input_channels} input channels, but got "
                f"the {layout} shape {shape}. Use another module for other channels."
            )
        return shape

    def _shared_with_transpose(self, name: str | None) -> dict[str, Any]:
        """The arguments that a convolution and its transpose have in common."""
        return {
            "output_channels": self._count_input_channels,
            "kernel_shape": self._kernel_shape,
            "stride": self._stride,
            "padding": self._padding_of_transpose(),
            "groups": self._groups,
            "use_bias": self._use_bias,
            "data_format": self._data_format,
            "custom_getter": self._custom_getter,
            "name": name or f"{self.module_name}_transpose",
            **self._weight_options(),
        }

    def _padding_of_transpose(self) -> Padding:
        return self._conv_op_padding

    def _count_input_channels(self) -> int:
        return self.input_channels

    def _spatial_input_shape(self) -> StaticShape:
        return self.input_shape[2:] if self._channel_index == 1 else self.input_shape[1:-1]

    @property
    def output_channels(self) -> int:
        """The number of output channels."""
        return self._channels_for(None)

    @property
    def input_channels(self) -> int:
        """The number of input channels."""
        return int(self.input_shape[self._channel_index])

    @property
    def input_shape(self) -> tuple[Any, ...]:
        """The shape of the last input. A thread that has called the module gets its own."""
        self._ensure_is_connected()
        return last_call.read(self, "_input_shape")

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        """The size of the kernel along each spatial axis."""
        return self._kernel_shape

    @property
    def stride(self) -> tuple[int, ...]:
        """The stride along each axis of the input, with ones for batch and channels."""
        return (1, 1, *self._stride) if self._channel_index == 1 else (1, *self._stride, 1)

    @property
    def groups(self) -> int:
        """The number of groups of channels that are convolved apart."""
        return self._groups

    @property
    def conv_op_padding(self) -> str:
        """`SAME` or `VALID`: the part of the padding that is left to TensorFlow's op."""
        return self._conv_op_padding

    @property
    def data_format(self) -> str:
        """The order of the axes of inputs and outputs."""
        return self._data_format

    @property
    def has_bias(self) -> bool:
        """Whether there is a `b`."""
        return self._use_bias

    @property
    def w(self) -> Weight | tuple[Weight, Weight]:
        """The filter, before any mask, as the getters give it."""
        return self._present_weight("w")

    @property
    def b(self) -> Weight:
        """The bias, as the getters give it."""
        self._ensure_is_connected()
        if not self._use_bias:
            raise AttributeError(f"{self.scope_name} has no b: it was made with use_bias=False.")
        return self._present_weight("b")
