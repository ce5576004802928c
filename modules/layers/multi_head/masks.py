"""Which keys each query may see, and the softmax over those."""

import tensorflow as tf

from ... import errors
from ..._core.hints import TensorLike
from .. import checks
from ..shapes import with_new_axes

_LAYOUTS = {
    2: "For [batch, keys], pass {0}[:, None, None, :]. For [queries, keys], {0}[None, None].",
    3: "For [batch, queries, keys], pass {0}[:, None]. For [heads, queries, keys], {0}[None].",
}


def check_unambiguous(mask: tf.Tensor, what: str, batch_size: int | None, owner: str) -> None:
    """Refuses a mask or a bias whose first axis may or may not be the batch."""
    if mask.shape.rank is None:
        raise errors.UnderspecifiedError(
            f"{owner}: the {what}'s rank is unknown. Give it with tf.ensure_shape."
        )
    is_by_query = mask.shape.rank == 2 and not mask.shape[:1].is_compatible_with([batch_size])
    if mask.shape.rank in _LAYOUTS and mask.shape[0] != 1 and not is_by_query:
        raise errors.IncompatibleShapeError(
            f"{owner}: a {what} of shape {mask.shape} has two meanings. Give it the axes [batch, "
            "heads, queries, keys], of which any may have size 1. "
            + _LAYOUTS[mask.shape.rank].format(what)
        )


def as_booleans(mask: TensorLike, owner: str) -> tf.Tensor:
    """`mask` as a tensor, which must be boolean."""
    mask = checks.as_tensor(mask)
    if mask.dtype.base_dtype != tf.bool:
        raise TypeError(
            f"{owner}: the mask must be boolean, True where a query may see a key, but is "
            f"{mask.dtype.name}. For ones and zeros, pass mask == 1. For a mask that is meant to "
            "be added to the scores, pass mask == 0."
        )
    return mask


def with_four_axes(mask: tf.Tensor, what: str, shape: list[int | None], owner: str) -> tf.Tensor:
    """A mask or a bias with the rank of `shape`, to which it must broadcast."""
    if not broadcasts(mask, shape):
        raise errors.IncompatibleShapeError(
            f"{owner}: a {what} of shape {mask.shape} does not broadcast to [batch, heads, "
            f"queries, keys] = {shape}. For padding, pass mask[:, None, None, :]."
        )
    if mask.shape.rank is None:
        return tf.ensure_shape(tf.where(tf.ones([1] * 4, tf.bool), mask, mask), [None] * 4)
    return with_new_axes(mask, *[0] * (4 - mask.shape.rank))


def broadcasts(value: tf.Tensor, shape: list[int | None]) -> bool:
    """Whether `value` can be stretched to `shape`, as far as is known now."""
    sizes = [] if value.shape.rank is None else value.shape.as_list()
    pairs = zip(reversed(sizes), reversed(shape), strict=False)
    return len(sizes) <= len(shape) and all(a in (1, b, None) or b is None for a, b in pairs)


def both(first: tf.Tensor | None, second: tf.Tensor | None) -> tf.Tensor | None:
    """What two masks allow together. None allows everything."""
    if first is None or second is None:
        return second if first is None else first
    return tf.logical_and(first, second)


def softmax(scores: tf.Tensor, visible: tf.Tensor | None, rows_may_be_empty: bool) -> tf.Tensor:
    """The softmax over the visible keys. A row that has none gets zeros."""
    if visible is None:
        return tf.nn.softmax(scores)
    # The lowest finite score, since a row of minus infinity would have NaN for its gradient.
    weights = tf.nn.softmax(tf.where(visible, scores, scores.dtype.min))
    return weights * tf.cast(visible, weights.dtype) if rows_may_be_empty else weights
