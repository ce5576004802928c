"""The `repr` of a module: the call that constructed it."""

import inspect
import reprlib
from typing import Any

import numpy as np
import tensorflow as tf

from .signatures import method_signature


class Construction:
    """The call that made an object. Its `repr` is that call, without default arguments."""

    def __init__(self, cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._cls, self._args, self._kwargs = cls, args, kwargs

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Text":
        return _Text(repr(self))  # The arguments need not be copyable, and are not the copy's.

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        parameters = method_signature(self._cls.__init__).parameters  # type: ignore[misc]
        names = [p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        named = dict(zip(names, self._args, strict=False)) if len(self._args) <= len(names) else {}
        shown = [] if named else [_brief(value) for value in self._args]
        for name, value in {**named, **self._kwargs}.items():
            if name not in parameters or _brief(value) != _brief(parameters[name].default):
                shown.append(f"{name}={_brief(value)}")
        return f"{self._cls.__name__}({', '.join(shown)})"


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def _brief(value: Any) -> str:
    """A one-line `repr` without addresses or the contents of arrays."""

    def shorten(leaf: Any) -> Any:
        if inspect.isroutine(leaf) or inspect.isclass(leaf):
            return _Text(leaf.__name__)
        if tf.is_tensor(leaf) or isinstance(leaf, np.ndarray):
            return _Text(f"<{getattr(leaf.dtype, 'name', leaf.dtype)} of shape {leaf.shape}>")
        if " object at 0x" in repr(leaf) and type(leaf) not in (list, tuple, dict, str):
            return _Text(f"<{type(leaf).__name__}>")
        if type(leaf) in (list, tuple):
            return type(leaf)(map(shorten, leaf))
        return {key: shorten(item) for key, item in leaf.items()} if type(leaf) is dict else leaf

    return " ".join(line.strip() for line in repr(shorten(value)).splitlines())
