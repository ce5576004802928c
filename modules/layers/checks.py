"""Checks of the arguments and inputs that many modules have in common."""

import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from .._core import meshes
from .._core.hints import Scalar, TensorLike
from ..base import AbstractModule


def check_callables(
    kind: str, given: object, keys: Iterable[str], owner: str = ""
) -> dict[str, Any]:
    """A copy of `given`, a dict from some of `keys` to callables or to dicts of them."""
    if given is None:
        return {}
    who = f"{owner}: " if owner else ""
    allowed = sorted(keys)
    if not isinstance(given, Mapping):
        raise TypeError(f"{who}{kind} must be a dict with keys among {allowed}, got {given!r}.")
    unknown = [key for key in given if key not in allowed]
    if unknown:
        raise KeyError(f"{who}{kind} has the keys {unknown}, but only {allowed} are allowed.")
    for key, value in given.items():
        if isinstance(value, Mapping):
            check_callables(f"{kind}[{key!r}]", value, value, owner)
        elif not callable(value):
            raise TypeError(f"{who}{kind}[{key!r}] must be callable, but got {value!r}.")
    return dict(given)


def check_initializers(
    initializers: Mapping[str, Any] | None, keys: Iterable[str]
) -> dict[str, Any]:
    """Checks a dict of initializers, and returns a copy of it; None counts as empty.

    Raises:
        KeyError: A key is not among `keys`.
        TypeError: A value is neither callable nor a dict of callables.

    >>> snt.check_initializers({"v": tf.zeros_initializer()}, {"w", "b"})
    Traceback (most recent call last):
    KeyError: "initializers has the keys ['v'], but only ['b', 'w'] are allowed."
    """
    return check_callables("initializers", initializers, keys)


def check_partitioners(
    partitioners: Mapping[str, Any] | None, keys: Iterable[str]
) -> dict[str, Any]:
    """Checks a dict of partitioners, as `check_initializers` does."""
    return check_callables("partitioners", partitioners, keys)


def check_regularizers(
    regularizers: Mapping[str, Any] | None, keys: Iterable[str]
) -> dict[str, Any]:
    """Checks a dict of regularizers, as `check_initializers` does."""
    return check_callables("regularizers", regularizers, keys)


def as_size(value: object, what: str, module: AbstractModule) -> int:
    """`value` as a size. Whole floats pass, since old programs get them by dividing."""
    if type(value) is int and value >= 0:
        return value
    size: Any
    try:
        size = int(value) if isinstance(value, float) and value.is_integer() else value
        size = operator.index(size)
    except TypeError:
        size = -1
    if size < 0:
        raise ValueError(
            f"{module.scope_name}: {what} must be a whole number, 0 or more, but got {value!r}."
        )
    return int(size)


def as_count(value: object, what: str, module: AbstractModule) -> int:
    """`value` as an integer of 1 or more."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(
            f"{module.scope_name}: {what} must be a whole number, 1 or more, but got {value!r}."
        )
    return int(value)


def as_rate(value: Scalar, what: str, module: AbstractModule) -> Scalar:
    """`value` as a dropout rate: a tensor, or a number from 0 to just under 1."""
    if tf.is_tensor(value):
        return value
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise ValueError(
            f"{module.scope_name}: {what} is the share to drop and must lie in [0, 1), but got "
            f"{value!r}."
        )
    return float(value)


def as_floats(inputs: TensorLike, module: AbstractModule) -> tf.Tensor:
    """`inputs` as a tensor, which must have a floating-point type."""
    inputs = as_tensor(inputs)
    if not inputs.dtype.is_floating:
        raise TypeError(
            f"{module.scope_name} takes float inputs, but got {inputs.dtype.name}. "
            "Convert them: tf.cast(inputs, tf.float32)."
        )
    return inputs


def finite_where_hidden(steps: tf.Tensor, is_seen: tf.Tensor) -> tf.Tensor:
    """`[batch, length, size]` with zeros for NaN and infinity in the steps that a mask hides.

    A weight of zero does not hide them, since zero times NaN is NaN, in the gradients too.
    """
    is_kept = tf.expand_dims(is_seen, 2) | tf.math.is_finite(steps)
    return meshes.ensure_shape(tf.where(is_kept, steps, tf.zeros([], steps.dtype)), steps.shape)


def as_tensor(inputs: TensorLike) -> tf.Tensor:
    """`tf.convert_to_tensor`, without its overhead for what is a tensor already."""
    return inputs if isinstance(inputs, tf.Tensor) else tf.convert_to_tensor(inputs)
