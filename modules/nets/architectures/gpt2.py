"""GPT-2 (Radford et al., 2019)."""

from collections.abc import Sequence

import tensorflow as tf

from ..._core import meshes
from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag, Size
from ...base import AbstractModule
from ...layers import checks
from ...layers.dropout import Dropout
from ...layers.multi_head import AttentionCache, MultiHeadAttention
from ...layers.normalization import LayerNorm
from ...util import scope_of
from . import heads, tokens
from .activations import tanh_gelu
from .decoder import Decoder
from .tokens import Activation, Cache, Text, dense


class GPT2(Decoder):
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
        task: `"classification"`, `"token-classification"`, `"question-answering"` or `"embedding"`,
            for that head in place of the next token's logits. A row is read at its last real token.
            A model with a task takes no cache, and cannot generate.
        labels: The names of the task's labels, or their number.
        head_options: Arguments for the class of the task's head, in `architectures/heads.py`.
        padding_token: An id that `"classification"` does not take for a row's last token.
        remat: Whether the backward pass recomputes each block's activations, to save memory.

    >>> model = snt.nets.GPT2(vocab_size=100, hidden_size=16, num_layers=2, num_heads=4)
    >>> model([[5, 8, 13]]).shape
    TensorShape([1, 3, 100])
    >>> packed = model([[7, 2, 5, 8, 13]], segments=[[0, 0, 1, 1, 1]])
    >>> np.allclose(packed[:, 2:], model([[5, 8, 13]]), atol=1e-5)
    True
    """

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
        *,
        task: str | None = None,
        labels: heads.Labels = (),
        head_options: heads.Options = None,
        padding_token: int | None = None,
        remat: bool = False,
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        self.stop_tokens, self.remat = stop_tokens, remat
        self.vocab_size, self.max_positions, self._dtype = vocab_size, max_positions, dtype
        self.padding_token = tokens.as_padding_token(padding_token, vocab_size, self)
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
            self._add_head(task, labels, head_options, tie_embeddings)

    def initial_cache(self, batch_size: Size, length: Size) -> Cache:
        """An empty cache with room for `length` tokens."""
        tokens.check_length(length, self.max_positions, self)
        return super().initial_cache(batch_size, length)

    @property
    def _id_without_gradient(self) -> None:
        return None  # As in transformers, the padding token's vector learns like any other.

    def _inputs_of_blocks(
        self, text: Text, cache: Cache | None, is_training: Flag
    ) -> tuple[tf.Tensor, dict[str, Argument]]:
        positions = text.positions
        if positions is None:
            positions = tokens.columns(text.x, self.max_positions, self)
            if cache is not None:
                positions += cache[0].lengths[:, None]
        return self._dropout(text.x + self._positions(positions), is_training), {}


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
        return x + self.dropout(meshes.whole_examples(self.down(hidden)), is_training), cache
