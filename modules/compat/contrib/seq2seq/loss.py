"""The cross entropy of a batch of sequences."""

from collections.abc import Callable

import tensorflow as tf

from ...._core.hints import TensorLike


def sequence_loss(
    logits: tf.Tensor,
    targets: tf.Tensor,
    weights: TensorLike,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    sum_over_timesteps: bool = False,
    sum_over_batch: bool = False,
    softmax_loss_function: Callable[..., tf.Tensor] | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """The weighted cross entropy of `[batch, time, classes]` logits.

    An average divides by the sum of the weights, and a sum by the number that are not zero.
    """
    logits, targets, weights = map(tf.convert_to_tensor, (logits, targets, weights))
    ranks = logits.shape.rank, targets.shape.rank, weights.shape.rank
    if ranks != (3, 2, 2):
        raise ValueError(f"logits, targets and weights must have ranks 3, 2 and 2, not {ranks}.")
    averaged = [
        axis for axis, on in enumerate([average_across_batch, average_across_timesteps]) if on
    ]
    summed = [axis for axis, on in enumerate([sum_over_batch, sum_over_timesteps]) if on]
    if averaged and summed:
        raise ValueError("sequence_loss averages or sums, not both. Turn the averages off.")
    with tf.name_scope(name or "sequence_loss"):
        loss = softmax_loss_function or tf.nn.sparse_softmax_cross_entropy_with_logits
        flat_logits = tf.reshape(logits, [-1, tf.shape(logits)[2]])
        flat = loss(labels=tf.reshape(targets, [-1]), logits=flat_logits)
        losses = tf.reshape(flat, tf.shape(targets)) * weights
        if not averaged and not summed:
            return losses
        counts = weights if averaged else tf.cast(tf.not_equal(weights, 0), losses.dtype)
        axes = averaged or summed
        return tf.math.divide_no_nan(tf.reduce_sum(losses, axes), tf.reduce_sum(counts, axes))
