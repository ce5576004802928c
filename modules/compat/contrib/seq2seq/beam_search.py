"""Beam search."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from ...._core.hints import Nest, TensorLike
from ...namespaces import gone
from .decoding import Decoder, Step
from .helpers import Embedding, embedding_function


class BeamSearchDecoderState(NamedTuple):
    """What is known of each beam, as `[batch, beam, ...]`."""

    cell_state: Nest
    log_probs: tf.Tensor
    finished: tf.Tensor
    lengths: tf.Tensor
    accumulated_attention_probs: tuple[()] = ()


class BeamSearchDecoderOutput(NamedTuple):
    """One step's best continuations, and the beams that they continue."""

    scores: Nest
    predicted_ids: Nest
    parent_ids: Nest


class FinalBeamSearchDecoderOutput(NamedTuple):
    """The whole sequences, best first, and the steps that led to them."""

    predicted_ids: tf.Tensor
    beam_search_decoder_output: BeamSearchDecoderOutput


def _map_batched(function: Callable[[tf.Tensor], tf.Tensor], nest: Nest) -> Nest:
    """Maps the tensors that have a batch, which leaves out step counters and histories."""
    return tf.nest.map_structure(
        lambda x: x if isinstance(x, tf.TensorArray) or x.shape.rank == 0 else function(x), nest
    )


def _with_leading(x: tf.Tensor, count: int, sizes: list[Any]) -> tf.Tensor:
    """`x`, with its first `count` axes reshaped to `sizes`."""
    result = tf.reshape(x, tf.concat([sizes, tf.shape(x)[count:]], 0))
    static = [tf.get_static_value(tf.convert_to_tensor(size)) for size in sizes]
    return tf.ensure_shape(result, tf.TensorShape(static).concatenate(x.shape[count:]))


def tile_batch(t: Nest, multiplier: int, name: str | None = None) -> Nest:
    """Repeats each example `multiplier` times in a row."""
    with tf.name_scope(name or "tile_batch"):

        def repeat(x: TensorLike) -> tf.Tensor:
            x = tf.convert_to_tensor(x)
            if not x.shape.rank:
                raise ValueError(f"tile_batch needs a batch axis, but got shape {x.shape}.")
            batch_size = tf.compat.dimension_value(x.shape[0]) or tf.shape(x)[0]
            return tf.gather(x, tf.range(batch_size * multiplier) // multiplier)

        return tf.nest.map_structure(repeat, t)


def gather_tree(
    step_ids: TensorLike,
    parent_ids: TensorLike,
    max_sequence_lengths: TensorLike,
    end_token: TensorLike,
    name: str | None = None,
) -> tf.Tensor:
    """Follows `[time, batch, beam]` parents backwards. All after an `end_token` is that token."""
    with tf.name_scope(name or "gather_tree"):
        step_ids, parent_ids = tf.convert_to_tensor(step_ids), tf.convert_to_tensor(parent_ids)
        lengths = tf.convert_to_tensor(max_sequence_lengths)[:, None]

        def step_back(carried: Nest, time: tf.Tensor) -> Nest:
            beams, is_inside = carried[0], time < lengths
            ids, parents = (tf.gather(x[time], beams, batch_dims=1) for x in (step_ids, parent_ids))
            return tf.where(is_inside, parents, beams), tf.where(is_inside, ids, end_token)

        beams = tf.zeros_like(step_ids[0]) + tf.range(tf.shape(step_ids)[2])
        beams.set_shape(step_ids.shape[1:])
        _, ids = tf.scan(step_back, tf.range(tf.shape(step_ids)[0]), (beams, beams), reverse=True)
        has_ended = tf.cumsum(tf.cast(tf.equal(ids, end_token), tf.int32)) > 0
        return tf.where(has_ended, end_token, ids)


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_width` likeliest sequences. Tile the state and memory with `tile_batch`.

    A score is the log probability over `((5 + length) / 6) ** length_penalty_weight`.
    """

    tracks_own_finished = True

    def __init__(
        self,
        cell: Any,
        embedding: Embedding,
        start_tokens: TensorLike,
        end_token: TensorLike,
        initial_state: Nest,
        beam_width: int,
        output_layer: Callable[[tf.Tensor], tf.Tensor] | None = None,
        length_penalty_weight: float = 0.0,
        coverage_penalty_weight: float = 0.0,
        reorder_tensor_arrays: bool = True,
    ) -> None:
        leaves = tf.nest.flatten(initial_state)
        if coverage_penalty_weight != 0:
            gone("Beam search's coverage penalty", "Leave coverage_penalty_weight at 0.")
        if reorder_tensor_arrays and any(isinstance(leaf, tf.TensorArray) for leaf in leaves):
            advice = "Turn alignment_history off, or pass reorder_tensor_arrays=False."
            gone("Beam search's reordering of histories", advice)
        self._cell, self._embed = cell, embedding_function(embedding)
        self._start_tokens = tf.convert_to_tensor(start_tokens, tf.int32)
        self._end_token = tf.convert_to_tensor(end_token, tf.int32)
        self._initial_state, self._width, self._dtype = initial_state, beam_width, leaves[0].dtype
        self._output_layer = output_layer or tf.identity
        self._length_penalty_weight = length_penalty_weight
        self.batch_size = tf.size(self._start_tokens)
        self.output_size = BeamSearchDecoderOutput(*[tf.TensorShape([beam_width])] * 3)
        self.output_dtype = BeamSearchDecoderOutput(self._dtype, tf.int32, tf.int32)

    def _split(self, x: tf.Tensor) -> tf.Tensor:
        return _with_leading(x, 1, [self.batch_size, self._width])

    def _merge(self, x: tf.Tensor) -> tf.Tensor:
        size = tf.get_static_value(self.batch_size)
        return _with_leading(x, 2, [(self.batch_size if size is None else size) * self._width])

    def initialize(self, name: str | None = None) -> tuple[tf.Tensor, Nest, Nest]:
        # All beams start alike, so only the first is alive.
        tokens = self._split(tile_batch(self._start_tokens, self._width))
        finished = tf.zeros_like(tokens) + tf.range(self._width) > 0
        state = BeamSearchDecoderState(
            _map_batched(self._split, self._initial_state),
            tf.where(finished, tf.constant(-math.inf, self._dtype), 0),
            finished,
            tf.zeros_like(tokens, tf.int64),
        )
        return finished, self._embed(tokens), state

    def step(self, time: tf.Tensor, inputs: Nest, state: Nest, name: str | None = None) -> Step:
        outputs, cell_state = self._cell(*_map_batched(self._merge, (inputs, state.cell_state)))
        logits = self._output_layer(self._split(outputs))
        vocabulary = tf.shape(logits)[-1]
        is_end, was_finished = tf.equal(tf.range(vocabulary), self._end_token), state.finished

        # A finished beam goes on with the end token alone, at no cost.
        only_end = tf.where(is_end, tf.zeros([], logits.dtype), logits.dtype.min)
        step_log_probs = tf.where(was_finished[..., None], only_end, tf.nn.log_softmax(logits))
        log_probs = state.log_probs[..., None] + step_log_probs
        lengths = state.lengths[..., None] + tf.cast(~is_end & ~was_finished[..., None], tf.int64)
        penalty = ((5 + tf.cast(lengths, logits.dtype)) / 6) ** self._length_penalty_weight

        flat_shape = [self.batch_size, -1]
        scores, best = tf.math.top_k(tf.reshape(log_probs / penalty, flat_shape), self._width)
        scores, best = (tf.ensure_shape(x, was_finished.shape) for x in (scores, best))
        ids, parents = best % vocabulary, best // vocabulary

        def of_parents(x: tf.Tensor) -> tf.Tensor:
            return tf.ensure_shape(tf.gather(x, parents, batch_dims=1), x.shape)

        was_finished = of_parents(was_finished)
        next_state = BeamSearchDecoderState(
            _map_batched(lambda x: of_parents(self._split(x)), cell_state),
            tf.gather(tf.reshape(log_probs, flat_shape), best, batch_dims=1),
            was_finished | tf.equal(ids, self._end_token),
            of_parents(state.lengths) + tf.cast(~was_finished, tf.int64),
        )
        output = BeamSearchDecoderOutput(scores, ids, parents)
        return output, next_state, self._embed(ids), next_state.finished

    def finalize(self, outputs: Nest, final_state: Nest, sequence_lengths: tf.Tensor) -> Nest:
        longest = tf.cast(tf.reduce_max(final_state.lengths, 1), tf.int32)
        ids = gather_tree(outputs.predicted_ids, outputs.parent_ids, longest, self._end_token)
        return FinalBeamSearchDecoderOutput(ids, outputs), final_state
