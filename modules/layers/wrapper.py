"""The base of modules whose weights are those of the modules that they are handed."""

import contextlib

from .._core import context, naming, variables
from .._core.hints import Weight
from .._core.request import Request
from .._core.store import ScopeNode
from .._getters.routing import Router
from .._getters.weight_getter import WeightGetter
from ..base import AbstractModule
from ..transforms.use_getter import BlockGetter, applying


class Wrapper(AbstractModule):
    """Its `custom_getter` also reaches the modules from elsewhere that it calls, for those calls.

    A dict of getters matches their variables by path, as in `layers/0/w`.
    """

    @property
    def _lends_getter(self) -> bool:  # type: ignore[override]
        return self._custom_getter is not None and not self._initialized_scope().record.is_merged

    def _lending_getter(self) -> contextlib.AbstractContextManager[None]:
        self._initialized_scope().record.keep_module()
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

    def _answer(self, request: Request) -> Weight:
        if naming.relative(request.name, self._scope_name) is not None:
            return request.pass_on()  # The scope's own getter has had this one.
        return super()._answer(
            request.through(_RefusesLateFreezing(self._scope_name))
            if request.is_trainable
            else request
        )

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
                path = self._paths.get(scope.record.store.node(scope.name))
                if path is not None:
                    return naming.join(path, below)
        return None


class _RefusesLateFreezing(WeightGetter):
    """Stands beneath a lent getter, which cannot freeze a variable that was made trainable."""

    def __init__(self, scope_name: str) -> None:
        self._scope_name = scope_name

    def _answer(self, request: Request) -> Weight:
        weight = request.pass_on()
        if not request.is_trainable and getattr(weight, "trainable", False):
            raise ValueError(
                f"The getter of {self._scope_name} cannot freeze {weight.name}, which was made "
                "trainable in an earlier call. Wrap its module before that is first called, and "
                "load its weights afterwards; or use snt.adapt, or custom_getters.stop_gradient."
            )
        return weight
