"""The parts of `tf.contrib.legacy_seq2seq` that language models use. Sequences are lists."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from ...._core.hints import Nest

_Loss = Callable[..., tf.Tensor]


def rnn_decoder(
    decoder_inputs: Sequence[tf.Tensor],
    initial_state: Nest,
    cell: Callable[[tf.Tensor, Nest], tuple[tf.Tensor, Nest]],
    loop_function: Callable[[tf.Tensor, int], tf.Tensor] | None = None,
    scope: str | None = None,
) -> tuple[list[tf.Tensor], Nest]:
    """Steps a cell. `loop_function` makes each input but the first from the output before it."""
    outputs: list[tf.Tensor] = []
    state = initial_state
    with tf.compat.v1.variable_scope(scope or "rnn_decoder") as opened:
        for step, inputs in enumerate(decoder_inputs):
            if step and loop_function is not None:
                with tf.compat.v1.variable_scope("loop_function", reuse=True):
                    inputs = loop_function(outputs[-1], step)
            if step:
                opened.reuse_variables()
            output, state = cell(inputs, state)
            outputs.append(output)
    return outputs, state


def sequence_loss_by_example(
    logits: Sequence[tf.Tensor],
    targets: Sequence[tf.Tensor],
    weights: Sequence[tf.Tensor],
    average_across_timesteps: bool = True,
    softmax_loss_function: _Loss | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """The weighted cross entropy of each sequence."""

    def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.reshape(labels, [-1]), logits)

    loss = softmax_loss_function or cross_entropy
    with tf.name_scope(name or "sequence_loss_by_example"):
        steps = zip(logits, targets, weights, strict=True)
        total = tf.add_n([loss(labels=target, logits=x) * weight for x, target, weight in steps])
        return total / (tf.add_n(list(weights)) + 1e-12) if average_across_timesteps else total


def sequence_loss(
    logits: Sequence[tf.Tensor],
    targets: Sequence[tf.Tensor],
    weights: Sequence[tf.Tensor],
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    softmax_loss_function: _Loss | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """The mean or the sum of that over the batch."""
    with tf.name_scope(name or "sequence_loss"):
        options = average_across_timesteps, softmax_loss_function
        total = tf.reduce_sum(sequence_loss_by_example(logits, targets, weights, *options))
        return (
            total / tf.cast(tf.shape(targets[0])[0], total.dtype) if average_across_batch else total
        )
