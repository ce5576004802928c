"""Beam search, which ranks finished texts by the mean log-probability of their new tokens."""

import math
from typing import NamedTuple

import tensorflow as tf

from ..._core import seeds
from ..._core.hints import Nest
from ...layers.shapes import sizes_of
from . import sampling, sharded
from .choice import Choice, LogitsProcessor
from .language_models import NextLogits
from .steps import Progress, appended


class _Search(NamedTuple):
    """The state of the search. Each prompt has `num_beams` rows of `text` and of `cache`.

    Attributes:
        best: The best finished text of each prompt. `is_done` says that its search has ended.
        finished: `[batch, num_beams]`, the scores of the best finished texts, from high to low.
        text: The texts that go on.
        totals: `[batch, num_beams]`, their log-probabilities, from high to low.
        cache: The model's cache of them.
    """

    best: Progress
    finished: tf.Tensor
    text: tf.Tensor
    totals: tf.Tensor
    cache: Nest


def search(
    next_logits: NextLogits,
    process_logits: LogitsProcessor | None,
    start: Progress,
    memory: Nest,
    choice: Choice,
    n: tf.Tensor,
) -> Progress:
    """The best text of at most `n` more tokens for each prompt, without its cache."""
    batch, beams = sizes_of(start.text)[0], choice.num_beams
    first_rows = tf.range(batch) * beams
    memory, text, prompt_lengths, cache = _rows(
        (memory, start.text, start.lengths, start.cache), tf.range(batch * beams) // beams
    )
    nothing = tf.fill([batch, beams], -math.inf)

    def goes_on(now: _Search) -> tf.Tensor:
        return (now.best.step < n) & ~tf.reduce_all(now.best.is_done)

    def step(now: _Search) -> tuple[_Search]:
        best, lengths, count = now.best, prompt_lengths + now.best.step, now.best.step + 1
        with seeds.in_step(best.step):
            logits, cache = next_logits(memory, now.text, lengths, now.cache)
            scores = tf.nn.log_softmax(logits)
            scores = sampling.processed(scores, now.text, lengths, choice, process_logits)
        size = sizes_of(logits)[1]
        is_live = (now.totals > -math.inf) & ~best.is_done[:, None]
        scores = tf.where(is_live[..., None], tf.reshape(scores, [batch, beams, size]), -math.inf)
        has_logits = best.has_logits & tf.reduce_all(scores < math.inf, [1, 2])  # Nor NaN.
        candidates = tf.where(has_logits[:, None, None], now.totals[..., None] + scores, -math.inf)

        def best_of(candidates: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            """The highest totals of each prompt, the rows that they extend, and their tokens."""
            totals, places = tf.math.top_k(tf.reshape(candidates, [batch, beams * size]), beams)
            return totals, first_rows[:, None] + places // size, places % size

        # Of the best candidates, those with a stop token are finished, and in the last step all.
        totals, rows, tokens = best_of(candidates)
        ends = sampling.is_stop(tokens, choice) | tf.equal(count, n)
        means = tf.where(ends, totals / tf.cast(count, tf.float32), -math.inf)
        winner = tf.argmax(means, 1, tf.int32)
        row, token = (tf.gather(each, winner, batch_dims=1) for each in (rows, tokens))
        is_better = tf.reduce_max(means, 1) > now.finished[:, 0]
        ended = appended(tf.gather(now.text, row), start.lengths + best.step, token)
        finished = tf.math.top_k(tf.concat([now.finished, means], 1), beams).values

        # The best candidates without a stop token go on, while one beats a finished text so far.
        may_go_on = ~sampling.is_stop(tf.range(size), choice)
        totals, rows, tokens = best_of(tf.where(may_go_on, candidates, -math.inf))
        text, cache = _rows((now.text, cache), tf.reshape(rows, [batch * beams]))
        text = appended(text, lengths, tf.reshape(tokens, [batch * beams]))
        best = best._replace(
            text=tf.where(is_better[:, None], ended, best.text),
            lengths=tf.where(is_better, start.lengths + count, best.lengths),
            is_done=totals[:, 0] / tf.cast(count, tf.float32) <= finished[:, -1],
            has_logits=has_logits,
            step=count,
        )
        return (_Search(best, finished, text, totals, cache),)

    # All beams start from the same text, so only the first one counts.
    totals = tf.where(tf.equal(tf.range(beams), 0), 0.0, nothing)
    first = _Search(start._replace(cache=()), nothing, text, totals, cache)
    (last,) = tf.while_loop(goes_on, step, (first,))
    found_a_text = (last.finished[:, 0] > -math.inf) | tf.equal(n, 0)
    return last.best._replace(has_logits=last.best.has_logits & found_a_text)


def _rows(tensors: Nest, rows: tf.Tensor) -> Nest:
    return tf.nest.map_structure(
        lambda x: x if x is None else tf.gather(x, sharded.beside(rows, x)), tensors
    )
