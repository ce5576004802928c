"""The base of modules whose weights are those of the modules that they are handed."""

import contextlib

from .._core import context, naming, variables
from .._core.hints import Argument, Getter, Weight
from .._core.holdings import held_by, usage_of
from ..base import AbstractModule
from ..transforms.use_getter import BlockGetter, applying


class Wrapper(AbstractModule):
    """Its `custom_getter` also reaches the modules from elsewhere that it calls, for those calls.

    A dict of getters matches their variables by path, as in `layers/0/w`.
    """

    _lends_getter = True

    def _lending_getter(self) -> contextlib.AbstractContextManager[None]:
        return applying(_Lent(self))


class _Lent(BlockGetter):
    def __init__(self, wrapper: Wrapper) -> None:
        assert wrapper._custom_getter is not None
        super().__init__(wrapper._custom_getter)
        self._scope_name = wrapper.scope_name
        self._wrapper = wrapper

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        if naming.relative(name, self._scope_name) is None:
            return super().__call__(getter, name, *args, **kwargs)
        return getter(name, *args, **kwargs)  # The scope's own getter has had this one.

    def relative_name(self, name: str) -> str:
        return _path(self._wrapper, name) or name


def _path(holder: object, name: str) -> str | None:
    """The path to a variable of a running module that `holder` holds, directly or not."""
    running = {call.scope.usage for call in context.current().stack() if call.scope}
    for each in held_by(holder):
        usage = usage_of(each.value)
        if usage is not None and usage in running:
            below = naming.relative(name, usage.scope_name) or _path(each.value, name)
            if below:
                return naming.join(variables.Way().on(f"@{each.path}").path, below)
    return None
