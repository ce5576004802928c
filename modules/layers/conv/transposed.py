"""The convolution that runs a forward one backwards, from its outputs to its inputs."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..._core.hints import Size, StaticShape, Weight
from ..shapes import sizes_of
from . import arguments, ops
from .engine import Convolution
from .padding import CONV_OP_ALLOWED_PADDINGS, SAME, VALID, Padding, is_width

OutputShape = arguments.Sizes | Callable[[], Any] | None


class TransposedConvolution(Convolution):
    """Spreads each input over the entries that a forward convolution would have read it from."""

    _widths: tuple[int, ...] | None = None  # Of whole-number padding, for each spatial axis.

    def __init__(self, given: dict[str, Any]) -> None:
        if given["kernel_shape"] is None:
            name = type(self).__name__
            raise ValueError(f"{name} needs a kernel shape: {name}(..., kernel_shape=3).")
        super().__init__(given)
        owner, stride, output_shape = self.scope_name, given["stride"], given["output_shape"]
        if isinstance(stride, int | float) and not arguments.positive_int(stride):
            raise TypeError(f"{owner}: stride must be a positive integer, but got {stride!r}.")
        self._stride = arguments.strides(stride, self._data_format, owner, strict=True)
        kind = arguments.entries_or_value(given["padding"])
        widths = kind if isinstance(kind, list) else [kind] * self._rank
        if len(widths) == self._rank and all(map(is_width, widths)):
            self._widths, kind = tuple(map(int, widths)), VALID
        self._conv_op_padding = self._padding = arguments.one_of(
            kind, CONV_OP_ALLOWED_PADDINGS, "padding that is no whole number", owner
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
        cropped = 2 * self._widths[axis] if self._widths else 0
        return input_size * self._stride[axis] + overhang - cropped

    def _default_size(self, axis: int, input_size: Size) -> Size:
        largest = self._largest_size(axis, input_size)
        return largest - self._stride[axis] + 1 if self._widths else largest

    def _output_sizes(self, input_sizes: list[Size]) -> list[Size]:
        sizes = list(self._requested_sizes())
        for axis, (size, input_size) in enumerate(zip(sizes, input_sizes, strict=True)):
            largest = self._largest_size(axis, input_size)
            smallest = largest - self._stride[axis] + 1
            if size is None:
                sizes[axis] = self._default_size(axis, input_size)
            elif isinstance(largest, int) and not smallest <= size <= largest:
                raise tf.errors.InvalidArgumentError(
                    None,
                    None,
                    f"{self.scope_name}: output_shape[{axis}] is {size}, but with this kernel, "
                    f"stride and padding an input of size {input_size} gives a size from "
                    f"{smallest} to {largest}.",
                )
        if self._widths and any(isinstance(size, int) and size < 1 for size in sizes):
            raise ValueError(
                f"{self.scope_name}: padding {self._widths} leaves nothing of the output for an "
                f"input of size {input_sizes}. Pad less."
            )
        return sizes

    def _convolve(self, inputs: tf.Tensor, channels: int, output_channels: int) -> tf.Tensor:
        sizes = self._output_sizes(sizes_of(inputs)[1:-1])
        kernel = (1, *self._kernel_shape) if self._rank == 1 else self._kernel_shape
        shape = (*kernel, output_channels // self._groups, channels)
        fan_in = math.prod(kernel) * channels // self._groups
        w = self._filter("w", shape, inputs, fan_in, output_axes=(-2,))
        axes = list(zip(sizes, self._widths or [0] * self._rank, strict=True))
        padded = [size + 2 * width for size, width in axes] if self._widths else sizes

        def spread(x: tf.Tensor, part: Weight) -> tf.Tensor:
            return ops.convolve_transposed(x, part, padded, self._stride, self._padding)

        outputs = ops.by_groups(spread, inputs, w, self._groups)
        if not self._widths:
            return outputs
        return outputs[(slice(None), *(slice(width, width + size) for size, width in axes))]

    def _padding_of_transpose(self) -> Padding:
        return self.padding

    @property
    def output_shape(self) -> StaticShape:
        """The output's size along each spatial axis. A default follows from the last input."""
        requested = self._requested_sizes()
        if None not in requested:
            return requested
        return tuple(
            size or (None if known is None else self._default_size(axis, known))
            for axis, (size, known) in enumerate(
                zip(requested, self._spatial_input_shape(), strict=True)
            )
        )

    @property
    def padding(self) -> str | tuple[int, ...]:
        """`SAME`, `VALID`, or a whole number for each spatial axis."""
        return self._widths or self._padding
