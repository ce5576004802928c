"""Dicts of getters, which choose one for each variable by its name, role or module."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from .._core import context
from .._core.function_getters import for_chain
from .._core.hints import Getter, Weight
from .._core.pickling import Picklable
from .._core.request import ChainGetter, Request, are_deterministic
from .selection import Selector, as_selector
from .weight_getter import WeightGetter, shards_in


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


class PrefixRoutes(Picklable, dict[Any, Getter], kind="prefix routes"):
    """A dict of getters whose patterns may end within a number, and may match nothing."""

    def __getstate__(self) -> dict[str, Any]:
        return {"routes": dict(self)}

    def _set_fields(self, fields: dict[str, Any]) -> None:
        self.update(fields["routes"])


class Router(WeightGetter, kind="router"):
    """Hands each variable to the getter whose key selects it, or else to that of `...`.

    Attributes:
        log: If it is not None, it gets the names that are seen and the numbers of the routes taken.
    """

    rest: ChainGetter | None = None
    log: set[str | int] | None = None

    def __init__(
        self, getters: Mapping[Any, Getter], relative_to: str | Callable[[str], str]
    ) -> None:
        fields: dict[str, Any] = {"relative_to": relative_to}
        if isinstance(getters, PrefixRoutes):
            fields["whole_numbers"] = False
        self.routes = [
            (dataclasses.replace(as_selector(key), **fields), for_chain(getter))
            for key, getter in getters.items()
            if key is not ...
        ]
        if ... in getters:
            self.rest = for_chain(getters[...])

    def _compared_fields(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "log"}

    def route(
        self, names: Sequence[str], role: str, classes: Collection[str]
    ) -> ChainGetter | None:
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

    def unused_keys(self) -> list[Selector]:
        """The keys that have selected nothing in the log."""
        log = self.log or set()
        return [route[0] for number, route in enumerate(self.routes) if number not in log]

    def complaint(self, keys: Sequence[Selector]) -> str:
        """Says of each key that it has selected nothing, and which names in the log are near."""
        names = [each for each in self.log or () if isinstance(each, str)]
        return " ".join(key.complaint(names) for key in keys)

    def _answer(self, request: Request) -> Weight:
        role, classes = "", set[str]()
        if any(selector.roles or selector.classes for selector, _ in self.routes):
            role = request.role.kind
            # A scope's getter must answer alike whoever calls its module.
            depth = None if callable(self.routes[0][0].relative_to) else 1
            calls = list(context.current().stack())[:depth]
            classes.update(*(call.scope.record.classes for call in calls if call.scope))
        chosen = self.route([request.name], role, classes)
        return (request.through(chosen) if chosen else request).pass_on()

    def _shards(self) -> list[Any]:
        return shards_in(*(each for _, each in self.routes), self.rest)

    def is_deterministic(self) -> bool | None:
        """Whether the getters of all routes are."""
        return are_deterministic([*(each for _, each in self.routes), *filter(None, [self.rest])])
