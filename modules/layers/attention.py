"""Reading from a memory by attention."""

from typing import NamedTuple

import tensorflow as tf

from .. import errors
from .._core import runtime_checks
from .._core.hints import CustomGetter, Layer, TensorLike
from . import checks, keras_masks
from .shapes import sizes_of, with_new_axes
from .structure import BatchApply
from .wrapper import Wrapper


class AttentionOutput(NamedTuple):
    """What `AttentiveRead` returns."""

    read: tf.Tensor  # [batch, word size]
    weights: tf.Tensor  # [batch, slots]
    weight_logits: tf.Tensor  # [batch, slots], the lowest finite value where the mask is false.


class AttentiveRead(Wrapper):
    """Averages the slots of a memory, weighted by the softmax of their scores against a query.

    Args:
        attention_logit_mod: A module or function that scores slots. It maps
            `[n, word size + query size]`, a slot with the query after it, to `[n, 1]`.

    >>> attend = snt.AttentiveRead(snt.Linear(1))
    >>> memory, query = tf.constant([[[1.0], [2.0], [3.0]]]), tf.ones([1, 4])
    >>> attend(memory, query, memory_mask=[[False, True, False]]).read.numpy().tolist()
    [[2.0]]
    """

    _uses_up_keras_masks = True

    def __init__(
        self,
        attention_logit_mod: Layer,
        name: str = "attention",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        self._attention_logit_mod = attention_logit_mod

    def _build(
        self, memory: TensorLike, query: TensorLike, memory_mask: TensorLike = None
    ) -> AttentionOutput:
        """Returns the named tuple `(read, weights, weight_logits)`.

        Args:
            memory: `[batch, slots, word size]`.
            query: `[batch, query size]`.
            memory_mask: `[batch, slots]` booleans: the slots to read. A row without one is an
                error, or under XLA gives NaN. A Keras mask on `memory` hides slots too. NaN and
                infinity in a hidden slot count as zero.
        """
        owner, keras_mask = self.scope_name, keras_masks.heeded_by(self, memory)
        memory = self._with_axes(memory, "memory", "batch", "slots", "word size")
        query = self._with_axes(query, "query", "batch", "query size")
        shapes = f"memory has shape {memory.shape} and query {query.shape}"
        if None in (memory.shape.as_list()[-1], query.shape.as_list()[-1]):
            raise errors.UnderspecifiedError(
                f"{owner}: {shapes}, but their last sizes must be known. Use tf.ensure_shape."
            )
        if not memory.shape[:1].is_compatible_with(query.shape[:1]):
            raise ValueError(f"{owner}: {shapes}, but their batch sizes must be the same.")
        mask = None if keras_mask is None else keras_masks.over(memory, keras_mask)[..., 0]
        if memory_mask is not None:
            memory, given = self._with_mask(memory, memory_mask)
            mask = given if mask is None else given & mask
        if mask is not None:
            memory = checks.finite_where_hidden(memory, mask)

        queries = tf.tile(with_new_axes(query, 1), [1, tf.shape(memory)[1], 1])
        score = BatchApply(self._attention_logit_mod, name="batch_apply_attention_logit")
        scores = score(tf.concat([memory, queries], axis=2))
        if not scores.shape.is_compatible_with([None, None, 1]):
            kind = ValueError if scores.shape.rank == 3 else errors.IncompatibleShapeError
            raise kind(
                f"{owner}: attention_logit_mod must give each slot a score of shape (1,), as "
                f"snt.Linear(1) does, but gave {scores.shape[2:]}."
            )
        logits = tf.squeeze(scores, 2)
        if mask is not None:
            logits = runtime_checks.checked(
                tf.where(mask, logits, tf.constant(logits.dtype.min, logits.dtype)),
                tf.reduce_any(mask, axis=1),
                f"{owner}: a row of memory_mask is all false, which leaves nothing to read.",
            )
        weights = tf.nn.softmax(logits)
        return AttentionOutput(tf.reduce_sum(weights[:, :, None] * memory, axis=1), weights, logits)

    def _with_mask(self, memory: tf.Tensor, mask: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
        """Both as tensors, after a check that the mask suits the memory."""
        owner = self.scope_name
        mask = self._with_axes(mask, "memory_mask", "batch", "slots")
        if mask.dtype.base_dtype != tf.bool:
            raise TypeError(f"{owner}: memory_mask must be boolean, but is {mask.dtype.name}.")
        sizes = [None if size == 1 else size for size in mask.shape.as_list()]
        if not memory.shape[:2].is_compatible_with(sizes):
            raise ValueError(
                f"{owner}: memory_mask has shape {mask.shape}, but [batch, slots] is "
                f"{memory.shape[:2]}."
            )
        if not self._is_lenient:
            problem = f"{owner}: memory_mask needs a column for each slot of the memory."
            memory = runtime_checks.of_size(memory, sizes_of(mask)[1], sizes_of(memory)[1], problem)
        return memory, mask

    def _with_axes(self, value: TensorLike, what: str, *axes: str) -> tf.Tensor:
        tensor = checks.as_tensor(value)
        if tensor.shape.rank != len(axes):
            kind = ValueError if tensor.shape.rank is None else errors.IncompatibleShapeError
            raise kind(
                f"{self.scope_name}: {what} must have shape [{', '.join(axes)}], but has "
                f"{tensor.shape}."
            )
        return tensor
