"""Convolutions as functions of channels-last tensors with one to three spatial axes."""

import itertools
from collections.abc import Callable, Sequence

import tensorflow as tf

from ..._core import meshes
from ..._core.hints import Size, Weight
from ..._core.private_tf import tf_ops
from ..shapes import sizes_of
from .padding import CONSTANT_PADDING, SAME, SYMMETRIC_PADDING, VALID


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


def pad(inputs: tf.Tensor, margins: Sequence[tuple[int, int]], mode: str) -> tf.Tensor:
    """`tf.pad` for the spatial axes. DTensor cannot mirror, so there slices are joined."""
    if mode == CONSTANT_PADDING or meshes.current() is None:
        return tf.pad(inputs, [(0, 0), *margins, (0, 0)], mode)
    edge = 0 if mode == SYMMETRIC_PADDING else 1
    for axis, (before, after) in enumerate(margins, 1):
        last = sizes_of(inputs)[axis] - 1
        places = [edge + i for i in range(before)][::-1] + [last - edge - i for i in range(after)]
        added = [inputs[(*[slice(None)] * axis, slice(i, i + 1))] for i in places]
        inputs = tf.concat([*added[:before], inputs, *added[before:]], axis)
    return inputs


def taps(
    inputs: tf.Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    rate: Sequence[int],
    padding: str,
) -> list[tf.Tensor]:
    """For each entry of a kernel, the inputs that it meets, in the shape of the outputs.

    On a mesh, sums of these stand in for the ops that DTensor lacks.
    """
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, rate, strict=True)]
    if padding == SAME:
        axes = zip(sizes_of(inputs)[1:-1], spans, stride, strict=True)
        inputs = tf.pad(inputs, [(0, 0), *(same_margin(*axis) for axis in axes), (0, 0)])
    by_axis = [
        [slice(first, first + size - span + 1, step) for first in range(0, span, gap)]
        for size, span, step, gap in zip(sizes_of(inputs)[1:-1], spans, stride, rate, strict=True)
    ]
    return [inputs[(slice(None), *slices)] for slices in itertools.product(*by_axis)]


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
    if max(rate) > 1 and meshes.current() is not None:
        patches = tf.concat(taps(inputs, w.shape.as_list()[:-2], stride, rate, padding), -1)
        ones = [1] * len(stride)
        return convolve(patches, tf.reshape(w, [*ones, -1, w.shape[-1]]), ones, ones, VALID)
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
    if meshes.current() is not None:
        *kernel, channels, multiplier = w.shape.as_list()
        patches = tf.stack(taps(inputs, kernel, stride, rate, padding), 3)
        terms = tf.expand_dims(patches, -1) * tf.reshape(w, [-1, channels, multiplier])
        return tf.reshape(tf.reduce_sum(terms, 3), [*sizes_of(patches)[:3], channels * multiplier])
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
