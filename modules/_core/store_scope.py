"""The variable scope of a module, which takes each request through the getters to the store."""

import functools
import inspect
from collections.abc import Hashable, Iterable
from typing import Any

import tensorflow as tf

from . import context, lookup
from .asked import Asked
from .context import Call
from .fingerprints import Memo, fingerprint
from .getters import Beneath, OwnGetter, adapted, stacked, steadiness_of
from .hints import Argument, Getter, Reuse, Weight
from .pickling import Picklable
from .private_tf.tf_scopes import OpenedScope, VariableScope, current_scope, eager_request
from .rules import WITHOUT_DROPOUT
from .store import Store, Usage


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


class StoreGetter(OwnGetter, kind="store getter"):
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
        if isinstance(getter, Beneath):  # Where these nest, the outermost names the store.
            return stacked(self.getters, getter)(*args, **kwargs)
        call, get = context.current(), Beneath(_from_store, self.store, getter)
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
    steadiness = steadiness_of(with_those_in_force(getters))
    # Training and evaluation share no answer. A call that says neither goes with training, unless
    # a getter behaves otherwise there.
    mode = None if rules.is_training is True else rules.training_key(), steadiness
    key = call.scope.usage, asked.name, kwargs.get("dtype"), way, switches, blocks, mode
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
