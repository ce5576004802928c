"""Keeping the new layers of a head trainable, whatever getter a published model is loaded with.

Those layers start from random values. If they were quantised or frozen, they could never learn.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

from ..._core import naming
from ..._core.function_getters import FunctionGetter, for_chain
from ..._core.hints import Getter, Weight
from ..._core.request import ChainGetter, Request, are_deterministic
from ..._getters.selection import Key, as_selector
from ..._getters.weight_getter import WeightGetter, shards_in
from ...base import AbstractModule
from ...custom_getters import mixed_precision, non_trainable, stop_gradient
from ...custom_getters.chaining import links_of
from .model_type import Arguments


def construct(
    make: Callable[[Arguments], AbstractModule], arguments: Arguments, paths: Collection[str]
) -> AbstractModule:
    """Constructs a model whose `custom_getter`, if it has one, does not freeze these layers."""
    given = arguments.get("custom_getter")
    if given is None or not paths:
        return make(arguments)
    routes = {...: None, **given} if isinstance(given, Mapping) else {...: given}
    sparing = {key: _Spares(x, paths) for key, x in routes.items() if not _names(key, paths)}
    model = make(arguments | {"custom_getter": routes | sparing})
    for each in sparing.values():
        each.scope_name = model.scope_name
    return model


def is_new(path: str, paths: Collection[str]) -> bool:
    """Whether the variable at `path` is one of `paths`, or belongs to a layer that is."""
    return path in paths or path.rpartition("/")[0] in paths


def _names(key: Key, paths: Collection[str]) -> bool:
    """Whether a key spells out the head's name. A class, a role or `.*` does not."""
    pattern = "" if key is ... else as_selector(key).pattern.pattern
    return any(path.partition("/")[0] in pattern for path in paths)


def _freezes(getter: ChainGetter) -> bool:
    if isinstance(getter, FunctionGetter):
        return getter.getter in (non_trainable, stop_gradient)
    return getattr(getter, "freezes", False)


class _Spares(WeightGetter, kind="sparing new layers"):
    """A getter, which gives new layers only those of its links that leave them trainable.

    Attributes:
        scope_name: The model's, which is known once that has been constructed.
    """

    scope_name = ""

    def __init__(self, getter: Getter | None, paths: Collection[str]) -> None:
        self.paths = tuple(paths)
        self.getters: Sequence[ChainGetter] = [] if getter is None else [for_chain(getter)]

    def _answer(self, request: Request) -> Weight:
        getters = self.getters
        if is_new(naming.relative(request.name, self.scope_name) or request.name, self.paths):
            kept = [x for each in getters for x in links_of(each) if not _freezes(x)]
            getters = [_Unfreezes(request), *kept, for_chain(mixed_precision())]
        return request.through(*getters).pass_on()

    def is_deterministic(self) -> bool | None:
        return are_deterministic(self.getters)

    def _shards(self) -> list[WeightGetter]:
        return shards_in(*self.getters)


class _Unfreezes:
    """Stands next to a new variable, in case a getter freezes it without saying that it does."""

    def __init__(self, asked: Request) -> None:
        self._name = asked.name if asked.is_trainable else None

    def _answer(self, request: Request) -> Weight:
        if request.name != self._name:
            return request.pass_on()
        return request._replace(decoder=None).pass_on(trainable=True)

    def is_deterministic(self) -> bool:
        return True
