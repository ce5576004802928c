"""What the models of token sequences share: their tables, and checks of their inputs."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import tensorflow as tf

from ... import errors
from ..._core import runtime_checks
from ..._core.hints import DTypeLike, Size, TensorLike
from ...base import AbstractModule
from ...initializers import PartitionInfo
from ...layers import checks, keras_masks
from ...layers.embed import Embed
from ...layers.linear import Linear
from ...layers.multi_head import AttentionCache, masks
from ...layers.shapes import sizes_of

Activation: TypeAlias = Callable[[tf.Tensor], tf.Tensor]
Cache: TypeAlias = tuple[AttentionCache, ...]  # One for each block.


def small_normal(
    shape: Sequence[int], dtype: DTypeLike = tf.float32, partition_info: PartitionInfo | None = None
) -> tf.Tensor:
    """Normal values with standard deviation 0.02."""
    return tf.random.normal(shape, stddev=0.02, dtype=dtype)


def table(rows: int, size: int, dtype: DTypeLike, name: str) -> Embed:
    """An embedding that starts small, so that logits which are tied to it start near zero."""
    # If the variable scope partitions it, row `i` must still be id `i`, as in a published table.
    strategy = "div" if tf.compat.v1.get_variable_scope().partitioner else None
    start = {"embeddings": small_normal}
    return Embed(
        rows, size, initializers=start, dtype=dtype, name=name, partition_strategy=strategy
    )


def dense(size: int, name: str, use_bias: bool = True) -> Linear:
    """A `Linear` for each position of a sequence."""
    return Linear(size, use_bias, name=name)


def head_size(hidden_size: int, num_heads: int, model: AbstractModule) -> int:
    """The share of `hidden_size` that each head gets."""
    if hidden_size % checks.as_count(num_heads, "num_heads", model):
        raise ValueError(
            f"{model.scope_name}: num_heads={num_heads} must divide hidden_size={hidden_size}."
        )
    return hidden_size // num_heads


def as_ids(ids: TensorLike, model: AbstractModule) -> tf.Tensor:
    """`ids` as a `[batch, length]` tensor."""
    ids = checks.as_tensor(ids)
    if ids.shape.rank != 2:
        raise errors.IncompatibleShapeError(
            f"{model.scope_name} takes ids of shape [batch, length], but got {ids.shape}. For one "
            "sequence, pass [ids]."
        )
    return ids


def with_key_mask(
    x: tf.Tensor, ids: tf.Tensor, mask: TensorLike, cache: Cache | None, model: AbstractModule
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The vectors `x` of the ids, and the mask as attention takes it, with their Keras mask.

    Checks that have to wait until the ops run are attached to `x`.
    """
    is_real = keras_masks.heeded_by(model, ids) if cache is None else None
    is_real = None if is_real is None else keras_masks.over(ids, is_real)
    if mask is not None:
        x, given = _with_booleans(x, checks.as_tensor(mask), model)
        what, length = ("token", x) if cache is None else ("slot of the cache", cache[0].keys)
        problem = f"{model.scope_name}: the mask needs a column for each {what}."
        x = runtime_checks.of_size(x, sizes_of(given)[1], sizes_of(length)[-2], problem)
        is_real = masks.both(is_real, given)
    elif cache is not None:
        keras_masks.refuse(
            model, ids, "a cache does not remember padding. Pass a mask for all its slots"
        )
    return x, None if is_real is None else is_real[:, None, None, :]


def _with_booleans(
    x: tf.Tensor, mask: tf.Tensor, model: AbstractModule
) -> tuple[tf.Tensor, tf.Tensor]:
    """`x`, after a check that the mask has only ones and zeros, and the mask as booleans."""
    takes = f"{model.scope_name} takes a mask of shape [batch, length], with 1 for a token and 0 "
    takes += "for padding"
    if mask.shape.rank != 2:
        raise errors.IncompatibleShapeError(f"{takes}, but got shape {mask.shape}.")
    if mask.dtype.base_dtype == tf.bool:
        return x, mask
    is_one = tf.equal(mask, 1)
    is_valid = tf.reduce_all(is_one | tf.equal(mask, 0))
    if mask.dtype.is_floating:  # An additive mask is all zeros for a batch without padding.
        is_valid &= tf.reduce_any(is_one) | tf.equal(tf.size(mask), 0)
    problem = (
        f"{takes}, but got other numbers, or floats that are all 0. For a mask that is meant to be "
        "added to the scores, pass mask == 0. If 0 marks the padding, pass mask != 0."
    )
    return runtime_checks.checked(x, is_valid, problem), is_one


def check_length(length: Size, max_positions: int, model: AbstractModule) -> None:
    """Refuses a sequence that is known to be longer than the table of positions."""
    if isinstance(length, int) and length > max_positions:
        raise ValueError(
            f"{model.scope_name} has learned {max_positions} positions, too few for a sequence of "
            f"{length} tokens. Shorten it."
        )


def positions(ids: tf.Tensor, max_positions: int, model: AbstractModule) -> tf.Tensor:
    """The numbers of the columns of `ids`."""
    length = sizes_of(ids)[1]
    check_length(length, max_positions, model)
    # Slicing gives too long a sequence a wrong shape. XLA would look up the last position for it.
    return tf.reshape(tf.range(max_positions)[:length], [length])
