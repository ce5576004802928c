"""Pairs each class and function of this package with the one in `sestet` that it stands for."""

import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar

from .._core.hints import Argument

_Value = TypeVar("_Value")

_by_original: dict[object, Any] = {}


def register(original: object, counterpart: object) -> None:
    """Has `sestet.sonnet1` export `counterpart` wherever `sestet` exports `original`."""
    _by_original[original] = counterpart


def stands_for(original: Callable[..., Any]) -> Callable[[_Value], _Value]:
    """`register`, as a decorator. Subclasses of this package's `AbstractModule` do not need it."""

    def decorate(counterpart: _Value) -> _Value:
        register(original, counterpart)
        return counterpart

    return decorate


def counterpart_of(value: _Value) -> _Value:
    """What `sestet.sonnet1` has in place of `value`. For most values that is `value` itself."""
    has_one = inspect.isclass(value) or inspect.isfunction(value) or inspect.ismodule(value)
    return _by_original.get(value, value) if has_one else value


def exports_like(package: types.ModuleType) -> dict[str, object]:
    """The counterpart of each name that a package of `sestet` exports."""
    return {name: counterpart_of(getattr(package, name)) for name in package.__all__}


def with_defaults(method: Any, **defaults: Argument) -> Any:
    """A copy of a method that has other default values for some of its parameters."""
    parameters = dict(inspect.signature(method).parameters)
    for name, value in defaults.items():
        parameters[name] = parameters[name].replace(default=value)
    signature = inspect.Signature(list(parameters.values()))  # Refuses defaults with a gap.
    optional = [each for each in signature.parameters.values() if each.default is not each.empty]
    copy = types.FunctionType(method.__code__, method.__globals__, closure=method.__closure__)
    copy.__defaults__ = tuple(x.default for x in optional if x.kind is not x.KEYWORD_ONLY)
    copy.__kwdefaults__ = {x.name: x.default for x in optional if x.kind is x.KEYWORD_ONLY}
    copy.__annotations__ = method.__annotations__
    return copy
