"""Attention over an encoder's outputs, as part of a recurrent cell."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ...._core.hints import DTypeLike, Nest, Size, TensorLike
from ..cells import RNNCell, width
from .decoding import size_after

_v1 = tf.compat.v1
_Normalizer = Callable[[tf.Tensor], tf.Tensor]
_KeysAndValues = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def _dense(size: int, name: str, dtype: DTypeLike | None) -> Callable[[tf.Tensor], tf.Tensor]:
    return _v1.layers.Dense(size, use_bias=False, name=name, dtype=dtype or tf.float32)


def hardmax(logits: TensorLike, name: str | None = None) -> tf.Tensor:
    """One for the largest entry of the last axis, and zero for the others."""
    logits = tf.convert_to_tensor(logits)
    return tf.one_hot(tf.argmax(logits, -1), tf.shape(logits)[-1], dtype=logits.dtype, name=name)


class AttentionMechanism:
    """The base of what turns a query and a state into alignments and the next state."""


class _Attention(AttentionMechanism):
    """Holds the memory, which is zero past each sequence's end, and turns scores to alignments."""

    def __init__(
        self,
        num_units: int,
        memory: TensorLike,
        lengths: TensorLike,
        probability_fn: _Normalizer | None,
        score_mask_value: TensorLike,
        dtype: DTypeLike | None,
        custom_key_value_fn: _KeysAndValues | None,
    ) -> None:
        self.values = tf.convert_to_tensor(memory)
        if self.values.shape.rank != 3:
            raise ValueError(f"The memory must be [batch, time, size], not {self.values.shape}.")
        self.batch_size, self.alignments_size = (
            tf.compat.dimension_value(self.values.shape[axis]) or tf.shape(self.values)[axis]
            for axis in (0, 1)
        )
        self.state_size = self.alignments_size
        self._mask = None
        if lengths is not None:
            positive = _v1.assert_positive(lengths, message="A memory must not be empty.")
            with tf.control_dependencies([positive]):
                self._mask = tf.sequence_mask(lengths, self.alignments_size)
            self.values *= tf.cast(self._mask, self.values.dtype)[..., None]
        self.memory_layer = _dense(num_units, "memory_layer", dtype)
        self.keys = self.memory_layer(self.values)
        if custom_key_value_fn is not None:
            self.keys, self.values = custom_key_value_fn(self.keys, self.values)
        self._normalize = probability_fn or tf.nn.softmax
        self._masked_score = -math.inf if score_mask_value is None else score_mask_value

    def initial_alignments(self, batch_size: Size, dtype: DTypeLike) -> tf.Tensor:
        return tf.zeros([batch_size, self.alignments_size], dtype)

    initial_state = initial_alignments

    def _aligned(self, scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if self._mask is not None:
            scores = tf.where(self._mask, scores, tf.cast(self._masked_score, scores.dtype))
        alignments = self._normalize(scores)
        return alignments, alignments


class LuongAttention(_Attention):
    """Scores that are products of the query and the keys (Luong et al., 2015)."""

    def __init__(
        self,
        num_units: int,
        memory: TensorLike,
        memory_sequence_length: TensorLike = None,
        scale: bool = False,
        probability_fn: _Normalizer | None = None,
        score_mask_value: TensorLike = None,
        dtype: DTypeLike | None = None,
        custom_key_value_fn: _KeysAndValues | None = None,
        name: str = "LuongAttention",
    ) -> None:
        options = probability_fn, score_mask_value, dtype, custom_key_value_fn
        super().__init__(num_units, memory, memory_sequence_length, *options)
        self._scale = scale

    def __call__(self, query: tf.Tensor, state: Nest) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the alignments, which are also the next state."""
        if width(query) != width(self.keys):
            raise ValueError(f"num_units must be the size of the query, which is {width(query)}.")
        with _v1.variable_scope(None, "luong_attention"):
            scores = tf.linalg.matvec(self.keys, query)
            if self._scale:
                scores *= _v1.get_variable("attention_g", [], query.dtype, _v1.ones_initializer())
        return self._aligned(scores)


class BahdanauAttention(_Attention):
    """Scores from a small network on the query and the keys (Bahdanau et al., 2015)."""

    def __init__(
        self,
        num_units: int,
        memory: TensorLike,
        memory_sequence_length: TensorLike = None,
        normalize: bool = False,
        probability_fn: _Normalizer | None = None,
        score_mask_value: TensorLike = None,
        dtype: DTypeLike | None = None,
        custom_key_value_fn: _KeysAndValues | None = None,
        name: str = "BahdanauAttention",
    ) -> None:
        options = probability_fn, score_mask_value, dtype, custom_key_value_fn
        super().__init__(num_units, memory, memory_sequence_length, *options)
        self.query_layer = _dense(num_units, "query_layer", dtype)
        self._has_weight_norm = normalize

    def __call__(self, query: tf.Tensor, state: Nest) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the alignments, which are also the next state."""
        size, dtype = width(self.keys), query.dtype
        with _v1.variable_scope(None, "bahdanau_attention"):
            hidden = self.keys + self.query_layer(query)[:, None]
            v = _v1.get_variable("attention_v", [size], dtype)
            if self._has_weight_norm:
                g = _v1.get_variable("attention_g", [], dtype, _v1.constant_initializer(size**-0.5))
                hidden += _v1.get_variable("attention_b", [size], dtype, _v1.zeros_initializer())
                v = g * v / tf.norm(v)
            return self._aligned(tf.reduce_sum(v * tf.tanh(hidden), 2))


class AttentionWrapperState(NamedTuple):
    """The state of an `AttentionWrapper`."""

    cell_state: Nest
    attention: Nest
    time: Nest
    alignments: Nest
    alignment_history: Nest
    attention_state: Nest

    def clone(self, **kwargs: Nest) -> "AttentionWrapperState":
        """A copy with some fields replaced."""
        return self._replace(**kwargs)


def _attend(
    mechanism: Any, query: tf.Tensor, state: Nest, layer: Callable[[tf.Tensor], tf.Tensor] | None
) -> tuple[tf.Tensor, tf.Tensor, Nest]:
    alignments, state = mechanism(query, state=state)
    context = tf.linalg.matvec(mechanism.values, alignments, transpose_a=True)
    return context if layer is None else layer(tf.concat([query, context], 1)), alignments, state


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


class AttentionWrapper(RNNCell):
    """A cell that attends with its output, and reads the result with its next input."""

    def __init__(
        self,
        cell: Any,
        attention_mechanism: AttentionMechanism | Sequence[AttentionMechanism],
        attention_layer_size: int | Sequence[int] | None = None,
        alignment_history: bool = False,
        cell_input_fn: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
        output_attention: bool = True,
        initial_cell_state: Nest = None,
        name: str | None = None,
        attention_layer: Any = None,
        attention_fn: Callable[..., tuple[tf.Tensor, tf.Tensor, Nest]] | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self._cell, self._mechanisms = cell, _listed(attention_mechanism)
        self._is_multi = isinstance(attention_mechanism, list | tuple)
        if not all(isinstance(each, AttentionMechanism) for each in self._mechanisms):
            raise TypeError(f"Expected an AttentionMechanism, but got {attention_mechanism!r}.")
        if attention_layer_size is not None:
            if attention_layer is not None:
                raise ValueError("Give attention_layer_size or attention_layer, not both.")
            values_dtype = self._mechanisms[0].values.dtype
            sizes = _listed(attention_layer_size)
            attention_layer = [_dense(size, "attention_layer", values_dtype) for size in sizes]
        count = len(self._mechanisms)
        self._attention_layers = (
            [None] * count if attention_layer is None else _listed(attention_layer)
        )
        if len(self._attention_layers) != count:
            raise ValueError(f"{count} attention mechanisms need as many attention layers.")
        self._attention_size = sum(
            width(each.values)
            if layer is None
            else int(
                size_after(layer, int(sum(_listed(cell.output_size))) + width(each.values))[-1]
            )
            for each, layer in zip(self._mechanisms, self._attention_layers, strict=True)
        )
        self._join = cell_input_fn or (lambda inputs, attention: tf.concat([inputs, attention], -1))
        self._attend = attention_fn or _attend
        self._keeps_history, self._output_attention = alignment_history, output_attention
        self._first_state = lambda: initial_cell_state  # A layer would wrap a nest that it holds.

    def _for_each(self, function: Callable[[Any], Nest]) -> Nest:
        return self._packed([function(each) for each in self._mechanisms])

    def _packed(self, values: Sequence[Nest]) -> Nest:
        return tuple(values) if self._is_multi else values[0]

    @property
    def output_size(self) -> Nest:
        """That of the attention, or of the cell."""
        return self._attention_size if self._output_attention else self._cell.output_size

    @property
    def state_size(self) -> AttentionWrapperState:
        """The sizes of the state."""
        return AttentionWrapperState(
            self._cell.state_size,
            self._attention_size,
            tf.TensorShape([]),
            self._for_each(lambda each: each.alignments_size),
            self._for_each(lambda each: each.alignments_size if self._keeps_history else ()),
            self._for_each(lambda each: each.state_size),
        )

    def zero_state(self, batch_size: Size, dtype: DTypeLike) -> AttentionWrapperState:
        """The first state. Under beam search, `batch_size` counts the beams too."""

        def history(mechanism: Any) -> Nest:
            shape = mechanism.initial_alignments(batch_size, dtype).shape
            array = tf.TensorArray(dtype, 0, dynamic_size=True, element_shape=shape)
            return array if self._keeps_history else ()

        given = self._first_state()
        return AttentionWrapperState(
            self._cell.zero_state(batch_size, dtype) if given is None else given,
            tf.zeros([batch_size, self._attention_size], dtype),
            tf.constant(0),
            self._for_each(lambda each: each.initial_alignments(batch_size, dtype)),
            self._for_each(history),
            self._for_each(lambda each: each.initial_state(batch_size, dtype)),
        )

    def call(self, inputs: tf.Tensor, state: AttentionWrapperState) -> tuple[Nest, Nest]:
        """One step."""
        if not isinstance(state, AttentionWrapperState):
            raise TypeError("Start from zero_state(...).clone(cell_state=...), not a cell's state.")
        output, cell_state = self._cell(self._join(inputs, state.attention), state.cell_state)
        states, histories = (
            each if self._is_multi else [each]
            for each in (state.attention_state, state.alignment_history)
        )
        message = "The memory's batch differs from the query's. For beam search use tile_batch."
        checks = [
            _v1.assert_equal(tf.shape(output)[0], each.batch_size, message=message)
            for each in self._mechanisms
        ]
        with tf.control_dependencies(checks):
            output = tf.identity(output)
        rows = zip(self._mechanisms, states, self._attention_layers, strict=True)
        results = [self._attend(each, output, before, layer) for each, before, layer in rows]
        attentions, alignments, next_states = zip(*results, strict=True)
        if self._keeps_history:
            histories = [h.write(state.time, a) for h, a in zip(histories, alignments, strict=True)]
        attention = tf.concat(attentions, 1)
        per_mechanism = map(self._packed, (alignments, list(histories), next_states))
        next_state = AttentionWrapperState(cell_state, attention, state.time + 1, *per_mechanism)
        return attention if self._output_attention else output, next_state
