"""Choosing the next token from the float32 `[rows, vocabulary]` logits."""

import math

import tensorflow as tf

from ..._core import seeds
from ...layers.shapes import sizes_of
from .choice import Choice, LogitsProcessor

# `top_p` tries this many of the likeliest tokens first, since sorting them all is slow.
_USUALLY_ENOUGH = 256


def has_a_likeliest(logits: tf.Tensor) -> tf.Tensor:
    """Whether each row gives probabilities. It may rule out some tokens with -inf, but not all."""
    # NaN fails every comparison.
    return tf.reduce_all(logits < math.inf, -1) & tf.reduce_any(logits > -math.inf, -1)


def is_stop(ids: tf.Tensor, choice: Choice) -> tf.Tensor:
    """Whether each of the ids ends its row."""
    return tf.reduce_any(tf.equal(ids[..., None], choice.stop_tokens), -1)


def processed(
    logits: tf.Tensor,
    text: tf.Tensor,
    lengths: tf.Tensor,
    choice: Choice,
    process_logits: LogitsProcessor | None,
) -> tf.Tensor:
    """The logits after the repetition penalty, and then the user's function."""
    if (penalty := choice.repetition_penalty) is not None:
        penalised = tf.where(logits < 0, logits * penalty, logits / penalty)
        logits = tf.where(_occurs(text, lengths, sizes_of(logits)[1]), penalised, logits)
    return logits if process_logits is None else process_logits(logits, text, lengths)


def _occurs(text: tf.Tensor, lengths: tf.Tensor, size: int) -> tf.Tensor:
    """`[rows, size]`: whether the row has that token before its padding."""
    rows, columns = sizes_of(text)
    # A model may read ids for which it gives no logit.
    counts = tf.sequence_mask(lengths, columns) & (text < size)
    where = tf.stack([tf.broadcast_to(tf.range(rows)[:, None], [rows, columns]), text], -1)
    where = tf.where(tf.expand_dims(counts, -1), where, 0)
    return tf.scatter_nd(where, tf.cast(counts, tf.float32), [rows, size]) > 0


def pick(logits: tf.Tensor, choice: Choice) -> tf.Tensor:
    """A token for each row: the likeliest, or a sample if there is a temperature above 0."""
    likeliest = tf.argmax(logits, -1, tf.int32)
    if choice.temperature is None:
        return likeliest
    logits = (logits - tf.reduce_max(logits, -1, keepdims=True)) / choice.temperature
    return tf.where(choice.temperature > 0, _sample(logits, choice), likeliest)


def _sample(logits: tf.Tensor, choice: Choice) -> tf.Tensor:
    """Samples from logits whose maximum is 0."""
    rows, size = sizes_of(logits)
    count = min(choice.top_k or size, size)
    # With Gumbel noise added, each logit is the largest with its probability.
    noise = -tf.math.log(-tf.math.log(seeds.uniform([rows, count], seeds.next_seed())))

    def draw(logits: tf.Tensor) -> tf.Tensor:
        if choice.min_p is not None:
            logits = tf.where(logits >= tf.math.log(choice.min_p), logits, -math.inf)
        return tf.argmax(logits + noise[:, : sizes_of(logits)[1]], -1, tf.int32)

    def draw_sorted(top: tuple[tf.Tensor, tf.Tensor], among: tf.Tensor) -> tf.Tensor:
        """Draws from a result of `top_k`, where `top_p` is a share of the logits `among`."""
        best, tokens = top
        if choice.top_p is not None:
            before = tf.cumsum(tf.exp(best), -1, exclusive=True) / _mass(among)[:, None]
            best = tf.where((before < choice.top_p) | (choice.top_p >= 1), best, -math.inf)
        return tf.gather(tokens, draw(best), batch_dims=1)

    def draw_within_top_p() -> tf.Tensor:
        top = tf.math.top_k(logits, min(_USUALLY_ENOUGH, size))
        return tf.cond(
            tf.reduce_all(_mass(top.values) >= choice.top_p * _mass(logits)),
            lambda: draw_sorted(top, logits),
            lambda: draw_sorted(tf.math.top_k(logits, size), logits),
        )

    if choice.top_k is not None:
        top = tf.math.top_k(logits, count)
        return draw_sorted(top, top.values)
    if choice.top_p is None:
        return draw(logits)
    # A tensor that holds 1 gives the same samples as no `top_p`.
    return tf.cond(choice.top_p < 1, draw_within_top_p, lambda: draw(logits))


def _mass(logits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.exp(logits), -1)
