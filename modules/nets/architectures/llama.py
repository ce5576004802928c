"""Llama (Touvron et al., 2023), and the many models that have its shape, such as SmolLM2."""

from collections.abc import Sequence

import tensorflow as tf

from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag, Size, TensorLike
from ...base import AbstractModule
from ...layers import checks
from ...layers.multi_head import AttentionCache, MultiHeadAttention
from ...layers.multi_head.rotary import Rotary
from ...layers.normalization import RMSNorm
from ...util import scope_of
from . import tokens
from .activations import silu
from .tokens import Activation, Cache, TokenModel, dense


class Llama(TokenModel):
    """A language model with rotary positions, RMS norm and gated MLPs.

    Args:
        mlp_size: The width inside each block's MLP; by default 8/3 of `hidden_size`.
        num_key_heads: The number of heads of keys and values; by default `num_heads`.
        key_size: The size of a head; by default `hidden_size / num_heads`.
        rotary: The base of the rotary positions, or their frequencies.
        activation: That of the gates.
        tie_embeddings: Whether the logits use the table of tokens, or a `head` of their own.
        eps: That of the norms.
        dtype: The type of the weights and the logits.
        stop_tokens: The ids that end a text, at which `generate` stops.

    >>> model = snt.nets.Llama(vocab_size=100, hidden_size=16, num_layers=2, num_heads=4)
    >>> model([[5, 8, 13]]).shape
    TensorShape([1, 3, 100])
    """

    stop_tokens: Sequence[int] = ()  # Pickles of Sestet 0.1 lack the attribute.

    def __init__(
        self,
        vocab_size: int,
        hidden_size: int,
        num_layers: int,
        num_heads: int,
        mlp_size: int | None = None,
        num_key_heads: int | None = None,
        key_size: int | None = None,
        rotary: Rotary = 10_000.0,
        activation: Activation = silu,
        tie_embeddings: bool = False,
        eps: float = 1e-6,
        attention_bias: bool = False,
        mlp_bias: bool = False,
        attention_dropout_rate: float = 0.0,
        dtype: DTypeLike = tf.float32,
        custom_getter: CustomGetter = None,
        name: str = "llama",
        stop_tokens: Sequence[int] = (),
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        self.stop_tokens = stop_tokens
        self.vocab_size, self.tie_embeddings, self._dtype = vocab_size, tie_embeddings, dtype
        sizes = hidden_size, mlp_size or 8 * hidden_size // 3
        attention: dict[str, Argument] = {
            "num_heads": num_heads,
            "key_size": key_size or tokens.head_size(hidden_size, num_heads, self),
            "num_key_heads": num_key_heads,
            "rotary": rotary,
            "use_bias": attention_bias,
            "dropout_rate": attention_dropout_rate,
        }
        with scope_of(self):
            self._tokens = tokens.table(vocab_size, hidden_size, dtype, "tokens")
            self._blocks = [
                Block(*sizes, activation, eps, mlp_bias, f"block_{i}", **attention)
                for i in range(checks.as_count(num_layers, "num_layers", self))
            ]
            self._norm = RMSNorm(eps=eps, name="norm")
            self._head = None if tie_embeddings else dense(vocab_size, "head", use_bias=False)

    def initial_cache(self, batch_size: Size, length: Size) -> Cache:
        """An empty cache with room for `length` tokens."""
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

        The arguments are those of `GPT2`.
        """
        text = self._read(ids, mask, cache)
        x, extended = text.x, []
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
    """Causal attention and a gated MLP, each of which reads a normalised `x` and adds to it."""

    def __init__(
        self,
        size: int,
        mlp_size: int,
        activation: Activation,
        eps: float,
        mlp_bias: bool,
        name: str,
        **attention: Argument,
    ) -> None:
        super().__init__(name=name)
        with scope_of(self):
            self.attention_norm = RMSNorm(eps=eps, name="attention_norm")
            self.attention = MultiHeadAttention(causal=True, name="attention", **attention)
            self.mlp_norm = RMSNorm(eps=eps, name="mlp_norm")
            self.gate, self.activation = dense(mlp_size, "mlp_gate", mlp_bias), activation
            self.up = dense(mlp_size, "mlp_up", mlp_bias)
            self.down = dense(size, "mlp_down", mlp_bias)

    def _build(
        self, x: tf.Tensor, mask: tf.Tensor | None, cache: AttentionCache | None, is_training: Flag
    ) -> tuple[tf.Tensor, AttentionCache | None]:
        read = self.attention(self.attention_norm(x), mask, cache=cache, is_training=is_training)
        if cache is not None:
            read, cache = read
        x += read
        normal = self.mlp_norm(x)
        return x + self.down(self.activation(self.gate(normal)) * self.up(normal)), cache
