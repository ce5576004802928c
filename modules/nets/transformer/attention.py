"""Multi-head attention over a memory and a chunk of steps."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..._core import meshes
from ..._core.hints import CustomGetter, Flag, Scalar, Size
from ..._core.noise import dropout
from ...base import AbstractModule
from ...layers import checks
from ...layers.linear import Linear
from ...layers.structure import BatchApply
from ...util import scope_of
from .blocks import variance_scaling
from .positions import Encodings, rel_shift
from .state import AttentionState, LayerState, memories, size


def simple_attention(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Dot-product attention with no scaling, positions or mask."""
    return tf.matmul(tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)), values)


class MultiheadAttention(AbstractModule):
    """Scaled dot-product attention with several heads, and an output projection.

    Args:
        value_size: The size of a head's values.
        key_size: The size of a head's keys and queries.
        num_heads: The number of heads.
        mask: Added to the logits, of shape `[batch, heads, queries, keys]`.
        scaling: Whether queries are divided by the root of `key_size`.
        positional_encodings: A pair of encodings, for the keys and the queries, which are added to
            their inputs. With relative positions, a list with a pair for each memory, oldest first.
            If `mask` does not hide later steps, the last needs a third tensor: see `Encodings`.
        use_relative_positions: Whether positions give logits of their own, as in Transformer-XL.
        init_std: The projections start with variance `init_std / input size`.
    """

    def __init__(
        self,
        value_size: int,
        key_size: int,
        num_heads: int,
        mask: tf.Tensor | None = None,
        scaling: bool = True,
        positional_encodings: Encodings | None = None,
        use_relative_positions: bool = False,
        init_std: float = 2.0,
        name: str | None = "multihead_attention",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        self._value_size = value_size
        self._key_size = key_size
        self._num_heads = num_heads
        self._mask = mask
        self._scaling = scaling
        self._positional_encodings = positional_encodings
        self._use_relative_positions = use_relative_positions
        self._initializer = variance_scaling(init_std)
        with scope_of(self):
            self._output = BatchApply(Linear(value_size * num_heads))

    def multihead_linear(
        self, inputs: tf.Tensor, name: str, stop_gradient: bool = False
    ) -> tf.Tensor:
        """Projects `[batch, steps, width]` to `[batch, heads, steps, size]`.

        Args:
            name: Which projection: `"query"`, `"key"` or `"value"`.
            stop_gradient: Whether to keep gradients from the projection's weights.
        """
        inputs = checks.as_tensor(inputs)
        width, heads = size(inputs, -1), self._num_heads
        head_size = self._value_size if name == "value" else self._key_size
        shape = width, heads * head_size
        w = self.add_variable(
            f"{name}/linear/w", shape, inputs.dtype, True, self._initializer, role="kernel"
        )
        w = tf.reshape(meshes.replicated(w), [width, heads, head_size])
        w = tf.stop_gradient(w) if stop_gradient else w
        return meshes.whole_examples(tf.einsum("btw,whs->bhts", meshes.whole_examples(inputs), w))

    def _build(
        self,
        inputs: tf.Tensor,
        query_inputs: tf.Tensor | None = None,
        state: LayerState | None = None,
        is_training: Flag | None = False,
        dropout_keep_prob: Scalar = 0.5,
        *,
        mask: tf.Tensor | None = None,
        positional_encodings: Encodings | None = None,
    ) -> tuple[tf.Tensor, AttentionState]:
        """Attends from `query_inputs`, by default `inputs`, to the memory `state` and `inputs`.

        `mask` and `positional_encodings` take the place of the constructor's for this call.
        """
        inputs = checks.as_tensor(inputs)
        mask = self._mask if mask is None else mask
        encodings = positional_encodings or self._positional_encodings
        attended = inputs if state is None else tf.concat([*memories(state), inputs], 1)
        key_inputs, query_inputs = attended, inputs if query_inputs is None else query_inputs
        if encodings and not self._use_relative_positions:
            key_positions, query_positions = encodings
            key_inputs, query_inputs = key_inputs + key_positions, query_inputs + query_positions

        queries = self.multihead_linear(query_inputs, "query")
        keys = self.multihead_linear(key_inputs, "key")
        values = self.multihead_linear(attended, "value")
        if self._scaling:
            queries *= self._key_size**-0.5
        if self._use_relative_positions:
            content = tf.matmul(self._biased(queries, "r_w_bias"), keys, transpose_b=True)
            logits = content + self._position_logits(queries, encodings, size(attended, 1))
        else:
            logits = content = tf.matmul(queries, keys, transpose_b=True)
        weights = tf.nn.softmax(logits if mask is None else logits + mask)
        if is_training is not None:
            weights = dropout(weights, 1 - dropout_keep_prob, is_training)

        read = tf.matmul(weights, values)
        # With sizes from after the transpose, tf2onnx would get the shape of a single head wrong.
        shape = [size(read, 0), size(read, 2), self._num_heads * self._value_size]
        outputs = self._output(tf.reshape(tf.transpose(read, [0, 2, 1, 3]), shape))
        return outputs, AttentionState(queries, keys, values, content, weights, inputs, outputs)

    def _biased(self, queries: tf.Tensor, name: str) -> tf.Tensor:
        shape = 1, self._num_heads, 1, self._key_size
        # The role is "embedding" because this bias is a learned query for each head, and stored
        # models have the variables that getters add for that role.
        bias = self.add_variable(name, shape, queries.dtype, role="embedding")
        return queries + meshes.replicated(bias)

    def _position_logits(
        self, queries: tf.Tensor, encodings: Sequence[Any] | None, num_keys: Size
    ) -> tf.Tensor:
        """Each memory measures distances as if the chunk came straight after it."""
        if not encodings:
            raise TypeError(
                f"{self.scope_name}: use_relative_positions needs positional_encodings, a list "
                "with a pair (key encodings, query encodings) for each memory."
            )
        parts = []
        for index, (positions, _, *later) in enumerate(encodings):
            is_newest = index == len(encodings) - 1
            suffix = "" if is_newest else f"_{index}"
            positions = positions[:, -num_keys:]
            signed = tf.concat([positions, *later], 1) if later else positions
            keys = self.multihead_linear(signed, f"relative_keys{suffix}")
            biased = self._biased(queries, f"r_r_bias{suffix}")
            logits = rel_shift(tf.matmul(biased, keys, transpose_b=True))
            logits = logits[..., : size(positions, 1)] if later else logits
            parts.append(logits if is_newest else logits[..., : -size(queries, 2)])
        return tf.concat(parts, -1)
