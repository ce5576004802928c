"""The base of modules whose weights are those of the modules that they are handed."""

import contextlib
import functools

from .._core import context, naming, variables
from .._core.hints import Argument, Getter, Weight
from .._core.routing import Router
from .._core.store import ScopeNode
from ..base import AbstractModule
from ..transforms.use_getter import BlockGetter, applying


class Wrapper(AbstractModule):
    """Its `custom_getter` also reaches the modules from elsewhere that it calls, for those calls.

    A dict of getters matches their variables by path, as in `layers/0/w`.
    """

    @property
    def _lends_getter(self) -> bool:  # type: ignore[override]
        return self._custom_getter is not None

    def _lending_getter(self) -> contextlib.AbstractContextManager[None]:
        self._initialized_scope().usage.keep_module()
        return applying(_Lent(self))


class _Lent(BlockGetter):
    is_lent = True

    def __init__(self, wrapper: Wrapper) -> None:
        assert wrapper._custom_getter is not None
        super().__init__(wrapper._custom_getter)
        self._wrapper, self._scope_name = wrapper, wrapper.scope_name
        if isinstance(self.getter, Router):  # A key has matched if it did so in either place.
            self.getter.log = getattr(wrapper._initialized_scope().unchecked, "log", None)
        self._paths: dict[ScopeNode, str] = {}  # Of the children, by their scopes.

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        if naming.relative(name, self._scope_name) is not None:
            return getter(name, *args, **kwargs)  # The scope's own getter has had this one.
        if kwargs.get("trainable") is not False:
            getter = functools.partial(self._checking_frozen, getter)
        return super().__call__(getter, name, *args, **kwargs)

    def _checking_frozen(self, getter: Getter, /, *args: Argument, **kwargs: Argument) -> Weight:
        weight = getter(*args, **kwargs)
        if kwargs.get("trainable") is False and getattr(weight, "trainable", False):
            raise ValueError(
                f"The getter of {self._scope_name} cannot freeze {weight.name}, which was made "
                "trainable in an earlier call. Wrap its module before that is first called, and "
                "load its weights afterwards; or use custom_getters.stop_gradient."
            )
        return weight

    def relative_name(self, name: str) -> str:
        if (path := self._known_path(name)) is None:  # The call has met a new child.
            ways = variables.ways_to_children(self._wrapper)
            self._paths = {node: way.path for node, way in ways.items()}
            path = self._known_path(name)
        return path or name

    def _known_path(self, name: str) -> str | None:
        for call in context.current().stack():
            scope = call.scope
            if scope is not None and (below := naming.relative(name, scope.name)):
                path = self._paths.get(scope.usage.store.node(scope.name))
                if path is not None:
                    return naming.join(path, below)
        return None
