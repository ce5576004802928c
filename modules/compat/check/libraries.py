"""Asks installed libraries whether they have a name, which imports them."""

import contextlib
import functools
import importlib
import inspect
import io
import sys
import types
import warnings

from .. import advice, old_keras
from ..namespaces import Placeholder, UnavailableError

# Importing one of these runs a program.
_NEVER_IMPORTED = frozenset({"__main__", "antigravity", "idlelib", "this"})


class _Missing(Exception):
    """Holds what to tell the user."""


def problem_with(name: str, keywords: tuple[str, ...] | None = None) -> str | None:
    """Why a dotted name cannot be used, or be called with `keywords` if there are any."""
    attempts = map(_look_up, old_keras.homes_of_private(name))
    found, failure = next((each for each in attempts if each[1] is None), None) or _look_up(name)
    if failure is not None or keywords is None or not callable(found):
        return failure
    if isinstance(found, type) and issubclass(found, Placeholder):
        return found.refusal
    known = _keywords_of(found)
    unknown = [keyword for keyword in keywords if known is not None and keyword not in known]
    if not unknown:
        return None
    cure = advice.for_message(f"{name}() got an unexpected keyword argument {unknown[0]!r}")
    return f"{name} takes no argument {unknown[0]}. {cure or advice.RELEASE_NOTES}"


def _keywords_of(function: object) -> set[str] | None:
    """The keywords that a function or class takes; None if it may take any."""
    target = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    if hasattr(target, "takes_old_arguments") or not inspect.isfunction(target):
        return None
    # A decorator may take keywords that the function which it wraps does not, and the reverse.
    known: set[str] = set()
    for follow in (False, True):
        parameters = inspect.signature(target, follow_wrapped=follow).parameters.values()
        is_open = any(each.kind is each.VAR_KEYWORD for each in parameters)
        known.update(each.name for each in parameters)
    # A class may also take arguments in `__new__`, or in its metaclass.
    hooks = (function.__new__, type(function).__call__)
    return None if is_open or any(map(inspect.isfunction, hooks)) else known


@functools.cache
def _look_up(name: str) -> tuple[object, str | None]:
    """Follows a dotted name for as long as it leads through modules."""
    path, *parts = name.split(".")
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            found = _imported(path)
            for part in parts:
                if not isinstance(found, types.ModuleType):
                    return None, None
                path += "." + part
                found = _member(found, part, path)
    except _Missing as missing:
        return None, str(missing)
    return found, None


def _member(module: types.ModuleType, name: str, path: str) -> object:
    if path in sys.modules:
        return sys.modules[path]
    try:
        return getattr(module, name)
    except (ImportError, UnavailableError) as error:
        raise _Missing(str(error)) from None
    except AttributeError:
        return _imported(path)


def _imported(path: str) -> object:
    if path.rpartition(".")[2] in _NEVER_IMPORTED:
        if "." not in path:
            return None
        raise _Missing(f"{path} is a program, so it was not imported.")
    try:
        return importlib.import_module(path)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == path:
            raise _Missing(advice.for_absent(path)) from None
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"
        cure = advice.for_error(error) or ""
        raise _Missing(f"{path} stops at import ({reason}). {cure}".strip()) from None
