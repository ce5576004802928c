"""Adapters between a `Request` and functions that take the arguments of `get_variable`.

Those arguments have no place for a role or the other fields of a request. So while such a function
runs, the request waits in the running `Call`, and the function's own request inherits them.
"""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from . import context
from .fingerprints import Comparable
from .hints import Argument, Getter, Weight
from .pickling import Picklable
from .request import ChainGetter, Request

Function = TypeVar("Function", bound=Callable[..., Any])

_FILES_OF_GETTERS = __name__.partition(".")[0] + r"(\.sonnet1)?\.custom_getters\b"
_POSITIONAL = (
    *("shape", "dtype", "initializer", "regularizer", "reuse", "trainable", "collections"),
    *("caching_device", "partitioner", "validate_shape", "use_resource", "constraint"),
    *("synchronization", "aggregation"),
)


def call_for(request: Request, function: Getter, /, *args: Argument, **kwargs: Argument) -> Weight:
    """Calls `function`, and leaves `request` where `request_from` finds it."""
    call = context.current()
    before, call.request = call.request, request
    try:
        return function(*args, **kwargs)
    finally:
        call.request = before


def request_from(args: Sequence[Argument], kwargs: dict[str, Argument], **fields: Any) -> Request:
    """The request that a function makes with these arguments of `get_variable`."""
    options = {**dict(zip(("name", *_POSITIONAL), args, strict=False)), **kwargs}
    name, waiting = options.pop("name"), context.current().request
    if waiting is None:
        waiting = Request(name, {})
    elif waiting.name != name:  # The function asks for another variable than it was asked for.
        kept = {key: getattr(waiting, key) for key in ("effects", "may_share", "placement")}
        waiting = Request(name, {}, **kept)
    return waiting._replace(options=options, is_name_positional=bool(args), **fields)


class _CallsFunction:
    """The last getter of a chain whose rest is a function, such as TensorFlow's own getter."""

    def __init__(self, getter: Getter) -> None:
        self._getter = getter

    def _answer(self, request: Request) -> Weight:
        return call_for(request, self._getter, request.name, **request.options)


def request_to(getter: Getter, args: Sequence[Argument], kwargs: dict[str, Argument]) -> Request:
    """The request of a getter that is called as a function, with `getter` as the next one."""
    return request_from(args, kwargs, getters=(_CallsFunction(getter),))


class NextGetter:
    """The rest of a request's chain, as the function that a function getter is given."""

    def __init__(self, request: Request, effect: str | None) -> None:
        self._getters, self._end = request.getters, request.end
        self._effects = () if effect is None else (effect,)

    def __call__(self, /, *args: Argument, **kwargs: Argument) -> Weight:
        """Takes the arguments of `get_variable`."""
        request = request_from(args, kwargs, getters=self._getters, end=self._end)
        return request._replace(effects=(*request.effects, *self._effects)).pass_on()


class FunctionGetter(Comparable, Picklable, kind="user's getter"):
    """Calls a function getter as TensorFlow would.

    Attributes:
        is_inert: True for the getter of `strategy.scope()`, which changes no weight.
    """

    def __init__(self, getter: Getter) -> None:
        self.getter, self.by_keyword, self.takes_constraint = getter, False, True
        named = getter.func if isinstance(getter, functools.partial) else getter
        self.name = getattr(named, "__name__", type(named).__name__).strip("<>")
        self.is_inert = getattr(getter, "__module__", "").endswith("distribute.distribute_lib")
        try:
            parameters = inspect.signature(getter).parameters
        except ValueError:  # Some built-in functions have no signature.
            return
        kinds = [parameter.kind for parameter in parameters.values()]
        has_positional = inspect.Parameter.POSITIONAL_OR_KEYWORD in kinds
        self.by_keyword = "getter" in parameters or not has_positional
        self.takes_constraint = "constraint" in parameters or inspect.Parameter.VAR_KEYWORD in kinds

    @property
    def _reported_kind(self) -> str:
        return self.name

    def _answer(self, request: Request) -> Weight:
        rest = NextGetter(request, None if self.is_inert else self.name)
        options = dict(request.options)
        if not self.takes_constraint:
            options.pop("constraint", None)
        if request.is_name_positional:
            return call_for(request, self.getter, rest, request.name, **options)
        if self.by_keyword:
            return call_for(request, self.getter, getter=rest, name=request.name, **options)
        return call_for(request, self.getter, rest, name=request.name, **options)

    def is_deterministic(self) -> bool:
        """False for a user's function, which may count its calls or draw with NumPy."""
        return self.is_inert or hasattr(self.getter, "is_deterministic_getter")

    def __repr__(self) -> str:
        return getattr(self.getter, "__name__", None) or repr(self.getter)


def for_chain(getter: Getter) -> ChainGetter:
    """Any getter, in the form that a chain holds."""
    if not callable(getter):
        raise ValueError(
            f"A variable scope's custom_getter must be callable, but got {getter!r}. Pass a "
            "function, or for a dict of getters, snt.custom_getter_router."
        )
    is_ours = inspect.isfunction(getter) and re.match(_FILES_OF_GETTERS, getter.__module__ or "")
    if is_ours and not hasattr(getter, "is_deterministic_getter"):
        name = getter.__name__
        raise TypeError(f"{name} makes a getter, and is not one itself. Call it: {name}(...).")
    takes_requests = getattr(type(getter), "_takes_requests", False)
    return getter if takes_requests else FunctionGetter(getter)  # type: ignore[return-value]


def deterministic(function: Function) -> Function:
    """Marks a function of the library's as a getter that has no state and draws nothing."""
    function.is_deterministic_getter = True  # type: ignore[attr-defined]
    return function
