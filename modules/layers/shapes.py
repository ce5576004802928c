"""Reading shapes that are only partly known."""

from typing import Any

import tensorflow as tf

from .._core.hints import Size


def known_rank(tensor: tf.Tensor, owner: str) -> int:
    """The rank of `tensor`. It is a `ValueError` if that is unknown."""
    if tensor.shape.rank is None:
        raise ValueError(f"{owner}: the input's rank is unknown. Give it with tf.ensure_shape.")
    return int(tensor.shape.rank)


def sizes_of(tensor: tf.Tensor, owner: str = "sizes_of") -> list[Size]:
    """The shape of `tensor`: an integer for each size that is known now, a tensor for the rest."""
    known_rank(tensor, owner)
    sizes: list[Any] = tensor.shape.as_list()
    if None not in sizes:
        return sizes
    at_run_time = tf.shape(tensor)
    return [at_run_time[axis] if size is None else size for axis, size in enumerate(sizes)]


def with_new_axes(tensor: tf.Tensor, *axes: int) -> tf.Tensor:
    """`tensor` with axes of size 1, which are inserted at these positions in turn.

    Indexing with None does the same, but LiteRT cannot convert it if two sizes are unknown, and on
    a mesh it crashes.
    """
    for axis in axes:
        tensor = tf.expand_dims(tensor, axis)
    return tensor


def with_columns(x: tf.Tensor, count: Size, axis: int = 1) -> tf.Tensor:
    """`x`, cut short or padded with zeros so that `axis` has `count` entries."""
    padding = [(0, 0)] * x.shape.rank
    padding[axis] = (0, tf.maximum(count - sizes_of(x)[axis], 0))
    resized = tf.pad(x, padding)[(*[slice(None)] * axis, slice(count))]
    shape = x.shape.as_list()
    shape[axis] = count if isinstance(count, int) else None
    resized.set_shape(shape)
    return resized


def last_size(tensor: tf.Tensor, owner: str) -> int:
    """The size of the last axis, which weights depend on. It is a `ValueError` if unknown."""
    if not known_rank(tensor, owner) or tensor.shape.as_list()[-1] is None:
        raise ValueError(
            f"{owner} needs the size of its input's last axis, but got shape {tensor.shape}. "
            "Give it with tf.ensure_shape."
        )
    return int(tensor.shape.as_list()[-1])
