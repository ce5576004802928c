"""The convolution that slides a kernel over a padded input."""

import math
from typing import Any, TypeVar

import tensorflow as tf

from ... import errors
from ..._core import meshes
from .. import keras_masks, unused
from . import arguments, ops, padding
from .engine import Convolution
from .padding import CONSTANT_PADDING, REFLECT_PADDING, SAME, VALID, Padding

_Self = TypeVar("_Self", bound="ForwardConvolution")


class ForwardConvolution(Convolution):
    """Pads the input and applies a filter: by default one that connects all channels."""

    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__(given)
        rank, owner = self._rank, self.scope_name
        stride = arguments.entries_or_value(given["stride"])
        self._stride = arguments.strides(stride, self._data_format, owner)
        has_all_axes = isinstance(stride, list) and len(stride) > rank
        if has_all_axes and stride not in ([1, *self._stride, 1], [1, 1, *self._stride]):
            unused.refuse(
                self,
                f"the stride {stride} must be 1 for N and C of {self._data_format}. For the "
                f"spatial axes alone, pass stride={list(self._stride)}.",
            )
        self._rate = arguments.sizes(given.get("rate", 1), rank, "rate", owner)
        if max(self._stride) > 1 and max(self._rate) > 1:
            raise errors.NotSupportedError(
                f"{owner} got stride {self._stride} and rate {self._rate}, but only one of the "
                "two can be above 1."
            )
        self._padding = padding.per_axis(given["padding"], rank, owner)
        self._padding_value = arguments.one_of(
            given["padding_value"], padding.ALLOWED_PADDING_VALUES, "padding_value", owner
        )
        self._mask = None if given.get("mask") is None else arguments.mask(given["mask"], owner)

        self._spans = [(k - 1) * r + 1 for k, r in zip(self._kernel_shape, self._rate, strict=True)]
        self._margins = list(map(padding.amounts, self._padding, self._spans))
        op_can_pad = set(self._padding) == {SAME} and self._padding_value == CONSTANT_PADDING
        self._conv_op_padding = SAME if op_can_pad else VALID

    def _without_masked_steps(self, inputs: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
        if self._padding_value != CONSTANT_PADDING and any(map(any, self._margins)):
            keras_masks.refuse(self, inputs, "it can only mirror at the edges of the whole input")
        return super()._without_masked_steps(inputs, is_real)

    def _convolve(self, inputs: tf.Tensor, channels: int, output_channels: int) -> tf.Tensor:
        if self._conv_op_padding == VALID:
            inputs = self._padded(inputs)
        return self._apply_filter(inputs, channels, output_channels)

    def _apply_filter(self, inputs: tf.Tensor, channels: int, output_channels: int) -> tf.Tensor:
        shape = (*self._kernel_shape, channels // self._groups, output_channels)
        mask = None if self._mask is None else self._mask_for(shape)
        w = self._filter("w", shape, inputs, math.prod(shape[:-1]))
        if mask is not None:
            w = tf.multiply(w, tf.cast(mask, inputs.dtype.base_dtype))
        steps = self._stride, self._rate, self._conv_op_padding
        if self._groups == 1:
            return ops.convolve(inputs, w, *steps)
        # The depthwise op does a group for each channel at once. It loses sums in half precision.
        if self._groups == channels and self._rank < 3 and inputs.dtype.size > 2:
            w = tf.reshape(w, [*(1, *self._kernel_shape)[-2:], channels, -1])
            return ops.convolve_depthwise(inputs, w, *steps)
        return ops.by_groups(lambda x, part: ops.convolve(x, part, *steps), inputs, w, self._groups)

    def _padded(self, inputs: tf.Tensor) -> tf.Tensor:
        sizes = inputs.shape.as_list()[1:-1]
        for size, span, margin in zip(sizes, self._spans, self._margins, strict=True):
            if size is None:
                continue
            mirrored = size - (self._padding_value == REFLECT_PADDING)
            cannot_mirror = self._padding_value != CONSTANT_PADDING and max(margin) > mirrored
            if size + sum(margin) < span or cannot_mirror:
                raise ValueError(
                    f"{self.scope_name}: an input of size {sizes} is too small for a kernel that "
                    f"covers {self._spans}, with {self._padding_value} padding of {self._margins}."
                    " Use a smaller kernel or rate, or SAME padding with zeros."
                )
        if not any(map(any, self._margins)):
            return inputs
        return ops.pad(inputs, self._margins, self._padding_value)

    def _mask_for(self, filter_shape: tuple[int, ...]) -> tf.Tensor:
        """The mask, with axes added to broadcast over the filter's last ones."""
        mask = meshes.constant(self.mask)
        rank = mask.shape.rank
        if rank is None or not mask.shape.is_compatible_with(filter_shape[:rank]):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: the mask has shape {mask.shape}, but must have the filter's "
                f"shape {filter_shape} or that of its first axes."
            )
        return tf.reshape(mask, filter_shape[:rank] + (1,) * (len(filter_shape) - rank))

    def clone(self: _Self, name: str | None = None) -> _Self:
        """A module with the same arguments and its own variables."""
        # Use the parsed arguments: a given generator is spent by now, and a list may have changed.
        read = {
            "kernel_shape": self._kernel_shape,
            "stride": self._stride,
            "rate": self._rate,
            "padding": self._padding,
            "mask": self._mask,
            "name": name or f"{self.module_name}_clone",
            **self._weight_options(),
        }
        return type(self)(**{key: read.get(key, value) for key, value in self._given.items()})

    def _transpose_arguments(self, name: str | None) -> dict[str, Any]:
        is_even = all(kind == VALID or isinstance(kind, int) for kind in self._padding)
        has_zeros = self._padding_value == CONSTANT_PADDING or not any(map(any, self._margins))
        plain = self._conv_op_padding == SAME or (is_even and has_zeros)
        if max(self._rate) > 1 or not plain:
            raise errors.NotSupportedError(
                f"{self.scope_name} has rate {self._rate} and {self._padding_value} padding "
                f"{self._padding}. Only a convolution with rate 1, and with VALID padding or SAME "
                "or whole-number padding with zeros on all axes, has a transpose."
            )
        return {"output_shape": self._spatial_input_shape, **self._shared_with_transpose(name)}

    def _padding_of_transpose(self) -> Padding:
        if self._conv_op_padding == SAME or set(self._padding) == {VALID}:
            return self._conv_op_padding
        return [before for before, _ in self._margins]

    @property
    def rate(self) -> tuple[int, ...]:
        """The dilation of the kernel along each spatial axis."""
        return self._rate

    @property
    def paddings(self) -> tuple[str | int, ...]:
        """The kind of padding of each spatial axis."""
        return self._padding

    @property
    def padding(self) -> str | int:
        """The kind of padding, if all spatial axes have the same."""
        if len(set(self._padding)) > 1:
            raise ValueError(
                f"{self.scope_name} pads its axes differently, {self._padding}. Read `paddings`."
            )
        return self._padding[0]

    @property
    def mask(self) -> Any:
        """The mask as a tensor, or None."""
        return None if self._mask is None else tf.convert_to_tensor(self._mask)
