"""Llama (Touvron et al., 2023), and the models that have its shape, such as Mistral and Qwen."""

from collections.abc import Sequence

import tensorflow as tf

from ..._core import meshes, runtime_checks
from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag
from ...base import AbstractModule
from ...layers import checks
from ...layers.multi_head import AttentionCache, MultiHeadAttention
from ...layers.multi_head.rotary import Rotary
from ...layers.normalization import RMSNorm
from ...layers.shapes import sizes_of
from ...util import scope_of
from . import heads, tokens
from .activations import silu
from .decoder import Decoder
from .tokens import Activation, Cache, Text, dense


class Llama(Decoder):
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
        window: For sliding windows: how many columns a token sees, with its own. Give one number
            for all blocks, or a list with a number or None for each. Padding takes up columns too.
        head_norms: Whether each head's queries and keys are normalised, as in Qwen3.
        attention_output_bias: Whether attention's last projection has a bias; by default as
            `attention_bias` says. In Qwen2 only the other three have one.
        attention_scale: The factor of attention's scores, if not `1 / sqrt(key_size)`.
        padding_token: The id whose vector gets no gradient from its look-up, and that
            `"classification"` does not take for a row's last token. A negative number counts from
            the end of the table, and only stops the gradient.

    `task`, `labels`, `head_options` and `remat` are those of `GPT2`.

    >>> model = snt.nets.Llama(vocab_size=100, hidden_size=16, num_layers=2, num_heads=4)
    >>> model([[5, 8, 13]]).shape
    TensorShape([1, 3, 100])
    """

    _windows: Sequence[int | None] = ()  # Pickles of earlier releases lack the attribute.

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
        *,
        window: int | Sequence[int | None] | None = None,
        head_norms: bool = False,
        attention_output_bias: bool | None = None,
        attention_scale: float | None = None,
        task: str | None = None,
        labels: heads.Labels = (),
        head_options: heads.Options = None,
        padding_token: int | None = None,
        remat: bool = False,
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        self.stop_tokens, self.remat = stop_tokens, remat
        self.vocab_size, self._dtype = vocab_size, dtype
        self.padding_token = tokens.as_padding_token(padding_token, vocab_size, self)
        depth = checks.as_count(num_layers, "num_layers", self)
        self._windows = tuple(window) if isinstance(window, Sequence) else (window,) * depth
        if len(self._windows) != depth:
            raise ValueError(
                f"{self.scope_name}: window must be one number, or have an entry for each of the "
                f"{depth} blocks, but got {window!r}."
            )
        sizes = hidden_size, mlp_size or 8 * hidden_size // 3
        attention: dict[str, Argument] = {
            "num_heads": num_heads,
            "key_size": key_size or tokens.head_size(hidden_size, num_heads, self),
            "num_key_heads": num_key_heads,
            "rotary": rotary,
            "use_bias": attention_bias,
            "output_bias": attention_output_bias,
            "head_norm_eps": eps if head_norms else None,
            "scale": attention_scale,
            "dropout_rate": attention_dropout_rate,
        }
        with scope_of(self):
            self._tokens = tokens.table(vocab_size, hidden_size, dtype, "tokens")
            self._blocks = [
                Block(*sizes, activation, eps, mlp_bias, f"block_{i}", window=x, **attention)
                for i, x in enumerate(self._windows)
            ]
            self._norm = RMSNorm(eps=eps, name="norm")
            self._add_head(task, labels, head_options, tie_embeddings)

    def _inputs_of_blocks(
        self, text: Text, cache: Cache | None, is_training: Flag
    ) -> tuple[tf.Tensor, dict[str, Argument]]:
        if text.is_packed:
            for window in sorted(set(filter(None, self._windows))):
                text = text._replace(x=self._unless_gaps(text, window))
        return text.x, {"positions": text.positions}

    def _unless_gaps(self, text: Text, window: int) -> tf.Tensor:
        """`text.x`, after a check that each window holds what it would in its text alone."""
        columns, window = tf.range(sizes_of(text.x)[1]), min(window, tf.int32.max)
        distance = columns[:, None] - columns
        earlier = tf.squeeze(text.mask, 1) & (distance >= 0)
        total, near = (
            tf.reduce_sum(tf.cast(each, tf.int32), -1)
            for each in (earlier, earlier & (distance < window))
        )
        is_whole = tf.equal(near, tf.minimum(total, window))
        problem = (
            f"{self.scope_name} has a sliding window of {window} columns, so each text of a packed "
            "row must be in one piece. Give each text its own number in segments, and put no "
            "padding inside it."
        )
        is_valid = is_whole if text.is_real is None else is_whole | ~text.is_real
        return runtime_checks.checked(text.x, tf.reduce_all(is_valid, 1), problem)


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
        self,
        x: tf.Tensor,
        mask: tf.Tensor | None,
        cache: AttentionCache | None,
        is_training: Flag,
        positions: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, AttentionCache | None]:
        normal = self.attention_norm(x)
        read = self.attention(normal, mask, None, positions, cache, is_training)
        if cache is not None:
            read, cache = read
        x += read
        normal = self.mlp_norm(x)
        hidden = self.activation(self.gate(normal)) * self.up(normal)
        return x + meshes.whole_examples(self.down(hidden)), cache
