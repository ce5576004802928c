"""The way from `get_variable` through custom getters to a store, and choosing getters by name."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from . import context, lookup, roles
from .asked import Asked
from .context import Call, Reading
from .fingerprints import Comparable, Memo, fingerprint
from .hints import Argument, Getter, Reuse, Weight
from .pickling import Picklable
from .private_tf.tf_scopes import OpenedScope, VariableScope, current_scope, eager_request
from .roles import Role
from .rules import WITHOUT_DROPOUT, Steadiness
from .selection import as_selector
from .store import Store, Usage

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

    def steadiness(self) -> Steadiness:
        # A function may count its calls or draw with NumPy, which nothing would show.
        return self.is_inert or hasattr(self.getter, "is_steady_getter")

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
    for key in custom_getter if isinstance(custom_getter, Mapping) else ():
        if key is not ...:
            as_selector(key)


class Router(OwnGetter, kind="router"):
    """Hands each variable to the getter whose key selects it, or else to that of `...`.

    Attributes:
        log: If it is not None, it gets the names that are seen and the numbers of the routes taken.
    """

    rest: Getter | None = None
    log: set[str | int] | None = None

    def __init__(
        self, getters: Mapping[Any, Getter], relative_to: str | Callable[[str], str]
    ) -> None:
        self.routes = [
            (dataclasses.replace(as_selector(key), relative_to=relative_to), adapted(getter))
            for key, getter in getters.items()
            if key is not ...
        ]
        if ... in getters:
            self.rest = adapted(getters[...])

    def _compared_fields(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "log"}

    def route(self, names: Sequence[str], role: str, classes: Collection[str]) -> Getter | None:
        """The getter for a variable that goes by any of these names."""
        taken = [
            number
            for number, (selector, _) in enumerate(self.routes)
            if any(selector.picks(name, role, classes) for name in names)
        ]
        if self.log is not None and self.routes:
            self.log.update([self.routes[0][0].shorten(names[0]), *taken])
        if len(taken) > 1:
            selectors = [self.routes[number][0] for number in taken]
            raise KeyError(
                f"Variable {names[0]!r}, matched as {selectors[0].shorten(names[0])!r}, fits more "
                f"than one custom getter: {selectors}. Make the patterns exclusive."
            )
        return self.routes[taken[0]][1] if taken else self.rest

    def complaints(self) -> list[str]:
        """A sentence for each key that has selected nothing in the log."""
        log = self.log or set()
        names = [each for each in log if isinstance(each, str)]
        unused = [route[0] for number, route in enumerate(self.routes) if number not in log]
        return [selector.complaint(names) for selector in unused]

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        """Answers one request for a variable."""
        role, classes = "", set[str]()
        if any(selector.roles or selector.classes for selector, _ in self.routes):
            like = kwargs.get("initializer")
            shape = getattr(like, "shape", args[0] if args else kwargs.get("shape"))
            is_trainable = kwargs.get("trainable") is not False
            role = role_of(name, is_trainable, tf.TensorShape(shape).rank).kind
            # A scope's getter must answer alike whoever calls its module.
            depth = None if callable(self.routes[0][0].relative_to) else 1
            calls = list(context.current().stack())[:depth]
            classes.update(*(call.scope.usage.classes for call in calls if call.scope))
        chosen = self.route([name], role, classes)
        return chosen(getter, name, *args, **kwargs) if chosen else getter(name, *args, **kwargs)

    def steadiness(self) -> Steadiness:
        """That of all routes."""
        return steadiness_of([*(each for _, each in self.routes), *filter(None, [self.rest])])


class _Beneath(functools.partial):
    """The next getter of a request that has been given its store."""


def stacked(getters: Iterable[Getter], innermost: Getter) -> Getter:
    """What a request goes to, so that it passes the last of `getters` first."""
    for getter in getters:
        innermost = _Beneath(getter, innermost)
    return innermost


def _from_store(
    store: Store, true_getter: Getter, /, *args: Argument, **kwargs: Argument
) -> Weight:
    call = context.current()
    if call.reading.decoder is None and not call.rules.getters:
        return lookup.get(store, true_getter, *args, **kwargs)
    get = functools.partial(_decoded, functools.partial(lookup.get, store, true_getter))
    return stacked(call.rules.getters, get)(*args, **kwargs)


def _decoded(get: Getter, /, name: str, *args: Argument, **kwargs: Argument) -> Weight:
    reading = context.current().reading
    if reading.decoder is not None and reading.name == name:
        return reading.decoder(get, name, *args, **kwargs)
    return get(name, *args, **kwargs)


class StoreGetter(Picklable, kind="store getter"):
    """A scope's `custom_getter`: the user's getters, if there are any, on top of a store.

    Attributes:
        is_of_one_call: A call made it, so that its getters may refer to that call's tensors.
    """

    is_of_one_call = False

    def __init__(self, store: Store, getter: Getter | None, beneath: Getter | None = None) -> None:
        self.store = store
        self.getters: list[Getter] = []
        for each in filter(lambda each: each is not None, (beneath, getter)):
            self.getters += each.getters if isinstance(each, StoreGetter) else [adapted(each)]  # type: ignore[arg-type]
        self.changes_reads = not all(getattr(each, "is_inert", False) for each in self.getters)
        if self.changes_reads and context.current().method:
            self.is_of_one_call = True

    def __call__(self, getter: Getter, *args: Argument, **kwargs: Argument) -> Weight:
        """Answers one request for a variable."""
        if isinstance(getter, _Beneath):  # Where these nest, the outermost names the store.
            return stacked(self.getters, getter)(*args, **kwargs)
        call, get = context.current(), _Beneath(_from_store, self.store, getter)
        if kwargs.get("reuse") is False and tf.executing_eagerly():  # It always is, eagerly.
            kwargs["reuse"] = _eager_reuse()
        if call.scope is None or call.asking is not None:  # No module's own request.
            return stacked(self.getters, get)(*args, **kwargs)

        usage, name = call.scope.usage, args[0] if args else kwargs["name"]
        getters = self.for_weight(usage, name)
        key = name, self._kinds()
        asked = usage.asked.get(key)
        if asked is None or call.is_first:
            asked = Asked(name, call.reading.role_for(name), kwargs)
            asked.is_from_constructor = not (call.method or key in usage.asked)
        call.asking = asked
        try:
            weight = (
                stacked(getters, get)(*args, **kwargs)
                if call.rules.reads is None
                else _shared(call, getters, get, args, kwargs)
            )
        finally:
            call.asking = None
        usage.asked[key], asked.getter = asked, self
        if call.method:
            asked.is_from_constructor = False
        if call.rules.getters and any(each.is_lent for each in call.rules.getters):
            asked.is_lent = True
        return weight

    # TensorFlow inspects it twice for each variable, which is quicker if it is known.
    __call__.__signature__ = inspect.signature(__call__)  # type: ignore[attr-defined]

    def for_weight(self, usage: Usage, name: str) -> list[Getter]:
        """A module's getters for one weight: the scope's, then those of `add_getter`."""
        return [*self.getters, *attached_to(usage, name)] if usage.attached else self.getters

    def _kinds(self) -> tuple[str, ...]:
        """Tells apart the getters of scopes in which one module asks for one name."""
        if not self.changes_reads:
            return ()
        return tuple(getattr(each, "name", None) or each._reported_kind for each in self.getters)  # type: ignore[attr-defined]


def attached_to(usage: Usage, name: str) -> list[Getter]:
    """The getters of `add_getter` that a module's weight goes through now."""
    switches = context.current().rules.switches
    return [getter for switch, getter in usage.attached.get(name, ()) if switch not in switches]


def with_those_in_force(getters: Iterable[Getter]) -> list[Getter]:
    """The getters of the open `use_getter` blocks and of wrappers, then a module's `getters`."""
    return [*(each.getter for each in context.current().rules.getters), *getters]


def _shared(
    call: Call, getters: list[Getter], get: Getter, args: Argument, kwargs: dict[str, Argument]
) -> Weight:
    """The getters' answer, or the one that they gave earlier in a block with shared reads."""
    run = functools.partial(stacked(getters, get), *args, **kwargs)
    rules, asked = call.rules, call.asking
    assert asked is not None
    assert call.scope is not None
    if not (getters or rules.getters) or asked.guessed_role.kind == "state":
        return run()
    # An unroll looks at the getters anew each time, in case a step has changed an attribute.
    memo = rules.reads.memo if rules.reads.shares_all() else {}
    way, switches = _way(getters, memo), frozenset(rules.switches) - {WITHOUT_DROPOUT}
    blocks = tuple(each.trace_key() for each in rules.getters)
    key = call.scope.usage, asked.name, kwargs.get("dtype"), way, switches, blocks
    steadiness = steadiness_of(with_those_in_force(getters))
    return rules.reads.answer(asked.name, key, steadiness, run)


def way_of(usage: Usage, asked: Asked, memo: Memo) -> Hashable:
    """Equal for requests that would now go through the same getters."""
    return _way(asked.getter.for_weight(usage, asked.name), memo)


def _way(getters: list[Getter], memo: Memo) -> Hashable:
    every = with_those_in_force(getters)
    return tuple(fingerprint(x, memo) for x in every if not getattr(x, "is_inert", False))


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
        is_routine = not args and context.current().is_later_call and tf.executing_eagerly()
        if is_routine and (request := eager_request(self, var_store, name, kwargs)):
            return self.getter(**request)
        if kwargs.get("reuse") is None:
            kwargs["reuse"] = self._given_reuse
        if kwargs.get("custom_getter") is not None:
            kwargs["custom_getter"] = StoreGetter(self.getter.store, kwargs["custom_getter"])
        return super().get_variable(var_store, name, *args, **kwargs)
