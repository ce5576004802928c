"""A tower as a recurrent core over chunks, and Transformer-XL, the simplest such core."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from ..._core import flags
from ..._core.hints import CustomGetter, Flag, TensorLike
from ...layers import checks, keras_masks
from ...layers.shapes import with_new_axes
from ...rnn.core import RNNCore
from ...util import scope_of
from ..mlp import MLP
from .blocks import default_mlp, may_drop
from .state import AttentionState, LayerState, push
from .tower import TransformerTower


class ChunkedCore(RNNCore):
    """Embeds a chunk of steps and runs a tower on it. Subclasses keep the tower's memories."""

    def __init__(
        self,
        core_config: Mapping[str, Any],
        chunk_size: int,
        name: str | None,
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        missing = [k for k in ("value_size", "num_heads", "num_layers") if k not in core_config]
        if missing:
            raise KeyError(
                f"{self.scope_name}: core_config has the arguments of TransformerTower, and lacks "
                + ", ".join(missing)
            )
        self._chunk_size = checks.as_size(chunk_size, "chunk_size", self)
        self._num_layers = int(core_config["num_layers"])
        self._width = int(core_config["value_size"] * core_config["num_heads"])
        self._output_width = core_config.get("output_size") or self._width
        # The tower's default rate does not reach the embedding, as in Sonnet 1.
        rate = core_config.get("dropout_rate", 0.0)
        self._keep_prob = 1 - rate
        with scope_of(self):
            self._tower = self._variant_of(TransformerTower)(**core_config)
            self._embed = default_mlp(
                [self._width],
                activate_final=True,
                mlp_class=self._variant_of(MLP),
                use_dropout=may_drop(rate),
            )

    def _as_inputs(self, inputs: TensorLike) -> tf.Tensor:
        keras_masks.refuse(self, inputs, "its memory would keep the padding")
        return checks.as_tensor(inputs)

    def _attend(
        self, inputs: tf.Tensor, state: Sequence[LayerState], is_training: Flag | None
    ) -> tuple[tf.Tensor, list[AttentionState]]:
        if state is None:
            raise TypeError(f"{self.scope_name} needs a state. Start from initial_state(batch).")
        if not inputs.dtype.is_floating:
            raise TypeError(
                f"{self.scope_name} takes floats, but got {inputs.dtype.name}. "
                "Look up token numbers with snt.Embed first."
            )
        chunk = with_new_axes(inputs, 1) if inputs.shape.rank == 2 else inputs
        allowed = [None, None if self._chunk_size else 1, None]
        if chunk.shape.rank != 3 or not chunk.shape.is_compatible_with(allowed):
            expected = "[batch, steps, size]" if self._chunk_size else "[batch, size]"
            raise ValueError(
                f"{self.scope_name} has chunk_size={self._chunk_size}, so takes inputs of shape "
                f"{expected}, but got {inputs.shape}."
            )
        if may_drop(self._tower._dropout_rate):
            is_training = flags.required(is_training, self.scope_name)
        embedded = self._embed(chunk, is_training=is_training, dropout_keep_prob=self._keep_prob)
        outputs, attention = self._tower(embedded, state=state, is_training=is_training)
        return outputs if self._chunk_size else tf.squeeze(outputs, 1), attention

    @property
    def output_size(self) -> tf.TensorShape:
        """`[chunk_size, width]`, or `[width]` if `chunk_size` is 0."""
        steps = [self._chunk_size] if self._chunk_size else []
        return tf.TensorShape([*steps, self._output_width])


class TransformerXL(ChunkedCore):
    """A transformer that reads a chunk at a time, and attends to a memory of the steps before it.

    A layer with a ReLU brings inputs of any size to the tower's width. Gradients pass through the
    state, so stop them where you want them to end. A call needs `is_training`, unless `core_config`
    has a `dropout_rate` of 0. The input layer has dropout only if `core_config` gives that rate.

    Inputs with a Keras mask are refused, because the memory would keep the padding. With
    `use_relative_positions=False`, positions are counted back from the last step, so a step's
    output depends on the length of its chunk.

    Args:
        core_config: The arguments of `TransformerTower`.
        memory_size: How many past steps each layer keeps.
        chunk_size: The steps in one call. With 0, inputs and outputs have no axis for them.

    >>> config = {"value_size": 4, "num_heads": 2, "num_layers": 3}
    >>> core = snt.nets.TransformerXL(config, memory_size=10, chunk_size=5)
    >>> outputs, state = core(tf.ones([1, 5, 3]), core.initial_state(1), is_training=False)
    >>> outputs.shape, len(state), state[0].shape
    (TensorShape([1, 5, 8]), 3, TensorShape([1, 10, 8]))
    """

    def __init__(
        self,
        core_config: Mapping[str, Any],
        memory_size: int,
        chunk_size: int,
        name: str | None = "transformer_xl",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(core_config, chunk_size, name, custom_getter=custom_getter)
        self._memory_size = checks.as_size(memory_size, "memory_size", self)

    def _build(
        self, inputs: tf.Tensor, prev_state: Sequence[tf.Tensor], is_training: Flag | None = None
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the outputs for a chunk `[batch, steps, size]`, and the next state."""
        outputs, attention = self._attend(self._as_inputs(inputs), prev_state, is_training)
        pairs = zip(prev_state, attention, strict=False)
        return outputs, [push(memory, layer.embeddings)[0] for memory, layer in pairs]

    @property
    def state_size(self) -> list[tf.TensorShape]:
        """`[memory_size, width]` for each layer."""
        return [tf.TensorShape([self._memory_size, self._width])] * self._num_layers
