"""The keys and values that attention keeps while it decodes."""

from typing import NamedTuple

import tensorflow as tf

from ... import errors
from ..._core import dtensors, meshes, runtime_checks
from ..shapes import sizes_of, with_new_axes


class AttentionCache(NamedTuple):
    """The keys and values of earlier positions, in tensors of a fixed size that suit a loop.

    `MultiHeadAttention.initial_cache` makes an empty one. To forget the end of a sequence, such as
    its padding, lower its length: `cache._replace(lengths=...)`.

    Attributes:
        keys: `[batch, key heads, slots, key size]`.
        values: The same shape.
        lengths: `[batch]`, how many slots each sequence has filled.
    """

    keys: tf.Tensor
    values: tf.Tensor
    lengths: tf.Tensor


class ProjectedMemory(NamedTuple):
    """The keys and values of a memory, from `MultiHeadAttention.project_memory`.

    Attributes:
        keys: `[batch, key heads, length, key size]`.
        values: The same shape.
        is_real: `[batch, length]`, False for padding.
    """

    keys: tf.Tensor
    values: tf.Tensor
    is_real: tf.Tensor


def next_slots(cache: AttentionCache, count: int | tf.Tensor) -> tf.Tensor:
    """`[batch, count]`: where each sequence's next entries go, which is also their position."""
    return tf.expand_dims(cache.lengths, 1) + tf.range(count)


def extended(
    cache: AttentionCache, keys: tf.Tensor, values: tf.Tensor, owner: str
) -> AttentionCache:
    """`cache` with further entries, each `[batch, key heads, count, key size]`."""
    batch, heads, count, size = sizes_of(keys)
    wanted = [keys.shape.as_list()[0], heads, None, size]
    if not cache.keys.shape.is_compatible_with(wanted) or cache.keys.dtype != keys.dtype:
        raise errors.IncompatibleShapeError(
            f"{owner} needs a {keys.dtype.name} cache of shape {wanted}, but got a "
            f"{cache.keys.dtype.name} one of shape {cache.keys.shape}. Make it with initial_cache."
        )
    lengths, slots = cache.lengths + count, sizes_of(cache.keys)[2]
    if tf.executing_eagerly() and tf.reduce_any(lengths > slots):
        raise ValueError(
            f"{owner}: the cache has {slots} slots, too few for the lengths "
            f"{dtensors.whole(lengths).numpy()}. Ask initial_cache for more."
        )
    if meshes.current() is not None:
        return AttentionCache(
            _selected(cache.keys, keys, cache.lengths),
            _selected(cache.values, values, cache.lengths),
            lengths,
        )
    axes = (
        tf.range(batch)[:, None, None],
        tf.range(heads)[None, :, None],
        tf.expand_dims(next_slots(cache, count), 1),
    )
    where = tf.stack([tf.broadcast_to(each, [batch, heads, count]) for each in axes], -1)
    return AttentionCache(
        tf.tensor_scatter_nd_update(cache.keys, where, keys),
        tf.tensor_scatter_nd_update(cache.values, where, values),
        lengths,
    )


def _selected(old: tf.Tensor, new: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
    """`old`, with `new` in the slots from `first` on. DTensor would gather it all to scatter."""
    count = sizes_of(new)[2]
    offsets = tf.range(sizes_of(old)[2]) - tf.expand_dims(first, 1)
    if new.shape[2] != 1:
        new = tf.gather(new, tf.clip_by_value(offsets, 0, count - 1), axis=2, batch_dims=1)
    return tf.where(with_new_axes((offsets >= 0) & (offsets < count), 1, 3), new, old)


def unless_overfull(cache: AttentionCache, outputs: tf.Tensor, owner: str) -> tf.Tensor:
    """`outputs`, after a check that the cache had room. XLA and GPUs drop a write past its end."""
    fits = cache.lengths <= sizes_of(cache.keys)[2]
    problem = f"{owner}: the cache has too few slots. Ask initial_cache for more. Lengths:"
    return runtime_checks.checked(outputs, fits, problem, cache.lengths)
