"""BERT (Devlin et al., 2019), and its variants RoBERTa and DistilBERT."""

import tensorflow as tf

from ..._core import meshes
from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag, TensorLike
from ...base import AbstractModule
from ...layers import checks
from ...layers.dropout import Dropout
from ...layers.multi_head import MultiHeadAttention
from ...layers.normalization import LayerNorm
from ...util import scope_of
from . import heads, tokens
from .activations import gelu
from .tokens import Activation, Text, TokenModel, dense

_TASKS = (None, *heads.TASKS_WITH_LABELS, "masked-lm", "embedding")


class BERT(TokenModel):
    """An encoder of text in which each token sees all others. The defaults are BERT base's.

    Args:
        mlp_size: The width inside each block's MLP; by default `4 * hidden_size`.
        max_positions: The length of the longest sequence.
        num_token_types: The number of kinds of text, such as a question and its answer. DistilBERT
            has 0.
        eps: That of the layer norms.
        dropout_rate: For the embeddings, and for what each attention and MLP adds.
        dtype: The type of the weights and the outputs.
        task: Any task of `from_pretrained`. With None the results are the last hidden states.
        labels: The names of the task's labels, or their number.
        head_options: Arguments for the class of the task's head, in `architectures/heads.py`.
        tie_embeddings: Whether the logits of `"masked-lm"` use the table of tokens.
        padding_token: The id whose vector gets no gradient from its look-up.
        positions_skip_padding: Whether positions count only other tokens than `padding_token`, and
            start at the row after that id, as RoBERTa's do.
        drops_attention_output: Whether dropout applies to what attention adds. In DistilBERT it
            does not.
        remat: Whether the backward pass recomputes each block's activations, to save memory.

    >>> model = snt.nets.BERT(vocab_size=100, hidden_size=16, num_layers=2, num_heads=4)
    >>> model([[5, 8, 0]], mask=[[1, 1, 0]]).shape
    TensorShape([1, 3, 16])
    >>> model = snt.nets.BERT(100, 16, 2, 4, task="classification", labels=["no", "yes"])
    >>> model([[5, 8, 13]]).shape
    TensorShape([1, 2])
    """

    _head: AbstractModule | None = None  # Pickles of earlier releases lack these attributes.
    _padding_position: int | None = None

    def __init__(
        self,
        vocab_size: int = 30522,
        hidden_size: int = 768,
        num_layers: int = 12,
        num_heads: int = 12,
        mlp_size: int | None = None,
        max_positions: int = 512,
        num_token_types: int = 2,
        activation: Activation = gelu,
        eps: float = 1e-12,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.1,
        dtype: DTypeLike = tf.float32,
        custom_getter: CustomGetter = None,
        name: str = "bert",
        *,
        task: str | None = None,
        labels: heads.Labels = (),
        head_options: heads.Options = None,
        tie_embeddings: bool = True,
        padding_token: int | None = None,
        positions_skip_padding: bool = False,
        drops_attention_output: bool = True,
        remat: bool = False,
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        heads.check_task(task, _TASKS, self.scope_name)
        if positions_skip_padding and padding_token is None:
            raise ValueError(f"{self.scope_name}: positions_skip_padding needs a padding_token.")
        self.task, self.labels = task, heads.label_names(task, labels, self.scope_name)
        self.vocab_size, self.max_positions, self.remat = vocab_size, max_positions, remat
        self.padding_token, self.tie_embeddings = (
            padding_token,
            tie_embeddings and task == "masked-lm",
        )
        self._padding_position = padding_token if positions_skip_padding else None
        sizes = hidden_size, mlp_size or 4 * hidden_size
        block: dict[str, Argument] = {
            "drops_attention_output": drops_attention_output,
            "num_heads": num_heads,
            "key_size": tokens.head_size(hidden_size, num_heads, self),
            "dropout_rate": attention_dropout_rate,
        }
        with scope_of(self):
            self._tokens = tokens.table(vocab_size, hidden_size, dtype, "tokens")
            rows = self._first_position + max_positions
            self._positions = tokens.table(rows, hidden_size, dtype, "positions")
            self._types = None
            if num_token_types:
                self._types = tokens.table(num_token_types, hidden_size, dtype, "token_types")
            self._norm, self._dropout = LayerNorm(-1, eps=eps, name="norm"), Dropout(dropout_rate)
            self._blocks = [
                Block(*sizes, activation, eps, dropout_rate, f"block_{i}", **block)
                for i in range(checks.as_count(num_layers, "num_layers", self))
            ]
            if task == "masked-lm":
                options = {"activation": activation, "eps": eps, **(head_options or {})}
                self._head = heads.MaskedLM(vocab_size, **options)
            elif task is not None:
                dropping = {"dropout_rate": dropout_rate}
                by_row = {"pooling": "first", "activation": tf.tanh, **dropping}
                defaults = {"classification": by_row, "token-classification": dropping}
                self._head = heads.for_task(task, self.labels, defaults, head_options)

    def _build(
        self,
        ids: TensorLike,
        mask: TensorLike = None,
        token_types: TensorLike = None,
        is_training: Flag = False,
        *,
        positions: TensorLike = None,
        segments: TensorLike = None,
        remat: bool | None = None,
    ) -> tf.Tensor:
        """Maps `[batch, length]` ids to the task's results, or to the last hidden states.

        Args:
            token_types: `[batch, length]`, the kind of text of each token; by default 0.

        The other arguments are those of `GPT2`.
        """
        text = self._read(ids, mask, None, positions, segments)
        x = self._with_types(text.x, token_types)
        x += tokens.look_up(self._positions, self._position_rows(text), self._padding_position)
        x = self._dropout(self._norm(x), is_training)
        for block in tokens.recomputed(self._blocks, remat, self.remat):
            x = block(x, text.mask, is_training)
        if self._head is None:
            return x
        if self.task == "masked-lm":
            return self._head(x, self._tokens.embeddings if self.tie_embeddings else None)
        return self._head(x, text.is_real, is_training)

    def _with_types(self, x: tf.Tensor, types: TensorLike) -> tf.Tensor:
        if self._types is None:
            if types is not None:
                raise ValueError(f"{self.scope_name} has no token types. Leave out token_types.")
            return x
        if types is None:
            return x + self._types([0])
        x, types = tokens.for_each_token(x, types, "token_types", self)
        return x + self._types(types)

    @property
    def _first_position(self) -> int:
        return 0 if self._padding_position is None else self._padding_position + 1

    def _position_rows(self, text: Text) -> tf.Tensor:
        """The row of the table of positions for each token."""
        if text.positions is not None:
            return self._first_position + text.positions
        columns = tokens.columns(text.x, self.max_positions, self)
        if self._padding_position is None or text.ids is None:
            return self._first_position + columns
        counts = tf.cast(tf.not_equal(text.ids, self._padding_position), tf.int32)
        return self._padding_position + tf.cumsum(counts, 1) * counts


class Block(AbstractModule):
    """Attention and an MLP, each of which adds to `x` before the sum is normalised."""

    drops_attention_output = True  # Pickles of earlier releases lack the attribute.

    def __init__(
        self,
        size: int,
        mlp_size: int,
        activation: Activation,
        eps: float,
        rate: float,
        name: str,
        drops_attention_output: bool,
        **attention: Argument,
    ) -> None:
        super().__init__(name=name)
        self.drops_attention_output = drops_attention_output
        with scope_of(self):
            self.attention = MultiHeadAttention(name="attention", **attention)
            self.attention_norm = LayerNorm(-1, eps=eps, name="attention_norm")
            self.up, self.down = dense(mlp_size, "mlp_up"), dense(size, "mlp_down")
            self.mlp_norm = LayerNorm(-1, eps=eps, name="mlp_norm")
            self.activation, self.dropout = activation, Dropout(rate)

    def _build(self, x: tf.Tensor, mask: tf.Tensor | None, is_training: Flag) -> tf.Tensor:
        read = self.attention(x, mask, is_training=is_training)
        read = self.dropout(read, is_training) if self.drops_attention_output else read
        x = self.attention_norm(x + read)
        hidden = self.activation(self.up(x))
        added = meshes.whole_examples(self.down(hidden))
        return self.mlp_norm(x + self.dropout(added, is_training))
