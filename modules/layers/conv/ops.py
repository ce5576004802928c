"""Convolutions as functions of channels-last tensors with one to three spatial axes."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from ..._core.hints import Size, Weight
from ..._core.private_tf import tf_ops
from ..shapes import sizes_of
from .padding import SAME, VALID


def same_margin(size: Size, kernel: int, step: int) -> tuple[Size, Size]:
    """What TensorFlow's `SAME` padding adds before and after an axis."""
    total = kernel - 1 - (size - 1) % step
    total = tf.maximum(total, 0) if tf_ops.is_tensor(total) else max(total, 0)
    return total // 2, total - total // 2


def _same_margins(
    sizes: Sequence[Size], w: Weight, stride: Sequence[int]
) -> list[tuple[Size, Size]]:
    return [same_margin(*axis) for axis in zip(sizes, w.shape.as_list()[:-2], stride, strict=True)]


def _padded_as_same(inputs: tf.Tensor, w: Weight, stride: Sequence[int]) -> tf.Tensor:
    margins = _same_margins(sizes_of(inputs)[1:-1], w, stride)
    return tf.pad(inputs, [(0, 0), *margins, (0, 0)])


def _op_misplaces_kernel(w: Weight, stride: Sequence[int], padding: str) -> bool:
    """Whether the CPU's 3D kernel would pad by a negative amount, and so read the wrong entries."""
    if len(stride) != 3 or padding != SAME:
        return False
    return any(step > kernel for kernel, step in zip(w.shape.as_list(), stride, strict=False))


def convolve(
    inputs: tf.Tensor, w: Weight, stride: Sequence[int], rate: Sequence[int], padding: str
) -> tf.Tensor:
    """Applies a `[*kernel, input channels, output channels]` filter."""
    if len(stride) == 2 and max(rate) == 1:  # The commonest case, without the slow wrapper.
        return tf.raw_ops.Conv2D(input=inputs, filter=w, strides=[1, *stride, 1], padding=padding)
    if _op_misplaces_kernel(w, stride, padding):
        inputs, padding = _padded_as_same(inputs, w, stride), VALID
    if max(rate) == 1 and tf_ops.are_plain(inputs, w):
        if len(stride) == 3:
            return tf.raw_ops.Conv3D(
                input=inputs, filter=w, strides=[1, *stride, 1], padding=padding
            )
        rows = tf.raw_ops.ExpandDims(input=inputs, axis=1)
        w = tf.raw_ops.ExpandDims(input=w, axis=0)
        rows = tf.raw_ops.Conv2D(input=rows, filter=w, strides=[1, 1, *stride, 1], padding=padding)
        return tf.raw_ops.Squeeze(input=rows, axis=[1])
    layout = f"N{'DHW'[-len(stride) :]}C"  # With no layout, the eager 3D gradient crashes.
    return tf.nn.convolution(inputs, tf.convert_to_tensor(w), stride, padding, layout, rate)


def by_groups(
    apply: Callable[[tf.Tensor, Weight], tf.Tensor], inputs: tf.Tensor, w: Weight, groups: int
) -> tf.Tensor:
    """Applies each part of the filter's last axis to its own group of input channels."""
    if groups == 1:
        return apply(inputs, w)
    # TensorFlow's own grouped kernels have no gradient on a CPU.
    parts = tf.split(inputs, groups, -1), tf.split(tf.convert_to_tensor(w), groups, -1)
    return tf.concat(list(map(apply, *parts)), -1)


def convolve_depthwise(
    inputs: tf.Tensor, w: Weight, stride: Sequence[int], rate: Sequence[int], padding: str
) -> tf.Tensor:
    """Applies a `[height, width, channels, multiplier]` filter. In 1D its height is 1."""
    if len(stride) == 1:
        rows = tf.expand_dims(inputs, 1)
        return tf.squeeze(convolve_depthwise(rows, w, [*stride, *stride], [1, *rate], padding), 1)
    if stride[0] == stride[1]:
        if max(rate) == 1 and tf_ops.are_plain(inputs, w):
            return tf.raw_ops.DepthwiseConv2dNative(
                input=inputs, filter=w, strides=[1, *stride, 1], padding=padding
            )
        return tf.nn.depthwise_conv2d(inputs, w, [1, *stride, 1], padding, dilations=rate)
    # TensorFlow's kernel needs equal strides, so compute every position and pick.
    if padding == SAME:
        inputs = _padded_as_same(inputs, w, stride)
    return convolve_depthwise(inputs, w, (1, 1), rate, VALID)[:, :: stride[0], :: stride[1]]


def convolve_transposed(
    inputs: tf.Tensor, w: Weight, output_sizes: Sequence[Size], stride: Sequence[int], padding: str
) -> tf.Tensor:
    """Applies a `[*kernel, output channels, input channels]` filter. In 1D it has a height of 1."""
    if len(stride) == 1:
        rows = tf.expand_dims(inputs, 1)
        outputs = convolve_transposed(rows, w, [1, *output_sizes], [1, *stride], padding)
        return tf.squeeze(outputs, 1)
    if _op_misplaces_kernel(w, stride, padding):  # Here the fault would be in the gradient.
        axes = list(zip(output_sizes, _same_margins(output_sizes, w, stride), strict=True))
        padded = convolve_transposed(inputs, w, [n + sum(m) for n, m in axes], stride, VALID)
        return padded[(slice(None), *(slice(m[0], m[0] + n) for n, m in axes))]
    shape = [sizes_of(inputs)[0], *output_sizes, w.shape.as_list()[-2]]
    op = tf.raw_ops.Conv2DBackpropInput if len(stride) == 2 else tf.raw_ops.Conv3DBackpropInputV2
    return op(
        input_sizes=shape, filter=w, out_backprop=inputs, strides=[1, *stride, 1], padding=padding
    )
