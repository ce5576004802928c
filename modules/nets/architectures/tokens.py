"""What the models of token sequences share: their tables, and checks of their inputs."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import tensorflow as tf

from ... import errors
from ..._core.hints import DTypeLike, Size, TensorLike
from ...base import AbstractModule
from ...initializers import PartitionInfo
from ...layers import checks
from ...layers.embed import Embed
from ...layers.linear import Linear
from ...layers.multi_head import AttentionCache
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
    return Embed(rows, size, initializers={"embeddings": small_normal}, dtype=dtype, name=name)


def dense(size: int, name: str, use_bias: bool = True) -> Linear:
    """A `Linear` for each position of a sequence."""
    return Linear(size, use_bias, allow_many_batch_dims=True, name=name)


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


def key_mask(mask: TensorLike, model: AbstractModule) -> tf.Tensor | None:
    """A `[batch, length]` mask of ones and zeros as attention takes it."""
    if mask is None:
        return None
    mask = checks.as_tensor(mask)
    if mask.shape.rank != 2:
        raise errors.IncompatibleShapeError(
            f"{model.scope_name} takes a mask of shape [batch, length], with 1 for a token and 0 "
            f"for padding, but got shape {mask.shape}."
        )
    return tf.cast(mask, tf.bool)[:, None, None, :]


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
