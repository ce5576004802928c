"""Switches, such as `is_training`, that may be Python values or tensors."""

import numbers
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import tensorflow as tf

from .hints import Flag

_Result = TypeVar("_Result")


def as_flag(value: object, what: str, owner: str) -> Flag:
    """`value` as a `bool` if it is known now, and otherwise as a scalar tensor."""
    if isinstance(value, (bool, np.bool_, numbers.Integral)):
        return bool(value)
    if tf.is_tensor(value) or isinstance(value, np.ndarray):
        tensor = tf.convert_to_tensor(value)
        if tensor.dtype.base_dtype == tf.bool and tensor.shape.num_elements() in (1, None):
            known = tf.get_static_value(tensor)
            return tf.reshape(tensor, []) if known is None else bool(known)
    raise TypeError(
        f"{owner}: {what} must be True, False or a scalar boolean tensor, but got {value!r}."
    )


def required(is_training: Flag | None, owner: str) -> Flag:
    """`is_training`, for a module with dropout, whose caller has to give it."""
    if is_training is None:
        raise TypeError(
            f"{owner} has dropout, so it has to be told whether it trains. Pass is_training=True "
            "to train, or is_training=False to evaluate."
        )
    return is_training


def either(first: Flag, second: Flag) -> Flag:
    """`first or second`, as a `bool` if that is known now."""
    if isinstance(first, bool):
        return first or second
    if isinstance(second, bool):
        return second or first
    return tf.logical_or(first, second)


def choose(flag: Flag, if_true: Callable[[], _Result], if_false: Callable[[], _Result]) -> _Result:
    """`tf.cond`, which builds only one branch if `flag` is a `bool`."""
    if isinstance(flag, bool):
        return if_true() if flag else if_false()
    return tf.cond(flag, if_true, if_false)
