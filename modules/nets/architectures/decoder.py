"""What `GPT2` and `Llama` share: the call, the cache and the choice of a head."""

import abc
from collections.abc import Sequence

import tensorflow as tf

from ... import errors
from ..._core import meshes
from ..._core.hints import Argument, DTypeLike, Flag, Size, TensorLike
from ...base import AbstractModule
from ...layers.multi_head import masks
from . import heads, tokens
from .tokens import Cache, Text, TokenModel, dense

_TASKS = (None, *heads.TASKS_WITH_LABELS, "embedding")
_HEAD_DEFAULTS: dict[str, heads.Options] = {
    "classification": {"pooling": "last", "use_bias": False},
    "embedding": {"pooling": "last"},
}


class Decoder(TokenModel):
    """A stack of causal blocks, then a norm, then the logits of the next token or a task's head."""

    stop_tokens: Sequence[int] = ()  # Pickles of Sestet 0.1 lack the attribute.

    vocab_size: int
    _dtype: DTypeLike
    _blocks: Sequence[Argument]  # Each has an `attention`, and returns its outputs and its cache.
    _norm: AbstractModule

    def _add_head(
        self, task: str | None, labels: heads.Labels, options: heads.Options, tie_embeddings: bool
    ) -> None:
        """Call it last in the constructor, inside the model's scope."""
        heads.check_task(task, _TASKS, self.scope_name)
        self.task, self.labels = task, heads.label_names(task, labels, self.scope_name)
        self.tie_embeddings = tie_embeddings and task is None
        self._head: AbstractModule | None = None
        if task is not None:
            self._head = heads.for_task(task, self.labels, _HEAD_DEFAULTS, options)
        elif options:
            raise ValueError(f"{self.scope_name} got head_options, which need a task.")
        elif not tie_embeddings:
            self._head = dense(self.vocab_size, "head", use_bias=False)

    def initial_cache(self, batch_size: Size, length: Size) -> Cache:
        """An empty cache with room for `length` tokens."""
        self._check_may_decode()
        return tuple(
            b.attention.initial_cache(batch_size, length, self._dtype) for b in self._blocks
        )

    def _build(
        self,
        ids: TensorLike,
        mask: TensorLike = None,
        is_training: Flag = False,
        cache: Cache | None = None,
        *,
        positions: TensorLike = None,
        segments: TensorLike = None,
        remat: bool | None = None,
    ) -> tf.Tensor | tuple[tf.Tensor, Cache]:
        """Maps `[batch, length]` ids to the `[batch, length, vocab_size]` logits of the next token.

        A model with a task gives that task's results instead.

        Args:
            ids: The tokens, or `[batch, length, hidden_size]` vectors such as `embed` gives.
            mask: `[batch, length]`, with 1 or True for a token and 0 or False for padding. A Keras
                mask on `ids` marks padding too.
            is_training: Whether dropout applies.
            cache: What came before `ids`. The result is then the logits and the extended cache. A
                mask then has a column for each token so far, cached or new, or for each slot.
            positions: `[batch, length]` or `[length]` integers from 0 on. By default they are the
                columns, so padding has a position like any token. For padding on the left, pass
                `tf.cumsum(mask, 1) - 1`. What they say for padding is ignored.
            segments: `[batch, length]` integers, for several texts in one row. Tokens with the same
                number are one text, and give what that text gives alone. The logits at the end of
                a text do not predict the next text, so leave them out of the loss.
            remat: Replaces the constructor's `remat` for this call.
        """
        if cache is not None:
            self._check_may_decode()
        text = self._read(ids, mask, cache, positions, segments)
        x, options = self._inputs_of_blocks(text, cache, is_training)
        blocks, extended = tokens.recomputed(self._blocks, remat, self.remat), []
        for block, past in zip(blocks, cache or [None] * len(blocks), strict=True):
            x, past = block(x, text.mask, past, is_training, **options)
            extended.append(past)
        outputs = self._outputs(self._norm(x), text, is_training)
        return outputs if cache is None else (outputs, tuple(extended))

    @abc.abstractmethod
    def _inputs_of_blocks(
        self, text: Text, cache: Cache | None, is_training: Flag
    ) -> tuple[tf.Tensor, dict[str, Argument]]:
        """The vectors for the first block, and further arguments for every block."""

    def _outputs(self, x: tf.Tensor, text: Text, is_training: Flag) -> tf.Tensor:
        if self._head is None:
            return tokens.logits(x, self._tokens.embeddings)
        if self.task is None:
            return meshes.whole_examples(self._head(x))
        is_real = text.is_real
        # transformers finds a text's end by the padding token, so its classifiers learned there.
        if self.task == "classification" and not (text.ids is None or self.padding_token is None):
            is_real = masks.both(is_real, tf.not_equal(text.ids, self.padding_token))
        return self._head(x, is_real, is_training)

    def _check_may_decode(self) -> None:
        if self.task is not None:
            raise errors.NotSupportedError(
                f"{self.scope_name} has the task {self.task!r}, so it predicts no tokens, and can "
                "neither generate nor use a cache. For those, make or load it without a task."
            )
