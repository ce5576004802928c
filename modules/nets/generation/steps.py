"""The loop that adds one token to each row at each step."""

from typing import NamedTuple

import tensorflow as tf

from ..._core import seeds
from ..._core.hints import Nest
from ...layers.shapes import sizes_of
from . import sampling
from .choice import Choice, LogitsProcessor
from .language_models import NextLogits


class Progress(NamedTuple):
    """How far the texts have come.

    Attributes:
        text: `[rows, columns]`, the prompts and the new tokens, and then zeros.
        lengths: Those of the rows. A row stops growing with its stop token.
        is_done: Whether each row has stopped.
        has_logits: Whether each row's logits gave a token at every step until it stopped.
        step: The number of steps so far.
        cache: The model's, which has read at least all but the last token of each row.
    """

    text: tf.Tensor
    lengths: tf.Tensor
    is_done: tf.Tensor
    has_logits: tf.Tensor
    step: tf.Tensor
    cache: Nest


def advance(
    next_logits: NextLogits,
    process_logits: LogitsProcessor | None,
    progress: Progress,
    memory: Nest,
    choice: Choice,
    until: tf.Tensor,
) -> Progress:
    """Takes steps until there have been `until` of them, or all rows have stopped."""

    def goes_on(now: Progress) -> tf.Tensor:
        return (now.step < until) & ~tf.reduce_all(now.is_done)

    def step(now: Progress) -> tuple[Progress]:
        text, lengths, is_done, has_logits, number, cache = now
        with seeds.in_step(number):
            logits, cache = next_logits(memory, text, lengths, cache)
            logits = sampling.processed(logits, text, lengths, choice, process_logits)
            tokens = sampling.pick(logits, choice)
        has_logits &= is_done | sampling.has_a_likeliest(logits)
        grows = has_logits & ~is_done
        text = appended(text, lengths, tf.where(grows, tokens, 0))
        lengths += tf.cast(grows, tf.int32)
        is_done = ~grows | sampling.is_stop(tokens, choice)
        return (Progress(text, lengths, is_done, has_logits, number + 1, cache),)

    return tf.while_loop(goes_on, step, (progress,))[0]


def advance_in_place(
    next_logits: NextLogits,
    process_logits: LogitsProcessor | None,
    progress: Progress,
    memory: Nest,
    choice: Choice,
    until: tf.Tensor,
) -> Progress:
    """`advance` for a cache of variables, which the result leaves out.

    XLA updates variables in place, whereas each call would copy a whole cache of tensors.
    """
    variables = progress.cache
    now = progress._replace(cache=tf.nest.map_structure(tf.convert_to_tensor, variables))
    now = advance(next_logits, process_logits, now, memory, choice, until)
    tf.nest.map_structure(lambda variable, value: variable.assign(value), variables, now.cache)
    return now._replace(cache=())


def appended(text: tf.Tensor, lengths: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
    """`text`, with a token after the end of each row."""
    is_next = tf.equal(tf.range(sizes_of(text)[1]), lengths[:, None])
    return tf.where(is_next, tokens[:, None], text)
