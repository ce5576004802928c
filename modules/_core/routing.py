"""The way from `get_variable`, through a scope's custom getters, to a store."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from .frames import Getter, state
from .store import Store


def custom_getter_router(
    custom_getter_map: Mapping[str, Getter], name_fn: Callable[[str], str]
) -> Getter:
    """Makes a getter that hands each variable to the getter whose pattern matches its name.

    Args:
        custom_getter_map: Getters by regular expression. A pattern has to match from the start of
            the name, but not to its end. A variable that matches none is read as usual.
        name_fn: Turns a variable's full name into the name to match.

    Returns:
        A getter, which raises `KeyError` for a name that matches several patterns.

    >>> route = snt.custom_getter_router({".*/b": snt.custom_getters.non_trainable}, str)
    >>> linear = snt.Linear(2, custom_getter=route)
    >>> _ = linear(tf.ones([1, 3]))
    >>> linear.w.trainable, linear.b.trainable
    (True, False)
    """
    for pattern, getter in custom_getter_map.items():
        if not callable(getter):
            raise TypeError(f"The custom getter for {pattern!r} must be callable, got {getter!r}.")
    routes = {re.compile(pattern): getter for pattern, getter in custom_getter_map.items()}
    return functools.partial(_route, routes, name_fn)


def _route(
    routes: dict[re.Pattern[str], Getter],
    name_fn: Callable[[str], str],
    getter: Getter,
    name: str,
    *args: Any,
    **kwargs: Any,
) -> Any:
    short_name = name_fn(name)
    matches = [pattern for pattern in routes if pattern.match(short_name)]
    if len(matches) > 1:
        raise KeyError(
            f"Variable {name!r}, matched as {short_name!r}, fits more than one custom getter: "
            f"{[match.pattern for match in matches]}. Make the patterns exclusive."
        )
    if matches:
        return routes[matches[0]](getter, name, *args, **kwargs)
    return getter(name, *args, **kwargs)


class _Stored(functools.partial):
    """TensorFlow's own getter with a store in front of it."""


class StoreGetter:
    """A scope's `custom_getter`: the user's getters, if there are any, on top of a store."""

    def __init__(self, store: Store, getter: Getter | None, beneath: Getter | None = None) -> None:
        self.store = store
        self.getters = [each for each in (beneath, getter) if each is not None]
        self.changes_reads: bool = any(map(_changes_reads, self.getters))
        self._calls = [calling_convention(each) for each in self.getters]

    def __call__(self, getter: Getter, *args: Any, **kwargs: Any) -> Any:
        """Answers one request for a variable."""
        if not isinstance(getter, _Stored):  # Where these nest, the outermost names the store.
            getter = _Stored(self.store.get, getter)
            for call_time_getter in state.getters:
                getter = _Stored(call_time_getter, getter)
        for call in self._calls:
            getter = functools.partial(call, getter)
        return getter(*args, **kwargs)


def _changes_reads(getter: Getter) -> bool:
    if isinstance(getter, StoreGetter):
        return getter.changes_reads
    # That of `strategy.scope()` only refuses to make partitioned variables.
    return getattr(getter, "__module__", "") != "tensorflow.python.distribute.distribute_lib"


def calling_convention(custom_getter: Getter) -> Getter:
    """Adapts a getter that counts on how TensorFlow calls it."""
    if isinstance(custom_getter, StoreGetter):
        return custom_getter
    try:
        parameters = inspect.signature(custom_getter).parameters
    except ValueError:
        return custom_getter
    kinds = [parameter.kind for parameter in parameters.values()]
    by_keyword = "getter" in parameters or inspect.Parameter.POSITIONAL_OR_KEYWORD not in kinds
    takes_constraint = "constraint" in parameters or inspect.Parameter.VAR_KEYWORD in kinds
    return functools.partial(_call_getter, custom_getter, by_keyword, takes_constraint)


def _call_getter(
    custom_getter: Getter,
    by_keyword: bool,
    takes_constraint: bool,
    getter: Getter,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not takes_constraint:
        kwargs.pop("constraint", None)
    if by_keyword and not args:
        return custom_getter(getter=getter, **kwargs)
    return custom_getter(getter, *args, **kwargs)


class StoreScope(tf.compat.v1.VariableScope):
    """A variable scope whose requests always end in its store.

    It also keeps `reuse` as it was given, where TensorFlow's turns into `AUTO_REUSE` eagerly.
    """

    def __init__(
        self, name: str, reuse: Any, getter: StoreGetter, like: Any, name_scope: str
    ) -> None:
        super().__init__(
            reuse,
            name,
            initializer=like.initializer,
            regularizer=like.regularizer,
            caching_device=None if tf.executing_eagerly() else like.caching_device,
            partitioner=like.partitioner,
            custom_getter=getter,
            name_scope=name_scope,
            dtype=like.dtype,
            use_resource=like.use_resource,
        )
        self.store = getter.store
        self.has_getters = getter.changes_reads
        self._given_reuse = reuse

    @property
    def reuse(self) -> Any:
        """False, True or `AUTO_REUSE`."""
        return self._given_reuse

    def reuse_variables(self) -> None:
        """Makes this scope share variables from now on."""
        self._given_reuse = True

    def set_custom_getter(self, custom_getter: Getter | None) -> None:
        """Replaces the user's getters."""
        super().set_custom_getter(StoreGetter(self.store, custom_getter))
        self.has_getters = custom_getter is not None

    def copy(self, reuse: Any) -> "StoreScope":
        """A copy for one call, which that call is free to change."""
        copied = object.__new__(StoreScope)
        copied.__dict__ = self.__dict__.copy()
        if reuse:
            copied._given_reuse = reuse
        return copied

    def get_variable(self, var_store: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        """Keeps the store beneath a getter that is given for this one variable."""
        if kwargs.get("reuse") is None:
            kwargs["reuse"] = self._given_reuse
        if kwargs.get("custom_getter") is not None:
            kwargs["custom_getter"] = StoreGetter(self.store, kwargs["custom_getter"])
        return super().get_variable(var_store, name, *args, **kwargs)
