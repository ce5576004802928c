"""BERT (Devlin et al., 2019)."""

import tensorflow as tf

from ... import errors
from ..._core import runtime_checks
from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag, TensorLike
from ...base import AbstractModule
from ...layers import checks
from ...layers.dropout import Dropout
from ...layers.multi_head import MultiHeadAttention
from ...layers.normalization import LayerNorm
from ...util import scope_of
from . import tokens
from .tokens import Activation, dense


class BERT(AbstractModule):
    """An encoder of text in which each token sees all others. The defaults are BERT base's.

    It has no head: pool its outputs, or add a `Linear` for your task.

    Args:
        mlp_size: The width inside each block's MLP; by default `4 * hidden_size`.
        max_positions: The length of the longest sequence.
        num_token_types: The number of segments, such as a question and its answer.
        eps: That of the layer norms.
        dropout_rate: For the embeddings, and for what each attention and MLP adds.
        dtype: The type of the weights and the outputs.

    >>> model = snt.nets.BERT(vocab_size=100, hidden_size=16, num_layers=2, num_heads=4)
    >>> model([[5, 8, 0]], mask=[[1, 1, 0]]).shape
    TensorShape([1, 3, 16])
    """

    def __init__(
        self,
        vocab_size: int = 30522,
        hidden_size: int = 768,
        num_layers: int = 12,
        num_heads: int = 12,
        mlp_size: int | None = None,
        max_positions: int = 512,
        num_token_types: int = 2,
        activation: Activation = tf.nn.gelu,
        eps: float = 1e-12,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.1,
        dtype: DTypeLike = tf.float32,
        custom_getter: CustomGetter = None,
        name: str = "bert",
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        self.vocab_size, self.max_positions = vocab_size, max_positions
        sizes = hidden_size, mlp_size or 4 * hidden_size
        attention: dict[str, Argument] = {
            "num_heads": num_heads,
            "key_size": tokens.head_size(hidden_size, num_heads, self),
            "dropout_rate": attention_dropout_rate,
        }
        with scope_of(self):
            self._tokens = tokens.table(vocab_size, hidden_size, dtype, "tokens")
            self._positions = tokens.table(max_positions, hidden_size, dtype, "positions")
            self._types = tokens.table(num_token_types, hidden_size, dtype, "token_types")
            self._norm, self._dropout = LayerNorm(-1, eps=eps, name="norm"), Dropout(dropout_rate)
            self._blocks = [
                Block(*sizes, activation, eps, dropout_rate, f"block_{i}", **attention)
                for i in range(checks.as_count(num_layers, "num_layers", self))
            ]

    def _build(
        self,
        ids: TensorLike,
        mask: TensorLike = None,
        token_types: TensorLike = None,
        is_training: Flag = False,
    ) -> tf.Tensor:
        """Maps `[batch, length]` ids to the `[batch, length, hidden_size]` last hidden states.

        Args:
            ids: The tokens.
            mask: `[batch, length]`, with 1 or True for a token and 0 or False for padding. A Keras
                mask on `ids` marks padding too.
            token_types: `[batch, length]`, the segment of each token; by default 0.
            is_training: Whether dropout applies.
        """
        ids = tokens.as_ids(ids, self)
        types = tf.zeros_like(ids) if token_types is None else checks.as_tensor(token_types)
        if not types.shape.is_compatible_with(ids.shape):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: token_types must have the shape of the ids, {ids.shape}, but "
                f"has {types.shape}."
            )
        positions = tokens.positions(ids, self.max_positions, self)
        x = self._tokens(ids) + self._types(types) + self._positions(positions)
        if token_types is not None:
            problem = f"{self.scope_name}: token_types needs a column for each token."
            x = runtime_checks.of_size(x, tf.shape(types)[-1], tf.shape(ids)[1], problem)
        x, mask = tokens.with_key_mask(x, ids, mask, None, self)
        x = self._dropout(self._norm(x), is_training)
        for block in self._blocks:
            x = block(x, mask, is_training)
        return x


class Block(AbstractModule):
    """Attention and an MLP, each of which adds to `x` before the sum is normalised."""

    def __init__(
        self,
        size: int,
        mlp_size: int,
        activation: Activation,
        eps: float,
        rate: float,
        name: str,
        **attention: Argument,
    ) -> None:
        super().__init__(name=name)
        with scope_of(self):
            self.attention = MultiHeadAttention(name="attention", **attention)
            self.attention_norm = LayerNorm(-1, eps=eps, name="attention_norm")
            self.up, self.down = dense(mlp_size, "mlp_up"), dense(size, "mlp_down")
            self.mlp_norm = LayerNorm(-1, eps=eps, name="mlp_norm")
            self.activation, self.dropout = activation, Dropout(rate)

    def _build(self, x: tf.Tensor, mask: tf.Tensor | None, is_training: Flag) -> tf.Tensor:
        read = self.attention(x, mask, is_training=is_training)
        x = self.attention_norm(x + self.dropout(read, is_training))
        hidden = self.activation(self.up(x))
        return self.mlp_norm(x + self.dropout(self.down(hidden), is_training))
