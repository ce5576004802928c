"""Choosing the next token from its logits."""

import tensorflow as tf

from .._core import seeds


def has_a_likeliest(logits: tf.Tensor) -> tf.Tensor:
    """Whether each row gives probabilities. It may rule out some tokens with -inf, but not all."""
    infinity = float("inf")  # NaN fails every comparison.
    return tf.reduce_all(logits < infinity, -1) & tf.reduce_any(logits > -infinity, -1)


def sample(
    logits: tf.Tensor, temperature: tf.Tensor, top_k: int | None, top_p: tf.Tensor | None
) -> tf.Tensor:
    """Draws a token for each row of the float32 `[batch, vocabulary]` logits.

    It keeps the `top_k` likeliest tokens, and of those the fewest that together have the
    probability `top_p` at this temperature.
    """
    logits = (logits - tf.reduce_max(logits, -1, keepdims=True)) / temperature
    if top_k is None and top_p is None:
        return _draw(logits)
    size = logits.shape.as_list()[-1]
    logits, tokens = tf.math.top_k(logits, min(top_k or size, size))
    if top_p is not None:
        before = tf.cumsum(tf.nn.softmax(logits), -1, exclusive=True)
        logits = tf.where(before < top_p, logits, float("-inf"))
    return tf.gather(tokens, _draw(logits), batch_dims=1)


def _draw(logits: tf.Tensor) -> tf.Tensor:
    """With Gumbel noise added, each logit is the largest with its probability."""
    uniform = seeds.uniform(tf.shape(logits), seeds.next_seed())
    return tf.argmax(logits - tf.math.log(-tf.math.log(uniform)), -1, tf.int32)
