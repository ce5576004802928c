"""TensorFlow's fused batch-norm kernel, for inputs of rank 2 to 5."""

import functools

import tensorflow as tf

from ..._core import flags
from ..._core.hints import Flag, Weight
from ..._core.private_tf import tf_ops
from . import statistics

DTYPES = (tf.float16, tf.float32)
MIN_EPS = 1.001e-5  # What cuDNN once required. TensorFlow 1 raised smaller values to it.


def normalize(
    inputs: tf.Tensor,
    channel_axis: int,
    weights: list[Weight],
    eps: float,
    use_batch_stats: Flag,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The outputs, and the batch's mean and unbiased variance if those were used.

    Args:
        inputs: The batch.
        channel_axis: 1 or the last axis.
        weights: Gamma, beta, the moving mean and the moving variance.
        eps: Added to the variance.
        use_batch_stats: Whether to ignore the moving statistics.
    """
    rank = inputs.shape.rank
    channels_last = channel_axis == rank - 1
    new_axes = list(range(1 if channels_last else 2, 4))[: max(4 - rank, 0)]
    for axis in new_axes:
        inputs = tf.raw_ops.ExpandDims(input=inputs, axis=axis)
    spatial = "DHW" if rank == 5 else "HW"
    data_format = f"N{spatial}C" if channels_last else f"NC{spatial}"
    vectors = [each if each.shape.rank == 1 else tf.reshape(each, [-1]) for each in weights]

    kernel = functools.partial(tf_ops.fused_batch_norm, epsilon=eps, data_format=data_format)

    def by_batch() -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        if statistics.keeps_old_rounding():
            return kernel(inputs, *vectors[:2], is_training=True)
        # XLA's kernel subtracts the squared mean from the mean square, which only works near zero.
        axes = [index for index, letter in enumerate(data_format) if letter != "C"]
        rest, center = statistics.centered(statistics.cast(inputs, tf.float32), axes)
        outputs, mean, variance = kernel(rest, *vectors[:2], is_training=True)
        outputs = statistics.cast(outputs, inputs.dtype.base_dtype)
        return outputs, tf.reshape(center, [-1]) + mean, variance

    outputs, mean, variance = flags.choose(
        use_batch_stats, by_batch, lambda: kernel(inputs, *vectors, is_training=False)
    )
    if new_axes:
        outputs = tf.raw_ops.Squeeze(input=outputs, axis=new_axes)
    return outputs, mean, variance
