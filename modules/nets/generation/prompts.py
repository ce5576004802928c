"""Reading the prompts and `n`, and refusing bad ones, also where a trace cannot see them."""

import functools
from typing import NamedTuple

import tensorflow as tf

from ..._core.hints import Size, TensorLike
from ...base import AbstractModule
from ...layers import checks
from ...layers.shapes import sizes_of, with_columns
from ..architectures import tokens
from . import language_models, sizes
from .conditions import Conditions, known


class Prompts(NamedTuple):
    """Prompts that a model can read. Those that break a condition have been changed so that it can.

    Attributes:
        ids: `[batch, width]` int32s, with zeros for padding.
        lengths: Those of the rows without their padding.
        width: The number of columns.
    """

    ids: tf.Tensor
    lengths: tf.Tensor
    width: Size


def read_count(model: AbstractModule, n: TensorLike, conditions: Conditions) -> Size:
    """The number of new tokens, changed if it breaks a condition so that the loop can run."""
    n, limit = known(n), language_models.max_positions(model)
    if not tf.is_tensor(n):
        n = checks.as_size(n, "n", model)
    elif not n.dtype.is_integer or not n.shape.is_compatible_with([]):
        conditions.refuse("n must be one whole number", n)
    else:
        n = tf.cast(tf.reshape(n, []), tf.int64)
    fits = (n >= 0) & (n <= limit)
    conditions.require(fits, f"the model has {limit} positions, so n must be from 0 to {limit}", n)
    return tf.cast(tf.where(fits, n, 1), tf.int32) if tf.is_tensor(n) else n


def read(
    model: AbstractModule,
    ids: TensorLike,
    prompt_lengths: TensorLike,
    n: Size,
    conditions: Conditions,
) -> Prompts:
    """Checks prompts that are to get `n` more tokens, where `n` is 1 or more."""
    ids, lengths = _padded(model, ids, prompt_lengths, conditions)
    columns, given = sizes_of(ids)[1], known(lengths)
    most = f"{columns} tokens" if isinstance(columns, int) else "as many tokens as ids has columns"
    fits = (given >= 1) & (given <= _as_int64(columns))
    cure = "To start from nothing, pass the model's first token."
    conditions.require(fits, f"each prompt needs from 1 to {most}", given, cure)
    if not ids.dtype.is_integer:
        conditions.refuse("ids must be integers", ids.dtype.name, error=TypeError)

    limit = language_models.max_positions(model)
    room = limit - n + 1  # The last new token is never read, so it needs no position.
    most = f"{room} tokens" if isinstance(room, int) else f"{limit + 1} - n tokens"
    wanted = f"the model has {limit} positions, so a prompt may have at most {most}"
    conditions.require(given <= _as_int64(room), wanted, given, "Shorten it, or lower n.")
    # Under XLA a shape may depend on the number of columns, but not on what the lengths are.
    width = columns if tf.is_tensor(given) else int(given.max(initial=1))
    width = sizes.larger(sizes.smaller(width, room), 1)
    lengths = tf.cast(tf.maximum(tf.minimum(lengths, _as_int64(width)), 1), tf.int32)

    ids = with_columns(tf.cast(ids, tf.int64), width)
    ids, size = tf.where(tf.sequence_mask(lengths, width), ids, 0), language_models.num_ids(model)
    given = known(ids)
    is_token = (given >= 0) & (given < size)
    wanted = f"the prompts may hold only the ids 0 to {size - 1}"
    cure = "Use the model's own tokenizer."
    if tf.is_tensor(is_token):
        conditions.require(tf.reduce_all(is_token, 1), wanted, given, cure)
    elif not is_token.all():
        conditions.refuse(wanted, given[~is_token][0], cure)
    return Prompts(tf.cast(tf.where(is_token, ids, 0), tf.int32), lengths, width)


def _as_int64(size: Size) -> Size:
    return tf.cast(size, tf.int64) if tf.is_tensor(size) else size


def _padded(
    model: AbstractModule, ids: TensorLike, prompt_lengths: TensorLike, conditions: Conditions
) -> tuple[tf.Tensor, tf.Tensor]:
    """The ids as a matrix, and one int64 length for each of its rows."""
    lengths = None
    if isinstance(ids, tf.RaggedTensor):
        ids, lengths = ids.to_tensor(), ids.row_lengths()
    elif isinstance(ids, list | tuple):
        rows = [checks.as_tensor(row) for row in ids]
        kinds = {
            (row.shape, row.dtype) if row.shape.is_fully_defined() else id(row) for row in rows
        }
        if len(kinds) > 1:
            ids, lengths = _stacked(rows, conditions)
    if lengths is not None and prompt_lengths is not None:
        wanted = "ragged prompts have no padding, and so need no prompt_lengths"
        conditions.refuse(wanted, prompt_lengths, "Leave it out.")

    ids = tokens.as_ids(ids, model)
    batch, width = sizes_of(ids)
    if lengths is None:
        lengths = tf.fill([batch], width) if prompt_lengths is None else prompt_lengths
    lengths = checks.as_tensor(lengths)
    if not lengths.shape.is_compatible_with(ids.shape[:1]):
        raise ValueError(
            f"{conditions.owner}: prompt_lengths needs one entry for each of the prompts of shape "
            f"{ids.shape}, but has shape {lengths.shape}. For a mask of prompts that are padded on "
            "the right, pass the sum of each row."
        )
    if not lengths.dtype.is_integer:
        conditions.refuse("prompt_lengths must be integers", lengths.dtype.name, error=TypeError)
    if not lengths.shape.is_fully_defined() or not isinstance(batch, int):
        lengths = tf.reshape(lengths, [batch])  # One length must not be stretched over all rows.
    return ids, tf.cast(lengths, tf.int64)


def _stacked(rows: list[tf.Tensor], conditions: Conditions) -> tuple[tf.Tensor, list[Size]]:
    """Prompts of different lengths, padded into one matrix, and their lengths."""
    for row in rows:
        if row.shape.rank != 1:
            conditions.refuse("each prompt must be a list of ids, with one axis", row.shape)
        if not row.dtype.is_integer and row.shape != [0]:
            conditions.refuse("ids must be integers", row.dtype.name, error=TypeError)
    lengths = [sizes_of(row)[0] for row in rows]
    width = functools.reduce(sizes.larger, lengths)
    return tf.concat(
        [with_columns(tf.cast(row, tf.int64)[None], width) for row in rows], 0
    ), lengths
