"""Reading the prompts of `generate`, and refusing bad ones, also where a trace cannot see them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._core import runtime_checks
from .._core.hints import Size, TensorLike
from ..base import AbstractModule
from ..layers import checks
from ..layers.shapes import sizes_of
from .architectures import tokens


class Condition(NamedTuple):
    """Something that must hold of each row, and is only known once the graph runs."""

    holds: tf.Tensor  # A scalar, or one boolean for each row.
    complaint: str


class Prompts(NamedTuple):
    """Prompts that a model can read. Those that break a condition have been changed so that it can.

    Attributes:
        ids: As int32, with zeros for padding.
        lengths: Those of the rows without their padding.
        width: The number of columns.
        conditions: What `checked` has to check.
    """

    ids: tf.Tensor
    lengths: tf.Tensor
    width: Size
    conditions: list[Condition]


def read(model: AbstractModule, ids: TensorLike, prompt_lengths: TensorLike, n: int) -> Prompts:
    """Checks prompts that are to get `n` more tokens."""
    ids, lengths = _as_tensors(model, ids, prompt_lengths)
    conditions: list[Condition] = []
    width, known = sizes_of(ids)[1], tf.get_static_value(lengths)
    if known is not None and isinstance(width, int):
        if not np.all((known >= 1) & (known <= width)):
            raise ValueError(
                f"{_owner(model)}: each prompt needs from 1 to {width} tokens, but their lengths "
                f"are {known}. To start from nothing, pass the model's first token."
            )
        width = int(known.max(initial=1))
    else:
        fits = (lengths >= 1) & (lengths <= tf.cast(width, tf.int64))
        complaint = "each prompt needs at least 1 token, and at most as many as ids has columns."
        conditions.append(Condition(fits, complaint))
    if not ids.dtype.is_integer:
        raise TypeError(f"{_owner(model)}: ids must be integers, but are {ids.dtype.name}.")

    limit = getattr(model, "max_positions", None) if n else None
    if limit is not None:  # The last new token is never read, so it needs no position.
        tokens.check_length((width if isinstance(width, int) else 1) + n - 1, limit, model)
    if limit is not None and not isinstance(width, int):
        most = limit - n + 1
        complaint = f"with {limit} positions and n={n}, ids may have at most {most} columns."
        conditions.append(Condition(tf.less_equal(width, most), complaint))
        width = tf.minimum(width, most)
    if conditions:
        lengths = tf.maximum(tf.minimum(lengths, tf.cast(width, tf.int64)), 1)

    ids = tf.where(tf.sequence_mask(lengths, width), tf.cast(ids[:, :width], tf.int64), 0)
    size = num_ids(model)
    advice = f"but the model has the ids 0 to {size - 1}. Use the model's own tokenizer."
    if (known := tf.get_static_value(ids)) is None:
        is_token = (ids >= 0) & (ids < size)
        conditions.append(Condition(tf.reduce_all(is_token, 1), f"there is another id, {advice}"))
        ids = tf.where(is_token, ids, 0)
    elif (stray := known[(known < 0) | (known >= size)]).size:
        raise ValueError(f"{_owner(model)}: the prompts have the id {stray[0]}, {advice}")
    return Prompts(tf.cast(ids, tf.int32), tf.cast(lengths, tf.int32), width, conditions)


def num_ids(model: AbstractModule) -> int:
    """The size of the model's vocabulary, or as many ids as int32 has if it does not say."""
    return getattr(model, "vocab_size", None) or np.iinfo(np.int32).max


def _as_tensors(
    model: AbstractModule, ids: TensorLike, prompt_lengths: TensorLike
) -> tuple[tf.Tensor, tf.Tensor]:
    """The ids, and one int64 length for each of their rows."""
    is_uneven = isinstance(ids, list | tuple) and len({np.shape(row) for row in ids}) > 1
    if is_uneven or isinstance(ids, tf.RaggedTensor):
        raise ValueError(
            f"{_owner(model)}: the prompts differ in length. Pad them on the right, and pass their "
            "lengths as prompt_lengths."
        )
    ids = tokens.as_ids(ids, model)
    batch, width = sizes_of(ids)
    lengths = (
        tf.fill([batch], width) if prompt_lengths is None else checks.as_tensor(prompt_lengths)
    )
    if not lengths.shape.is_compatible_with(ids.shape[:1]):
        raise ValueError(
            f"{_owner(model)}: prompt_lengths needs one entry for each of the prompts of shape "
            f"{ids.shape}, but has shape {lengths.shape}. For a mask of prompts that are padded on "
            "the right, pass the sum of each row."
        )
    if not lengths.dtype.is_integer:
        raise TypeError(
            f"{_owner(model)}: prompt_lengths must be integers, but are {lengths.dtype.name}."
        )
    if not lengths.shape.is_fully_defined() or not isinstance(batch, int):
        lengths = tf.reshape(lengths, [batch])  # One length must not be stretched over all rows.
    return ids, tf.cast(lengths, tf.int64)


def checked(new: tf.Tensor, conditions: Sequence[Condition], model: AbstractModule) -> tf.Tensor:
    """The new tokens, or an error. XLA drops that, so a row that breaks a condition is also -1."""
    for holds, complaint in conditions:
        new = tf.where(tf.reshape(holds, [-1, 1]), new, -1)
        new = runtime_checks.checked(new, holds, f"{_owner(model)}: {complaint}")
    return new


def _owner(model: AbstractModule) -> str:
    return f"generate with {model.scope_name}"
