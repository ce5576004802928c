"""The convolutions that connect all input channels of a group to all its output channels."""

from ..._core.hints import CustomGetter, TensorLike
from ...base import Transposable
from .. import unused
from ..weighted import ByKey
from .arguments import Channels, Sizes, entries_or_value, given
from .forward import ForwardConvolution
from .padding import CAUSAL, CONSTANT_PADDING, SAME, Padding
from .transposed import OutputShape, TransposedConvolution


class Conv1D(ForwardConvolution, Transposable):
    """Convolves sequences, laid out as `"NWC"` or `"NCW"`. `Conv2D` explains the arguments.

    >>> conv = snt.Conv1D(8, kernel_shape=3, rate=2, padding=snt.CAUSAL)
    >>> conv(tf.ones([2, 10, 4])).shape
    TensorShape([2, 10, 8])
    """

    _rank = 1

    def __init__(
        self,
        output_channels: Channels,
        kernel_shape: Sizes,
        stride: Sizes = 1,
        rate: Sizes = 1,
        padding: Padding = SAME,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        mask: TensorLike = None,
        data_format: str = "NWC",
        padding_value: str = CONSTANT_PADDING,
        custom_getter: CustomGetter = None,
        name: str | None = "conv_1d",
        groups: int = 1,
    ) -> None:
        super().__init__(given(locals()))

    def transpose(self, name: str | None = None) -> "Conv1DTranspose":
        """A transposed convolution that maps this one's outputs to the shape of its inputs."""
        return self._variant_of(Conv1DTranspose)(**self._transpose_arguments(name))


class Conv2D(ForwardConvolution, Transposable):
    """Convolves images.

    The weights are `w`, of shape `[*kernel_shape, input channels, output channels]` and by default
    a truncated normal with standard deviation `1 / sqrt(kernel size * input channels)`, and `b`,
    by default zeros. Kernel shape, stride, rate and padding are one value, or one for each
    spatial axis.

    Args:
        output_channels: Their number, or a function that gives it at the first call.
        kernel_shape: The size of the kernel.
        stride: The step between positions of the kernel.
        rate: The step between the entries that the kernel reads. It excludes a stride above 1.
        padding: `VALID` adds nothing. `SAME` keeps the size, at stride 1, and so do `CAUSAL`,
            which pads only the start, and `REVERSE_CAUSAL`, which pads only the end. `FULL` pads
            both, giving every position at which the kernel touches the input. A whole number
            adds that many entries on both sides.
        use_bias: Whether there is a `b`.
        mask: Floats to multiply `w` by, in its shape or in that of its first axes.
        data_format: `"NHWC"` or `"NCHW"`.
        padding_value: `CONSTANT_PADDING` pads with zeros. `SYMMETRIC_PADDING` mirrors the input,
            and `REFLECT_PADDING` does so without repeating its edge.
        groups: Divides the input and output channels into this many runs, and connects each only
            to its counterpart. `w` then has the input channels of one group.

    >>> conv = snt.Conv2D(8, kernel_shape=3, stride=2)
    >>> conv(tf.ones([2, 28, 28, 1])).shape
    TensorShape([2, 14, 14, 8])
    >>> conv.w.shape
    TensorShape([3, 3, 1, 8])
    """

    _rank = 2

    def __init__(
        self,
        output_channels: Channels,
        kernel_shape: Sizes,
        stride: Sizes = 1,
        rate: Sizes = 1,
        padding: Padding = SAME,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        mask: TensorLike = None,
        data_format: str = "NHWC",
        padding_value: str = CONSTANT_PADDING,
        custom_getter: CustomGetter = None,
        name: str | None = "conv_2d",
        groups: int = 1,
    ) -> None:
        super().__init__(given(locals()))

    def transpose(self, name: str | None = None) -> "Conv2DTranspose":
        """A transposed convolution that maps this one's outputs to the shape of its inputs."""
        return self._variant_of(Conv2DTranspose)(**self._transpose_arguments(name))


class Conv3D(ForwardConvolution, Transposable):
    """Convolves volumes, laid out as `"NDHWC"` or `"NCDHW"`. `Conv2D` explains the arguments.

    >>> conv = snt.Conv3D(8, kernel_shape=3, padding=(snt.CAUSAL, snt.VALID, snt.VALID))
    >>> conv(tf.ones([2, 5, 6, 6, 1])).shape
    TensorShape([2, 5, 4, 4, 8])
    """

    _rank = 3

    def __init__(
        self,
        output_channels: Channels,
        kernel_shape: Sizes,
        stride: Sizes = 1,
        rate: Sizes = 1,
        padding: Padding = SAME,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        mask: TensorLike = None,
        data_format: str = "NDHWC",
        padding_value: str = CONSTANT_PADDING,
        custom_getter: CustomGetter = None,
        name: str | None = "conv_3d",
        groups: int = 1,
    ) -> None:
        super().__init__(given(locals()))

    def transpose(self, name: str | None = None) -> "Conv3DTranspose":
        """A transposed convolution that maps this one's outputs to the shape of its inputs."""
        return self._variant_of(Conv3DTranspose)(**self._transpose_arguments(name))


class CausalConv1D(ForwardConvolution):
    """A `Conv1D` in which no output depends on later inputs. `padding` can only be `CAUSAL`.

    >>> conv = snt.CausalConv1D(1, 2, initializers={"w": tf.ones_initializer()})
    >>> conv(tf.constant([[[1.0], [2.0], [4.0]]])).numpy().ravel()
    array([1., 3., 6.], dtype=float32)
    """

    _rank = 1

    def __init__(
        self,
        output_channels: Channels,
        kernel_shape: Sizes,
        stride: Sizes = 1,
        rate: Sizes = 1,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        mask: TensorLike = None,
        padding: Padding = CAUSAL,
        data_format: str = "NWC",
        padding_value: str = CONSTANT_PADDING,
        custom_getter: CustomGetter = None,
        name: str | None = "causal_conv_1d",
        groups: int = 1,
    ) -> None:
        super().__init__(given(locals()) | {"padding": CAUSAL})
        if entries_or_value(padding) not in (CAUSAL, [CAUSAL]):
            unused.refuse(
                self, f"its padding is always CAUSAL, but it got {padding!r}. Use Conv1D for that."
            )


class Conv1DTranspose(TransposedConvolution, Transposable):
    """Upsamples sequences. `Conv2DTranspose` explains the arguments; `w` has a height of 1.

    >>> snt.Conv1DTranspose(8, kernel_shape=3, stride=2)(tf.ones([2, 5, 4])).shape
    TensorShape([2, 10, 8])
    """

    _rank = 1

    def __init__(
        self,
        output_channels: Channels,
        output_shape: OutputShape = None,
        kernel_shape: Sizes | None = None,
        stride: Sizes = 1,
        padding: Padding = SAME,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        data_format: str = "NWC",
        custom_getter: CustomGetter = None,
        name: str | None = "conv_1d_transpose",
        groups: int = 1,
    ) -> None:
        super().__init__(given(locals()))

    def transpose(self, name: str | None = None) -> Conv1D:
        """A convolution that maps this one's outputs to the shape of its inputs."""
        return self._variant_of(Conv1D)(**self._shared_with_transpose(name))


class Conv2DTranspose(TransposedConvolution, Transposable):
    """Upsamples images, by the transpose of the linear map that a `Conv2D` computes.

    The weights are `w`, of shape `[*kernel_shape, output channels, input channels]`, and `b`, with
    the defaults of `Conv2D`.

    Args:
        output_channels: Their number, or a function that gives it at the first call.
        output_shape: The output's height and width, or a function that gives them in each call.
            A size that is None is the largest that fits: `input size * stride`, plus
            `kernel size - 1` with `VALID` padding. Up to `stride - 1` less fits as well. With
            whole-number padding it is the smallest that fits, as in PyTorch.
        kernel_shape: The size of the kernel. It is required.
        stride: The stride of the forward convolution, and so the factor of upsampling.
        padding: The padding of the forward convolution: `SAME`, `VALID` or whole numbers.
        use_bias: Whether there is a `b`.
        data_format: `"NHWC"` or `"NCHW"`.
        groups: As for `Conv2D`. `w` then has the output channels of one group.

    >>> deconv = snt.Conv2DTranspose(1, kernel_shape=4, stride=2)
    >>> deconv(tf.ones([2, 14, 14, 8])).shape
    TensorShape([2, 28, 28, 1])
    """

    _rank = 2

    def __init__(
        self,
        output_channels: Channels,
        output_shape: OutputShape = None,
        kernel_shape: Sizes | None = None,
        stride: Sizes = 1,
        padding: Padding = SAME,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        data_format: str = "NHWC",
        custom_getter: CustomGetter = None,
        name: str | None = "conv_2d_transpose",
        groups: int = 1,
    ) -> None:
        super().__init__(given(locals()))

    def transpose(self, name: str | None = None) -> Conv2D:
        """A convolution that maps this one's outputs to the shape of its inputs."""
        return self._variant_of(Conv2D)(**self._shared_with_transpose(name))


class Conv3DTranspose(TransposedConvolution, Transposable):
    """Upsamples volumes. `Conv2DTranspose` explains the arguments.

    >>> snt.Conv3DTranspose(1, (7, 8, 8), kernel_shape=3, stride=2)(tf.ones([2, 4, 4, 4, 8])).shape
    TensorShape([2, 7, 8, 8, 1])
    """

    _rank = 3

    def __init__(
        self,
        output_channels: Channels,
        output_shape: OutputShape = None,
        kernel_shape: Sizes | None = None,
        stride: Sizes = 1,
        padding: Padding = SAME,
        use_bias: bool = True,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        data_format: str = "NDHWC",
        custom_getter: CustomGetter = None,
        name: str | None = "conv_3d_transpose",
        groups: int = 1,
    ) -> None:
        super().__init__(given(locals()))

    def transpose(self, name: str | None = None) -> Conv3D:
        """A convolution that maps this one's outputs to the shape of its inputs."""
        return self._variant_of(Conv3D)(**self._shared_with_transpose(name))
