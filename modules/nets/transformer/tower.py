"""A stack of attention layers."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from ..._core import flags
from ..._core.hints import CustomGetter, Flag, Scalar, Size, TensorLike
from ..._core.noise import dropout
from ...base import AbstractModule
from ...layers import checks, keras_masks, unused
from ...layers.linear import Linear
from ...layers.shapes import with_new_axes
from ...layers.structure import BatchApply
from ...rnn.arguments import CountError, meaning
from ...util import scope_of
from ..mlp import MLP
from .attention import MultiheadAttention
from .blocks import ResidualDropoutWrapper, check_layer_norm, default_mlp, may_drop
from .positions import Encodings, create_mask, encode, get_position_encodings, padding_mask
from .state import AttentionState, LayerState, memories, size

_FUTURE_POSITIONS = {
    "signed": "to give later steps negative distances",
    "shifted": "for weights from Sonnet 1 or Sestet 0.1, where later steps get position logits "
    "that were meant for the next query",
}


class TransformerTower(AbstractModule):
    """Layers of self-attention and an MLP, each with a residual connection.

    Its width, which the inputs must have, is `value_size * num_heads`.

    Args:
        value_size: The size of each head's values.
        num_heads: The number of heads in each layer.
        num_layers: The number of layers.
        causal: Whether a step sees only itself and earlier steps.
        key_size: The size of each head's keys and queries; by default `value_size`.
        shared_attention: Whether all layers use the attention weights of the first.
        output_size: If given, a last linear layer projects the outputs to this size.
        mlp_hidden_sizes: The sizes of the hidden layers of each MLP.
        dropout_rate: The share of positions, attention weights and activations to drop in training.
        use_relative_positions: Whether the distance between two steps adds to their logit, as in
            Transformer-XL. If not, encodings of each step's distance from the last step are added
            to the inputs of keys and queries.
        clamp_time_range: If above 0, all greater distances count as this one.
        same_attention_length: Whether every step looks back only as far as the memory is long. It
            needs `causal`, and has no effect without a memory.
        layer_norm: `"input"` normalises before attention and the MLP, `"output"` after their
            residual connections, `"both"` in both places, and None nowhere.
        future_positions: Required with relative positions if not `causal`. `"signed"` gives later
            steps negative distances, as in XLNet, and is right for a new model. `"shifted"` gives
            them position logits of the next query, which mean nothing, but which weights from
            Sonnet 1 and Sestet 0.1 were trained with.

    >>> tower = snt.nets.TransformerTower(value_size=4, num_heads=2, num_layers=3)
    >>> outputs, attention = tower(tf.ones([1, 5, 8]), is_training=False)
    >>> outputs.shape, attention[0].weights.shape
    (TensorShape([1, 5, 8]), TensorShape([1, 2, 5, 5]))
    """

    def __init__(
        self,
        value_size: int,
        num_heads: int,
        num_layers: int,
        causal: bool = True,
        key_size: int | None = None,
        shared_attention: bool = False,
        output_size: int | None = None,
        mlp_hidden_sizes: Iterable[int] = (1024,),
        dropout_rate: Scalar = 0.1,
        use_relative_positions: bool = True,
        clamp_time_range: int = 0,
        same_attention_length: bool = False,
        layer_norm: str | None = "input",
        name: str | None = "transformer_tower",
        custom_getter: CustomGetter = None,
        future_positions: str | None = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        self._value_size = self._positive(value_size, "value_size")
        self._num_heads = self._positive(num_heads, "num_heads")
        self._num_layers = self._positive(num_layers, "num_layers")
        self._key_size = self._positive(value_size if key_size is None else key_size, "key_size")
        if not tf.is_tensor(dropout_rate) and (dropout_rate is None or not 0 <= dropout_rate < 1):
            raise ValueError(
                f"{self.scope_name}: dropout_rate must lie in [0, 1), but got {dropout_rate!r}."
            )
        if not isinstance(mlp_hidden_sizes, Iterable):
            raise TypeError(
                f"{self.scope_name}: mlp_hidden_sizes must list a size for each layer, as in "
                f"[1024], but got {mlp_hidden_sizes!r}."
            )
        self._width = self._value_size * self._num_heads
        self._causal = causal
        self._shared_attention = shared_attention
        self._mlp_sizes = (*mlp_hidden_sizes, self._width)
        self._dropout_rate = dropout_rate
        self._use_relative_positions = use_relative_positions
        self._clamp_time_range = clamp_time_range
        self._same_attention_length = same_attention_length
        self._layer_norm = layer_norm
        self._future_positions = future_positions
        if (use_relative_positions and not causal) or future_positions is not None:
            meaning(self, "future_positions", future_positions, _FUTURE_POSITIONS)
        check_layer_norm(self, layer_norm)
        if same_attention_length and not causal:
            unused.refuse(
                self,
                "same_attention_length limits how far causal attention looks back, and has no "
                "meaning with causal=False. Leave it out.",
            )
        self._layers: list[tuple[Any, Any]] = []
        with scope_of(self):
            self._mix_condition = BatchApply(Linear(self._width, name="condition"))
            self._output = BatchApply(Linear(output_size, use_bias=False)) if output_size else None

    def _positive(self, value: int, what: str) -> int:
        if not checks.as_size(value, what, self):
            raise ValueError(f"{self.scope_name}: {what} must be at least 1, but got {value!r}.")
        return int(value)

    def get_sublayers(self, is_training: Flag | None) -> tuple[AbstractModule, AbstractModule]:
        """Constructs the attention and the MLP of one layer, each in its residual wrapper.

        The tower's first call asks for each layer's, in that layer's scope, and keeps them.
        """
        init_std = 2 / math.sqrt(self._num_layers)  # Deeper towers start with smaller steps.
        if self._shared_attention and self._layers:
            attention = self.attention_module(0)
        else:
            attention = self._variant_of(MultiheadAttention)(
                self._value_size,
                self._key_size,
                self._num_heads,
                use_relative_positions=self._use_relative_positions,
                init_std=init_std,
            )
        residual, rate = self._variant_of(ResidualDropoutWrapper), self._dropout_rate
        first = residual(attention, rate, self._layer_norm)
        mlp = default_mlp(
            self._mlp_sizes,
            init_std=init_std,
            mlp_class=self._variant_of(MLP),
            use_dropout=may_drop(rate),
        )
        return first, residual(mlp, rate, self._layer_norm)

    def _build(
        self,
        inputs: tf.Tensor,
        state: Sequence[LayerState] | None = None,
        condition: tf.Tensor | None = None,
        is_training: Flag | None = None,
        mask: TensorLike = None,
    ) -> tuple[tf.Tensor, list[AttentionState]]:
        """Returns the outputs, and what each layer attended to.

        Args:
            inputs: Floats of shape `[batch, steps, width]`.
            state: For each layer, a memory of its earlier inputs, `[batch, slots, width]`.
            condition: `[batch, size]`, appended to the inputs of every step. If the result does not
                have the tower's width, a linear layer named `condition` projects it to that.
            is_training: Whether there is dropout. It may be a tensor, and is required unless
                `dropout_rate` is 0.
            mask: Booleans of shape `[batch, steps]`, False for padding, which no other step sees.
                Padding counts in distances, so put it at one end. By default it is the Keras mask
                of `inputs`, if they have one.
        """
        inputs = checks.as_tensor(inputs)
        self._check_inputs(inputs, condition)
        states = self._checked_states(state, inputs.dtype)
        if may_drop(self._dropout_rate):
            is_training = flags.required(is_training, self.scope_name)
        mask = keras_masks.heeded_by(self, inputs) if mask is None else mask
        if mask is not None:
            mask = self._checked_mask(mask, inputs)
            # A weight of zero would not hide NaN.
            inputs = tf.where(tf.expand_dims(mask, 2), inputs, tf.zeros([], inputs.dtype))
        outputs = inputs if condition is None else self._conditioned(inputs, condition)
        for index in range(len(self._layers), self._num_layers):
            with tf.compat.v1.variable_scope(f"layer_{index}"):
                # Not `append`: another thread's first call may have added this layer by now.
                self._layers[index : index + 1] = [self.get_sublayers(is_training)]

        mask = self._logit_mask(outputs, states, mask)
        encodings = self._position_encodings(outputs, states[0], is_training)
        options = {"is_training": is_training, "dropout_keep_prob": 1 - self._dropout_rate}
        attention_states = []
        for (attention, mlp), memory in zip(self._layers, states, strict=True):
            outputs, attention_state = attention(
                outputs, state=memory, mask=mask, positional_encodings=encodings, **options
            )
            outputs = mlp(outputs, **options)
            attention_states.append(attention_state)
        return outputs if self._output is None else self._output(outputs), attention_states

    def _check_inputs(self, inputs: tf.Tensor, condition: TensorLike) -> None:
        rank = inputs.shape.rank
        if not inputs.dtype.is_floating:
            raise TypeError(
                f"{self.scope_name} takes floats, but got {inputs.dtype.name}. "
                "Look up token numbers with snt.Embed first."
            )
        if rank != 3 or inputs.shape.as_list()[2] is None:
            raise (CountError if rank in (0, 1, 2) else ValueError)(
                f"{self.scope_name} takes inputs of shape [batch, steps, {self._width}], "
                f"but got {inputs.shape}."
            )
        if condition is None and size(inputs, 2) != self._width:
            raise ValueError(
                f"{self.scope_name} takes inputs of width value_size * num_heads = {self._width}, "
                f"but got shape {inputs.shape}. Project them with snt.BatchApply(snt.Linear(...))."
            )

    def _checked_mask(self, mask: TensorLike, inputs: tf.Tensor) -> tf.Tensor:
        mask = checks.as_tensor(mask)
        if mask.dtype != tf.bool or not mask.shape.is_compatible_with(inputs.shape[:2]):
            raise ValueError(
                f"{self.scope_name}: mask must be booleans of shape {inputs.shape[:2]}, with False "
                f"for padding, but is {mask.dtype.name} of shape {mask.shape}."
            )
        # Unlike an assertion, this checks sizes that are unknown here under XLA too.
        return tf.reshape(mask, [size(inputs, 0), size(inputs, 1)])

    def _logit_mask(
        self, inputs: tf.Tensor, states: Sequence[LayerState | None], is_real: tf.Tensor | None
    ) -> tf.Tensor | None:
        """What is added to the logits, to hide the future and the padding."""
        future = create_mask(inputs, states, self._same_attention_length) if self._causal else None
        if is_real is None:
            return future
        slots = sum(size(memory, 1) for memory in memories(states[0]))
        padding = padding_mask(is_real, slots, inputs.dtype)
        return padding if future is None else tf.minimum(future, padding)

    def _conditioned(self, inputs: tf.Tensor, condition: TensorLike) -> tf.Tensor:
        condition = tf.convert_to_tensor(condition, inputs.dtype)
        if condition.shape.rank != 2 or condition.shape.as_list()[1] is None:
            raise ValueError(
                f"{self.scope_name} takes a condition of shape [batch, size] with a known size, "
                f"but got {condition.shape}."
            )
        joined = tf.concat(
            [inputs, tf.tile(with_new_axes(condition, 1), [1, size(inputs, 1), 1])], 2
        )
        return joined if size(joined, 2) == self._width else self._mix_condition(joined)

    def _checked_states(
        self, state: Sequence[LayerState] | None, dtype: tf.DType
    ) -> list[LayerState | None]:
        if state is None:
            return [None] * self._num_layers
        if tf.is_tensor(state) or len(state) != self._num_layers:
            raise CountError(
                f"{self.scope_name} takes a list with a memory for each of its {self._num_layers} "
                f"layers, but got {'one tensor' if tf.is_tensor(state) else len(state)}."
            )
        states = tf.nest.map_structure(
            lambda x: tf.convert_to_tensor(x, dtype_hint=dtype), list(state)
        )
        for memory in (memory for each in states for memory in memories(each)):
            if memory.dtype != dtype or not memory.shape.is_compatible_with(
                [None, None, self._width]
            ):
                raise (ValueError if memory.dtype == dtype else TypeError)(
                    f"{self.scope_name} takes {dtype.name} memories of shape [batch, slots, "
                    f"{self._width}], but got {memory.dtype.name} of shape {memory.shape}."
                )
        return states

    def _position_encodings(
        self, inputs: tf.Tensor, layer_state: LayerState | None, is_training: Flag | None
    ) -> Encodings:
        steps = size(inputs, 1)

        def dropped(encodings: tf.Tensor) -> tf.Tensor:
            if is_training is None:  # The rate is 0.
                return encodings
            return dropout(encodings, self._dropout_rate, is_training)

        def pair(slots: Size) -> tuple[tf.Tensor, ...]:
            encodings = get_position_encodings(
                slots + steps, self._width, self._clamp_time_range, dtype=inputs.dtype
            )
            encodings = dropped(encodings)
            return encodings, encodings[:, slots:]

        slots = [size(memory, 1) for memory in memories(layer_state)] or [0]
        if not self._use_relative_positions:
            return pair(sum(slots))
        pairs = list(map(pair, slots))
        if not self._causal and self._future_positions == "signed":
            distances = -1 - tf.range(steps - 1)
            later = encode(distances, self._width, self._clamp_time_range, inputs.dtype)
            pairs[-1] += (dropped(later),)
        return pairs

    def attention_module(self, i: int) -> MultiheadAttention:
        """The attention of layer `i`, once the tower has been called."""
        if not self._layers:
            raise IndexError(
                f"{self.scope_name} makes its layers in its first call. Call it first."
            )
        return self._layers[i][0].layer
