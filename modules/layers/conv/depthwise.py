"""The convolutions that filter each input channel by itself."""

import math
from typing import Any

import tensorflow as tf

from ..._core.hints import CustomGetter, Weight
from ..tied_weights import WeightAttribute
from ..weighted import ByKey
from . import ops
from .arguments import Channels, Sizes, given, positive_int
from .forward import ForwardConvolution
from .padding import CONSTANT_PADDING, SAME, Padding


class _Multiplying(ForwardConvolution):
    """Gives each input channel `channel_multiplier` filters of its own."""

    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__(given)
        multiplier = positive_int(given["channel_multiplier"])
        if multiplier is None:
            raise ValueError(
                f"{self.scope_name}: channel_multiplier must be a positive integer, but got "
                f"{given['channel_multiplier']!r}."
            )
        self._channel_multiplier = multiplier

    def _depthwise(self, key: str, inputs: tf.Tensor, channels: int) -> tf.Tensor:
        """Filters each channel with the weight called `key`."""
        kernel = (1, *self._kernel_shape)[-2:]
        shape = (*kernel, channels, self._channel_multiplier)
        w = self._filter(key, shape, inputs, math.prod(kernel), output_axes=(-2, -1))
        return ops.convolve_depthwise(inputs, w, self._stride, self._rate, self._conv_op_padding)

    @property
    def channel_multiplier(self) -> int:
        """The number of filters for each input channel."""
        return self._channel_multiplier


class _Separable(_Multiplying):
    """Filters each channel, then mixes the results at each position."""

    _w = WeightAttribute("w_dw", "w_pw")

    @classmethod
    def get_possible_initializer_keys(cls, use_bias: bool = True) -> set[str]:
        """`w_dw` and `w_pw`, and `b` if there is a bias."""
        return {"w_dw", "w_pw", "b"} if use_bias else {"w_dw", "w_pw"}

    def _apply_filter(self, inputs: tf.Tensor, channels: int, output_channels: int) -> tf.Tensor:
        filtered = self._depthwise("w_dw", inputs, channels)
        fan_in = channels * self._channel_multiplier
        w_pw = self._filter("w_pw", (1, 1, fan_in, output_channels), inputs, fan_in)
        pointwise, ones = tf.squeeze(w_pw, 0) if self._rank == 1 else w_pw, (1,) * self._rank
        return ops.convolve(filtered, pointwise, ones, ones, SAME)

    @property
    def w(self) -> tuple[Weight, Weight]:
        """The two filters, as the getters give them."""
        return self._present_weight("w_dw"), self._present_weight("w_pw")

    @property
    def w_dw(self) -> Weight:
        """The depthwise filter, the first of the pair `w`."""
        return self.w[0]

    @property
    def w_pw(self) -> Weight:
        """The pointwise filter, the second of the pair `w`."""
        return self.w[1]


class DepthwiseConv2D(_Multiplying):
    """Convolves each channel of an image with `channel_multiplier` filters of its own.

    The weights are `w`, of shape `[*kernel_shape, input channels, channel_multiplier]` and by
    default a truncated normal with standard deviation `1 / sqrt(kernel size)`, and `b`, by default
    zeros. `Conv2D` explains the other arguments.

    >>> snt.DepthwiseConv2D(channel_multiplier=2, kernel_shape=3)(tf.ones([1, 8, 8, 3])).shape
    TensorShape([1, 8, 8, 6])
    """

    _rank = 2

    def __init__(
        self,
        channel_multiplier: int,
        kernel_shape: Sizes,
        stride: Sizes = 1,
        padding: Padding = SAME,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        data_format: str = "NHWC",
        padding_value: str = CONSTANT_PADDING,
        custom_getter: CustomGetter = None,
        name: str | None = "conv_2d_depthwise",
    ) -> None:
        super().__init__(given(locals()))

    def _channels_for(self, input_channels: int | None) -> int:
        return (input_channels or self.input_channels) * self._channel_multiplier

    def _apply_filter(self, inputs: tf.Tensor, channels: int, output_channels: int) -> tf.Tensor:
        return self._depthwise("w", inputs, channels)


class InPlaneConv2D(ForwardConvolution):
    """Convolves every channel of an image with the same filter.

    The weights are `w`, of shape `[*kernel_shape, 1, 1]`, and `b`, with an entry for each channel
    and the defaults of `DepthwiseConv2D`. `Conv2D` explains the arguments.

    >>> conv = snt.InPlaneConv2D(kernel_shape=3)
    >>> conv(tf.ones([1, 8, 8, 5])).shape, conv.w.shape
    (TensorShape([1, 8, 8, 5]), TensorShape([3, 3, 1, 1]))
    """

    _rank = 2

    def __init__(
        self,
        kernel_shape: Sizes,
        stride: Sizes = 1,
        padding: Padding = SAME,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        data_format: str = "NHWC",
        padding_value: str = CONSTANT_PADDING,
        custom_getter: CustomGetter = None,
        name: str | None = "in_plane_conv2d",
    ) -> None:
        super().__init__(given(locals()))

    def _channels_for(self, input_channels: int | None) -> int:
        return input_channels or self.input_channels

    def _apply_filter(self, inputs: tf.Tensor, channels: int, output_channels: int) -> tf.Tensor:
        kernel = self._kernel_shape
        w = self._filter("w", (*kernel, 1, 1), inputs, math.prod(kernel))
        w = tf.tile(w, [1, 1, channels, 1])
        return ops.convolve_depthwise(inputs, w, self._stride, self._rate, self._conv_op_padding)


class SeparableConv1D(_Separable):
    """`SeparableConv2D` for sequences. Its filters have a height of 1.

    >>> conv = snt.SeparableConv1D(8, channel_multiplier=2, kernel_shape=5)
    >>> conv(tf.ones([1, 10, 3])).shape, conv.w_dw.shape
    (TensorShape([1, 10, 8]), TensorShape([1, 5, 3, 2]))
    """

    _rank = 1

    def __init__(
        self,
        output_channels: Channels,
        channel_multiplier: int,
        kernel_shape: Sizes,
        stride: Sizes = 1,
        rate: Sizes = 1,
        padding: Padding = SAME,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        data_format: str = "NWC",
        padding_value: str = CONSTANT_PADDING,
        custom_getter: CustomGetter = None,
        name: str | None = "separable_conv1d",
    ) -> None:
        super().__init__(given(locals()))


class SeparableConv2D(_Separable):
    """A `DepthwiseConv2D` and then a convolution with a kernel of size 1, with one bias.

    The weights are `w_dw`, `w_pw` and `b`, with the shapes and defaults that they would have in
    those two modules. `Conv2D` explains the arguments.

    >>> conv = snt.SeparableConv2D(8, channel_multiplier=2, kernel_shape=3)
    >>> conv(tf.ones([1, 8, 8, 3])).shape, conv.w_pw.shape
    (TensorShape([1, 8, 8, 8]), TensorShape([1, 1, 6, 8]))
    """

    _rank = 2

    def __init__(
        self,
        output_channels: Channels,
        channel_multiplier: int,
        kernel_shape: Sizes,
        stride: Sizes = 1,
        rate: Sizes = 1,
        padding: Padding = SAME,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        data_format: str = "NHWC",
        padding_value: str = CONSTANT_PADDING,
        custom_getter: CustomGetter = None,
        name: str | None = "separable_conv2d",
    ) -> None:
        super().__init__(given(locals()))
