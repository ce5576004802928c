"""Attributes of a module that need more than a plain method or property."""

import copy
import weakref
from collections.abc import Callable
from typing import Any


class assignable:
    """A property that gives way to an instance attribute, for names that subclasses assign."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read
        self.__doc__ = read.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._read(instance)


class DocumentedCall:
    """A `__call__` that shows the signature and docstring of each subclass's `_build`."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return owner._documented_call
        return instance._documented_call


class WeakBuild:
    """A module's `_build`, held weakly so that dropping the module frees its variables at once."""

    def __init__(self, module: Any) -> None:
        self._module = weakref.ref(module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls it."""
        return self._module()._build(*args, **kwargs)  # type: ignore[union-attr]

    def __deepcopy__(self, memo: dict[int, Any]) -> "WeakBuild":
        return WeakBuild(copy.deepcopy(self._module(), memo))
