"""How a module presents itself: its `repr`, the signature of its calls, and its properties."""

import functools
import inspect
import reprlib
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .hints import Argument
from .pickling import Picklable


@functools.lru_cache(maxsize=512)
def method_signature(function: Callable[..., Any]) -> inspect.Signature:
    """The signature of a method, without `self`."""
    signature = inspect.signature(function)
    first, *rest = signature.parameters.values()
    return signature if first.kind is first.VAR_POSITIONAL else signature.replace(parameters=rest)


def arguments_by_name(
    function: Callable[..., Any], args: Sequence[Argument], kwargs: Mapping[str, Argument]
) -> dict[str, Any]:
    """The arguments of a call that `function` accepted, with its defaults filled in."""
    try:
        signature = (
            method_signature(function.__func__)
            if type(function) is types.MethodType
            else inspect.signature(function)
        )
        bound = signature.bind(*args, **kwargs)
    except (TypeError, ValueError):  # A decorator changed the arguments but kept the signature.
        return {"args": args, "kwargs": kwargs}
    bound.apply_defaults()
    return dict(bound.arguments)


class assignable:
    """A property that gives way to an instance attribute, for names that subclasses assign."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read
        self.__doc__ = read.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self._read(instance)


class DocumentedCall:
    """A `__call__` that shows the signature and docstring of each subclass's `_build`."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return owner._documented_call
        return instance._documented_call


class _Nesting(threading.local):
    depth = 0  # How many modules' `repr`s are under way.


_nesting = _Nesting()
_DEEPEST_SHOWN = 5


class Construction(Picklable, kind="construction"):
    """The call that made an object. Its `repr` is that call, without default arguments."""

    text: str | None = None

    def __init__(self, cls: type, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self._cls, self._args, self._kwargs = cls, args, kwargs

    def __getstate__(self) -> dict[str, Any]:
        return {"text": repr(self)}  # The arguments need not be copyable, and are not the copy's.

    def arguments(self) -> tuple[tuple[object, ...], dict[str, object]]:
        """The positional and keyword arguments. All go by keyword, if all have a name."""
        parameters = method_signature(self._cls.__init__).parameters.values()  # type: ignore[misc]
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        if len(self._args) > len(names):
            return self._args, dict(self._kwargs)
        return (), {**dict(zip(names, self._args, strict=False)), **self._kwargs}

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        if self.text is not None:
            return self.text
        if _nesting.depth >= _DEEPEST_SHOWN:
            return f"{self._cls.__name__}(...)"
        parameters = method_signature(self._cls.__init__).parameters  # type: ignore[misc]
        args, kwargs = self.arguments()
        _nesting.depth += 1
        try:
            shown = [_brief(value) for value in args]
            texts = {name: _brief(value) for name, value in kwargs.items()}
        finally:
            _nesting.depth -= 1
        for name, text in texts.items():
            if name not in parameters or text != _brief(parameters[name].default):
                shown.append(f"{name}={text}")
        return f"{self._cls.__name__}({', '.join(shown)})"


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def _brief(value: object) -> str:
    """A one-line `repr` without addresses or the contents of arrays."""
    return " ".join(line.strip() for line in repr(_shortened(value)).splitlines())


def _shortened(value: Any) -> Any:
    if type(value) in (type(None), bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(_shortened, value))
    if type(value) is dict:
        return {key: _shortened(item) for key, item in value.items()}
    if (inspect.isroutine(value) or inspect.isclass(value)) and hasattr(value, "__name__"):
        return _Text(value.__name__)
    # `tf.is_tensor` is slow to say no, and most of what gets here is a module.
    if not isinstance(value, tf.Module) and (tf.is_tensor(value) or isinstance(value, np.ndarray)):
        return _Text(f"<{getattr(value.dtype, 'name', value.dtype)} of shape {value.shape}>")
    text = repr(value)
    return _Text(f"<{type(value).__name__}>" if " object at 0x" in text else text)
