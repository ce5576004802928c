"""What a getter says of itself, and how it hands a request to the next one."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from . import context, roles
from .context import Reading
from .fingerprints import Comparable
from .hints import Argument, Getter, Weight
from .pickling import Picklable
from .roles import Role
from .rules import Steadiness

Function = TypeVar("Function", bound=Callable[..., Any])


class OwnGetter(Comparable, Picklable):
    """A getter of the library's. It says itself when it acts on a request, through `read_as`.

    Reports and pickles know it by the `kind` in its class statement.
    """

    @property
    def _reported_kind(self) -> str:
        return self.kind

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self._compared_fields().items())
        return f"{self._reported_kind}({arguments})"

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        """Answers one request for a variable."""
        raise NotImplementedError

    def steadiness(self) -> Steadiness:
        """Whether one answer can serve all steps of an unroll, under the rules in force."""
        return False


def steadiness_of(getters: Iterable[Getter]) -> Steadiness:
    """That of several getters together."""
    found = {each.steadiness() for each in getters}  # type: ignore[attr-defined]
    return False if False in found else None if None in found else True


def steady(function: Function) -> Function:
    """Marks a function of the library's as a getter that has no state and draws nothing."""
    function.is_steady_getter = True  # type: ignore[attr-defined]
    return function


def freezing(function: Function) -> Function:
    """Marks a function of the library's as a getter that does nothing but freeze a variable."""
    function.is_freezing_getter = True  # type: ignore[attr-defined]
    return function


def only_freezes(getter: Getter) -> bool:
    """Whether a getter that `adapted` has returned is marked as `freezing`."""
    return isinstance(getter, _UsersGetter) and hasattr(getter.getter, "is_freezing_getter")


def read_as(reading: Reading, getter: Getter, /, *args: Argument, **kwargs: Argument) -> Weight:
    """Asks `getter` for a variable, and lets the getters beneath it know what is being read."""
    call = context.current()
    before, call.reading = call.reading, reading
    try:
        return getter(*args, **kwargs)
    finally:
        call.reading = before


def with_effect(effect: str, getter: Getter, /, *args: Argument, **kwargs: Argument) -> Weight:
    """Asks `getter` for a variable, on behalf of a getter that reports call `effect`."""
    call = context.current()
    before = call.reading
    call.reading = Reading(before.name, before.role, (*before.effects, effect), *before[3:])
    try:
        return getter(*args, **kwargs)
    finally:
        call.reading = before


def role_of(name: str, is_trainable: bool, rank: int | None) -> Role:
    """The role of a variable that is being asked for: the declared one, or else the guess."""
    call = context.current()
    stored = call.scope and call.scope.usage.store.variables.get(name)
    known = call.reading.role_for(name)
    return known or (stored and stored.role) or roles.guess(name, is_trainable, rank)


def adapted(getter: Getter) -> Getter:
    """Any getter, as one that takes the next getter by position and says what it does."""
    return getter if isinstance(getter, OwnGetter) else _UsersGetter(getter)


class _UsersGetter(OwnGetter, kind="user's getter"):
    """Calls a getter as TensorFlow would, and gives reports its name."""

    def __init__(self, getter: Getter) -> None:
        self.getter, self.by_keyword, self.takes_constraint = getter, False, True
        named = getter.func if isinstance(getter, functools.partial) else getter
        self.name = getattr(named, "__name__", type(named).__name__).strip("<>")
        # The getter of `strategy.scope()` only refuses to make partitioned variables.
        self.is_inert = getattr(getter, "__module__", "").endswith("distribute.distribute_lib")
        try:
            parameters = inspect.signature(getter).parameters
        except ValueError:  # Some built-in functions do not tell.
            return
        kinds = [parameter.kind for parameter in parameters.values()]
        has_positional = inspect.Parameter.POSITIONAL_OR_KEYWORD in kinds
        self.by_keyword = "getter" in parameters or not has_positional
        self.takes_constraint = "constraint" in parameters or inspect.Parameter.VAR_KEYWORD in kinds

    def __call__(self, getter: Getter, /, *args: Argument, **kwargs: Argument) -> Weight:  # type: ignore[override]
        if not self.is_inert:
            getter = Beneath(with_effect, self.name, getter)
        if not self.takes_constraint:
            kwargs.pop("constraint", None)
        if self.by_keyword and not args:
            return self.getter(getter=getter, **kwargs)
        return self.getter(getter, *args, **kwargs)

    def steadiness(self) -> Steadiness:
        # A function may count its calls or draw with NumPy, which nothing would show.
        return self.is_inert or hasattr(self.getter, "is_steady_getter")

    def __repr__(self) -> str:
        return getattr(self.getter, "__name__", None) or repr(self.getter)


class Beneath(functools.partial):
    """The next getter of a request that has been given its store."""


def stacked(getters: Iterable[Getter], innermost: Getter) -> Getter:
    """What a request goes to, so that it passes the last of `getters` first."""
    for getter in getters:
        innermost = Beneath(getter, innermost)
    return innermost
