"""Scope names: how they are derived, checked and compared."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

_WORD_START = re.compile(r"(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")  # HTTP|Server, my|F
_NUMBER_START = re.compile(r"(?<=[a-z])(?=[0-9])")  # Conv|2D
_SCOPE_NAME = re.compile(r"[A-Za-z0-9_.\\/>-]*")


@functools.lru_cache(maxsize=1024)
def to_snake_case(camel_case: str) -> str:
    """Turns a class or method name into a scope name: `HTTPServer2D` gives `http_server_2d`."""
    words = _WORD_START.sub("_", camel_case).split("_")
    # Sonnet 1's checkpoints have only a word's first number set apart, as in `res_2net50`.
    return "_".join(_NUMBER_START.sub("_", word, count=1) for word in words).strip("_").lower()


def name_for_callable(func: Callable[..., Any]) -> str | None:
    """A scope name for a function or class; None for a lambda or an object without a name."""
    while isinstance(func, functools.partial):
        func = func.func
    name = getattr(func, "__name__", None)
    return None if name in (None, "<lambda>") else to_snake_case(name)


def check_scope_name(name: object) -> None:
    """Refuses a name that would work eagerly and then fail in a graph."""
    if not isinstance(name, str):
        raise TypeError(f"A name must be a string, but got {name!r}.")
    if not _SCOPE_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} cannot name a scope. Pass a name made of ASCII letters, digits and _ . - /"
        )


def join(scope_name: str, name: str) -> str:
    """The full name of `name` in a scope, which may be the root."""
    return f"{scope_name}/{name}" if scope_name else name


def relative(name: str, scope_name: str) -> str | None:
    """What is left of `name` below a scope, or None if it lies elsewhere."""
    prefix = join(scope_name, "")
    return name[len(prefix) :] if name.startswith(prefix) else None


def leaf(name: str) -> str:
    """The last part of a full name."""
    return name.rpartition("/")[2]


def location(lines: Sequence[tuple[str, int]]) -> str:
    """The first of some lines of code, as `file:number`."""
    return f"{lines[0][0]}:{lines[0][1]}" if lines else ""


def without_index(tensor_name: str) -> str:
    """Drops the `:0` that ends a variable's name."""
    return tensor_name.rpartition(":")[0] or tensor_name
