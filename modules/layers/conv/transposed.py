"""The convolution that runs a forward one backwards, from its outputs to its inputs."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..._core.hints import Size, StaticShape
from ..shapes import sizes_of
from . import arguments, ops
from .engine import Convolution
from .padding import CONV_OP_ALLOWED_PADDINGS, SAME

OutputShape = arguments.Sizes | Callable[[], Any] | None


class TransposedConvolution(Convolution):
    """Spreads each input over the entries that a forward convolution would have read it from."""

    def __init__(self, given: dict[str, Any]) -> None:
        if given["kernel_shape"] is None:
            name = type(self).__name__
            raise ValueError(f"{name} needs a kernel shape: {name}(..., kernel_shape=3).")
        super().__init__(given)
        owner, stride, output_shape = self.scope_name, given["stride"], given["output_shape"]
        if isinstance(stride, int | float) and not arguments.positive_int(stride):
            raise TypeError(f"{owner}: stride must be a positive integer, but got {stride!r}.")
        self._stride = arguments.strides(stride, self._data_format, owner, strict=True)
        self._conv_op_padding = self._padding = arguments.one_of(
            given["padding"], CONV_OP_ALLOWED_PADDINGS, "padding", owner
        )
        self._output_shape = output_shape if callable(output_shape) else self._read(output_shape)

    def _read(self, output_shape: object) -> tuple[Any, ...]:
        return arguments.sizes(
            output_shape, self._rank, "output_shape", self.scope_name, unknown=True
        )

    def _requested_sizes(self) -> tuple[Any, ...]:
        shape = self._output_shape
        return self._read(shape()) if callable(shape) else shape

    def _largest_size(self, axis: int, input_size: Size) -> Size:
        """The largest size that the forward convolution reduces to `input_size`."""
        overhang = 0 if self._padding == SAME else self._kernel_shape[axis] - 1
        return input_size * self._stride[axis] + overhang

    def _output_sizes(self, input_sizes: list[Size]) -> list[Size]:
        sizes = list(self._requested_sizes())
        for axis, (size, input_size) in enumerate(zip(sizes, input_sizes, strict=True)):
            largest = self._largest_size(axis, input_size)
            smallest = largest - self._stride[axis] + 1
            if size is None:
                sizes[axis] = largest
            elif isinstance(largest, int) and not smallest <= size <= largest:
                raise tf.errors.InvalidArgumentError(
                    None,
                    None,
                    f"{self.scope_name}: output_shape[{axis}] is {size}, but with this kernel, "
                    f"stride and padding an input of size {input_size} gives a size from "
                    f"{smallest} to {largest}.",
                )
        return sizes

    def _convolve(self, inputs: tf.Tensor, channels: int, output_channels: int) -> tf.Tensor:
        sizes = self._output_sizes(sizes_of(inputs)[1:-1])
        kernel = (1, *self._kernel_shape) if self._rank == 1 else self._kernel_shape
        fan_in = math.prod(kernel) * channels
        self._w = w = self._filter(
            "w", (*kernel, output_channels, channels), inputs, fan_in, output_axes=(-2,)
        )
        return ops.convolve_transposed(inputs, w, sizes, self._stride, self._padding)

    @property
    def output_shape(self) -> StaticShape:
        """The output's size along each spatial axis. A default follows from the last input."""
        requested = self._requested_sizes()
        if None not in requested:
            return requested
        return tuple(
            size or (None if known is None else self._largest_size(axis, known))
            for axis, (size, known) in enumerate(
                zip(requested, self._spatial_input_shape(), strict=True)
            )
        )

    @property
    def padding(self) -> str:
        """`SAME` or `VALID`."""
        return self._padding
