"""GPT-2 (Radford et al., 2019)."""

from collections.abc import Sequence

import tensorflow as tf

from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag, Size, TensorLike
from ...base import AbstractModule
from ...layers import checks
from ...layers.dropout import Dropout
from ...layers.multi_head import AttentionCache, MultiHeadAttention
from ...layers.normalization import LayerNorm
from ...util import scope_of
from . import tokens
from .activations import tanh_gelu
from .tokens import Activation, Cache, TokenModel, dense


class GPT2(TokenModel):
    """A language model with learned positions and layer norm. The defaults are GPT-2 small's.

    Args:
        mlp_size: The width inside each block's MLP; by default `4 * hidden_size`.
        max_positions: The length of the longest sequence.
        tie_embeddings: Whether the logits use the table of tokens, or a `head` of their own.
        eps: That of the layer norms.
        dropout_rate: For what each attention and MLP adds.
        attention_scale: The factor of attention's scores, if not `1 / sqrt(size of a head)`.
        scale_by_depth: Whether block `i` also divides its scores by `i + 1`.
        dtype: The type of the weights and the logits.
        stop_tokens: The ids that end a text, at which `generate` stops.

    >>> model = snt.nets.GPT2(vocab_size=100, hidden_size=16, num_layers=2, num_heads=4)
    >>> model([[5, 8, 13]]).shape
    TensorShape([1, 3, 100])
    """

    stop_tokens: Sequence[int] = ()  # Pickles of Sestet 0.1 lack the attribute.

    def __init__(
        self,
        vocab_size: int = 50257,
        hidden_size: int = 768,
        num_layers: int = 12,
        num_heads: int = 12,
        mlp_size: int | None = None,
        max_positions: int = 1024,
        activation: Activation = tanh_gelu,
        tie_embeddings: bool = True,
        eps: float = 1e-5,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.1,
        embedding_dropout_rate: float = 0.1,
        attention_scale: float | None = None,
        scale_by_depth: bool = False,
        dtype: DTypeLike = tf.float32,
        custom_getter: CustomGetter = None,
        name: str = "gpt2",
        stop_tokens: Sequence[int] = (),
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        self.stop_tokens = stop_tokens
        self.vocab_size, self.max_positions, self._dtype = vocab_size, max_positions, dtype
        self.tie_embeddings = tie_embeddings
        key_size = tokens.head_size(hidden_size, num_heads, self)
        scale = key_size**-0.5 if attention_scale is None else attention_scale
        depths = range(1, checks.as_count(num_layers, "num_layers", self) + 1)
        scales = [scale / depth if scale_by_depth else scale for depth in depths]
        sizes = hidden_size, mlp_size or 4 * hidden_size
        attention: dict[str, Argument] = {
            "num_heads": num_heads,
            "key_size": key_size,
            "dropout_rate": attention_dropout_rate,
        }
        with scope_of(self):
            self._tokens = tokens.table(vocab_size, hidden_size, dtype, "tokens")
            self._positions = tokens.table(max_positions, hidden_size, dtype, "positions")
            self._dropout = Dropout(embedding_dropout_rate)
            self._blocks = [
                Block(*sizes, activation, eps, dropout_rate, f"block_{i}", scale=x, **attention)
                for i, x in enumerate(scales)
            ]
            self._norm = LayerNorm(-1, eps=eps, name="norm")
            self._head = None if tie_embeddings else dense(vocab_size, "head", use_bias=False)

    def initial_cache(self, batch_size: Size, length: Size) -> Cache:
        """An empty cache with room for `length` tokens."""
        tokens.check_length(length, self.max_positions, self)
        return tuple(
            b.attention.initial_cache(batch_size, length, self._dtype) for b in self._blocks
        )

    def _build(
        self,
        ids: TensorLike,
        mask: TensorLike = None,
        is_training: Flag = False,
        cache: Cache | None = None,
    ) -> tf.Tensor | tuple[tf.Tensor, Cache]:
        """Maps `[batch, length]` ids to the `[batch, length, vocab_size]` logits of the next token.

        Args:
            ids: The tokens.
            mask: `[batch, length]`, with 1 or True for a token and 0 or False for padding. A Keras
                mask on `ids` marks padding too. Padding has a position like any token.
            is_training: Whether dropout applies.
            cache: What came before `ids`. The result is then the logits and the extended cache,
                and a mask has an entry for each of its slots.
        """
        text = self._read(ids, mask, cache)
        positions = tokens.columns(text.x, self.max_positions, self)
        if cache is not None:
            positions += cache[0].lengths[:, None]
        x = self._dropout(text.x + self._positions(positions), is_training)
        extended = []
        for block, past in zip(self._blocks, cache or [None] * len(self._blocks), strict=True):
            x, past = block(x, text.mask, past, is_training)
            extended.append(past)
        x = self._norm(x)
        if self._head is None:
            logits = tf.matmul(x, self._tokens.embeddings, transpose_b=True)
        else:
            logits = self._head(x)
        return logits if cache is None else (logits, tuple(extended))


class Block(AbstractModule):
    """Causal attention and an MLP, each of which reads a normalised `x` and adds to it."""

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
            self.attention_norm = LayerNorm(-1, eps=eps, name="attention_norm")
            self.attention = MultiHeadAttention(
                causal=True, fused=True, name="attention", **attention
            )
            self.mlp_norm = LayerNorm(-1, eps=eps, name="mlp_norm")
            self.up, self.down = dense(mlp_size, "mlp_up"), dense(size, "mlp_down")
            self.activation, self.dropout = activation, Dropout(rate)

    def _build(
        self, x: tf.Tensor, mask: tf.Tensor | None, cache: AttentionCache | None, is_training: Flag
    ) -> tuple[tf.Tensor, AttentionCache | None]:
        read = self.attention(self.attention_norm(x), mask, cache=cache, is_training=is_training)
        if cache is not None:
            read, cache = read
        x += self.dropout(read, is_training)
        hidden = self.activation(self.up(self.mlp_norm(x)))
        return x + self.dropout(self.down(hidden), is_training), cache
