"""The way from `get_variable` through custom getters to a store, and choosing getters by name."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from . import context, lookup, naming
from .context import Reading
from .hints import Argument, Getter, Reuse, Weight
from .pickling import Picklable
from .private_tf.tf_scopes import OpenedScope, VariableScope, current_scope
from .store import Store


class OwnGetter(Picklable):
    """A getter of the library's. It says itself when it acts on a request, through `read_as`.

    Reports and pickles know it by the `kind` in its class statement.
    """

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in vars(self).items())
        return f"{self.kind}({arguments})"

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        """Answers one request for a variable."""
        raise NotImplementedError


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
    name, role, effects, is_companion, may_share = context.current().reading
    reading = Reading(name, role, (*effects, effect), is_companion, may_share)
    return read_as(reading, getter, *args, **kwargs)


def adapted(getter: Getter) -> Getter:
    """Any getter, as one that takes the next getter by position and says what it does."""
    return getter if isinstance(getter, OwnGetter | StoreGetter) else _UsersGetter(getter)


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
            getter = _Beneath(with_effect, self.name, getter)
        if not self.takes_constraint:
            kwargs.pop("constraint", None)
        if self.by_keyword and not args:
            return self.getter(getter=getter, **kwargs)
        return self.getter(getter, *args, **kwargs)

    def __repr__(self) -> str:
        return getattr(self.getter, "__name__", None) or repr(self.getter)


def check_custom_getter(custom_getter: object, owner: str) -> None:
    """Refuses what is neither a getter nor a dict of them, before a name is used up."""
    routed = isinstance(custom_getter, Mapping)
    for getter in custom_getter.values() if isinstance(custom_getter, Mapping) else [custom_getter]:
        if not callable(getter) and (routed or getter is not None):
            raise TypeError(
                f"{owner}: custom_getter must be a callable, or a dict from regular expression "
                f"to callable, but got {custom_getter!r}."
            )


@dataclasses.dataclass(frozen=True)
class Selector(Picklable, kind="selector"):
    """Picks variables by a regular expression.

    Attributes:
        pattern: It has to match from the start of the name, but not to its end.
        relative_to: The scope whose name is left out of the variable's; or a function from the
            full name to the one to match.
        anywhere: Whether the match may start anywhere in the name.
    """

    pattern: re.Pattern[str]
    relative_to: str | Callable[[str], str] = ""
    anywhere: bool = False

    def shorten(self, name: str) -> str:
        """The name that the pattern is held against."""
        if callable(self.relative_to):
            return self.relative_to(name)
        return naming.relative(name, self.relative_to) or name

    def picks(self, name: str) -> bool:
        """Whether the variable of this full name is selected."""
        return bool(
            (self.pattern.search if self.anywhere else self.pattern.match)(self.shorten(name))
        )


class Router(OwnGetter, kind="router"):
    """Hands each variable to the getter whose pattern selects it."""

    def __init__(
        self, getters: Mapping[str, Getter], relative_to: str | Callable[[str], str]
    ) -> None:
        self.routes = [
            (Selector(re.compile(pattern), relative_to), adapted(getter))
            for pattern, getter in getters.items()
        ]

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        """Answers one request for a variable."""
        matches = [route for route in self.routes if route[0].picks(name)]
        if len(matches) > 1:
            raise KeyError(
                f"Variable {name!r}, matched as {matches[0][0].shorten(name)!r}, fits more than "
                f"one custom getter: {[each.pattern.pattern for each, _ in matches]}. Make the "
                "patterns exclusive."
            )
        if matches:
            return matches[0][1](getter, name, *args, **kwargs)
        return getter(name, *args, **kwargs)


class _Beneath(functools.partial):
    """The next getter of a request that has been given its store."""


def stacked(getters: Iterable[Getter], innermost: Getter) -> Getter:
    """What a request goes to, so that it passes the last of `getters` first."""
    return functools.reduce(lambda beneath, each: _Beneath(each, beneath), getters, innermost)


def _from_store(
    store: Store, true_getter: Getter, /, *args: Argument, **kwargs: Argument
) -> Weight:
    get = functools.partial(lookup.get, store, true_getter)
    return stacked(context.current().rules.getters, get)(*args, **kwargs)


class StoreGetter(Picklable, kind="store getter"):
    """A scope's `custom_getter`: the user's getters, if there are any, on top of a store."""

    def __init__(self, store: Store, getter: Getter | None, beneath: Getter | None = None) -> None:
        self.store = store
        self.getters: list[Getter] = []
        for each in filter(lambda each: each is not None, (beneath, getter)):
            self.getters += each.getters if isinstance(each, StoreGetter) else [adapted(each)]  # type: ignore[arg-type]
        self.changes_reads = not all(getattr(each, "is_inert", False) for each in self.getters)

    def __call__(self, getter: Getter, *args: Argument, **kwargs: Argument) -> Weight:
        """Answers one request for a variable."""
        if not isinstance(getter, _Beneath):  # Where these nest, the outermost names the store.
            getter = _Beneath(_from_store, self.store, getter)
            if kwargs.get("reuse") is False and tf.executing_eagerly():  # It always is, eagerly.
                kwargs["reuse"] = _eager_reuse()
        return stacked(self.getters, getter)(*args, **kwargs)


def _eager_reuse() -> Reuse:
    scope = current_scope()
    if isinstance(scope, StoreScope):
        return scope.reuse
    return scope.reuse is True or context.current().is_later_call


def watch_opening(opened: OpenedScope) -> None:
    """Has a `variable_scope` that a module opens behave as the module's own scope does."""
    call = context.current()  # A `tf.recompute_grad` has to be noticed before the scope is counted.
    if opened.reuse is tf.compat.v1.AUTO_REUSE and call.scope is not None:
        call.auto_reuse_scopes += (opened.scope.name,)
    if opened.reuse is True:  # Eagerly, TensorFlow has turned it into `AUTO_REUSE`.
        opened.scope.reuse_variables()
    if opened.getter is not None and isinstance(outer := opened.outer_getter, StoreGetter):
        opened.scope.set_custom_getter(StoreGetter(outer.store, opened.getter, beneath=outer))


class StoreScope(Picklable, VariableScope, kind="variable scope"):
    """A variable scope whose requests always end in its store.

    It also keeps `reuse` as it was given, where TensorFlow's turns into `AUTO_REUSE` eagerly.
    """

    _SETTINGS = (
        "initializer",
        "regularizer",
        "caching_device",
        "partitioner",
        "dtype",
        "use_resource",
    )

    def __init__(
        self, name: str, reuse: Reuse, getter: StoreGetter, name_scope: str, **settings: object
    ) -> None:
        if tf.executing_eagerly():
            settings["caching_device"] = None
        super().__init__(reuse, name, custom_getter=getter, name_scope=name_scope, **settings)
        self.getter = getter
        self._given_reuse = reuse

    @classmethod
    def settings_of(cls, scope: VariableScope) -> dict[str, Any]:
        """What a scope hands down to those within it, other than its getter and `reuse`."""
        return {name: getattr(scope, name) for name in cls._SETTINGS}

    def __getstate__(self) -> dict[str, Any]:
        fields = {"name": self.name, "reuse": self.reuse, "getter": self.getter}
        return {**fields, "name_scope": self.original_name_scope, **self.settings_of(self)}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        StoreScope.__init__(self, **fields)

    @property
    def reuse(self) -> Reuse:
        """False, True or `AUTO_REUSE`."""
        return self._given_reuse

    def reuse_variables(self) -> None:
        """Makes this scope share variables from now on."""
        self._given_reuse = True

    def set_custom_getter(self, custom_getter: Getter | None) -> None:
        """Replaces the user's getters."""
        self.getter = StoreGetter(self.getter.store, custom_getter)
        super().set_custom_getter(self.getter)

    def copy(self, reuse: Reuse = None) -> "StoreScope":
        """A copy for one call, which that call is free to change."""
        copied = object.__new__(StoreScope)
        copied.__dict__ = self.__dict__.copy()
        if reuse:
            copied._given_reuse = reuse
        return copied

    __copy__ = copy

    def get_variable(
        self, var_store: object, name: str, *args: Argument, **kwargs: Argument
    ) -> Weight:
        """Keeps the store beneath a getter that is given for this one variable."""
        if kwargs.get("reuse") is None:
            kwargs["reuse"] = self._given_reuse
        if kwargs.get("custom_getter") is not None:
            kwargs["custom_getter"] = StoreGetter(self.getter.store, kwargs["custom_getter"])
        return super().get_variable(var_store, name, *args, **kwargs)
