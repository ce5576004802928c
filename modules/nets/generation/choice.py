"""The arguments that say how to pick tokens, and their checks."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from ..._core.hints import Scalar, TensorLike
from ...base import AbstractModule
from ...layers import checks
from . import language_models
from .conditions import Conditions, known

LogitsProcessor: TypeAlias = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]

_TINY = float(np.finfo(np.float32).tiny)  # A smaller number would become 0.


class Choice(NamedTuple):
    """How to pick tokens. A tensor can change without a new compilation. None has no effect."""

    stop_tokens: tf.Tensor
    repetition_penalty: tf.Tensor | None
    num_beams: int
    temperature: tf.Tensor | None = None  # None to draw no random number.
    top_k: int | None = None
    top_p: tf.Tensor | None = None
    min_p: tf.Tensor | None = None


def read(
    model: AbstractModule,
    conditions: Conditions,
    *,
    temperature: Scalar | None,
    top_k: int | None,
    top_p: Scalar | None,
    min_p: Scalar | None,
    repetition_penalty: Scalar | None,
    stop_token: int | Sequence[int] | None,
    num_beams: int = 1,
) -> Choice:
    """Checks the arguments of `generate` that have these names."""

    def number(
        value: Scalar | None, wanted: str, is_valid: Callable[[Scalar], TensorLike], neutral: float
    ) -> tf.Tensor | None:
        """`value` as a float32 scalar, or None if it is known to have no effect."""
        if (value := known(value)) is None:
            return None
        if tf.is_tensor(value) and value.shape.is_compatible_with([]):
            value = tf.cast(tf.reshape(value, []), tf.float32)
        elif not isinstance(value, numbers.Real):
            conditions.refuse(f"{wanted}, and be one number", value)
        conditions.require(is_valid(value), wanted, value)
        if tf.is_tensor(value):
            return tf.where(is_valid(value), value, neutral)
        return None if value == neutral else tf.constant(max(float(value), _TINY))

    if temperature is None and any(each is not None for each in (top_k, top_p, min_p)):
        temperature = 1.0
    top_k = None if top_k is None else checks.as_size(known(top_k), "top_k", model)
    wanted = "temperature must be finite, and 0 or more"
    temperature = number(temperature, wanted, lambda x: (x >= 0) & (x < math.inf), 0)
    top_p = number(top_p, "top_p must be above 0 and at most 1", lambda x: (x > 0) & (x <= 1), 1)
    min_p = number(min_p, "min_p must be from 0 to 1", lambda x: (x >= 0) & (x <= 1), 0)
    wanted = "repetition_penalty must be finite, and above 0"
    penalty = number(repetition_penalty, wanted, lambda x: (x > 0) & (x < math.inf), 1)
    stops = _stop_tokens(model, stop_token, conditions)
    choice = Choice(stops, penalty, checks.as_count(known(num_beams), "num_beams", model))
    if temperature is None:
        return choice
    if choice.num_beams > 1:
        cure = "A beam search does not sample, so leave out temperature, top_k, top_p and min_p."
        conditions.refuse("sampling needs num_beams=1", num_beams, cure)
    return choice._replace(temperature=temperature, top_k=top_k or None, top_p=top_p, min_p=min_p)


def _stop_tokens(
    model: AbstractModule, given: int | Sequence[int] | None, conditions: Conditions
) -> tf.Tensor:
    stops = known(getattr(model, "stop_tokens", None) if given is None else given)
    if tf.is_tensor(stops):
        conditions.refuse("stop_token must be known when the graph is built", given)
    stops, size = np.ravel(() if stops is None else stops), language_models.num_ids(model)
    if stops.size and stops.dtype.kind not in "iu":
        conditions.refuse("stop_token must be the id of a token, or several ids", stops)
    if given is not None:
        wanted = f"stop_token must be among the ids 0 to {size - 1}, or () for no stop"
        conditions.require((stops >= 0) & (stops < size), wanted, given)
    return tf.constant(stops.astype(np.int32))
