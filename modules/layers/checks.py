"""Checks of the arguments and inputs that many modules have in common."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from .._core.hints import TensorLike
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


def as_tensor(inputs: TensorLike) -> tf.Tensor:
    """`tf.convert_to_tensor`, without its overhead for what is a tensor already."""
    return inputs if isinstance(inputs, tf.Tensor) else tf.convert_to_tensor(inputs)
