"""Recognising a getter that `_build` has made again, from the same code and the same things."""

import re
import types
from collections.abc import Hashable, Iterable
from typing import TypeAlias

from .holdings import parts_of_function

Memo: TypeAlias = dict[int, tuple["Same", Hashable]]


class Comparable:
    """An object that does the same as any other of its class with equal fields."""

    def _compared_fields(self) -> dict[str, object]:
        return dict(vars(self))


class Same:
    """An object as a key. It need not be hashable, and a bound method is a new object each time."""

    def __init__(self, value: object) -> None:
        self._value = value  # Keeps the ids from being used again.
        is_method = isinstance(value, types.MethodType)
        self._ids = (id(value.__func__), id(value.__self__)) if is_method else id(value)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and self._ids == other._ids


def fingerprint(value: object, memo: Memo) -> Hashable:
    """Equal for getters that would do the same. An object in `memo` counts as it was then."""
    if value is None or isinstance(value, str | int | float | re.Pattern | types.CodeType):
        return value
    if id(value) not in memo:
        same = Same(value)
        memo[id(value)] = same, same
        if (parts := _parts(value)) is not None:
            memo[id(value)] = same, (type(value), *(fingerprint(each, memo) for each in parts))
    return memo[id(value)][1]


def _parts(value: object) -> Iterable[object] | None:
    if isinstance(value, Comparable):
        fields = value._compared_fields()
        return *fields, *fields.values()
    if isinstance(value, types.FunctionType):
        return value.__code__, *parts_of_function(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple):
        return value
    return None if isinstance(value, types.MethodType) else parts_of_function(value) or None
